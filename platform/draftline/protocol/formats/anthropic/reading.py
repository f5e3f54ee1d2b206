"""Reads a Messages request."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from draftline.core import json_codec
from draftline.core.errors import DraftlineError
from draftline.protocol.formats import conversation, fields
from draftline.protocol.formats.anthropic import blocks
from draftline.protocol.formats.anthropic.writing import MessageWriter
from draftline.protocol.types import Json, Request, Tool, Toolbox, text_of


class _Tool(Struct):
    type: str | None = None
    name: fields.Name | None = None
    description: str | None = None
    input_schema: Json | None = None
    parameters: Json | None = None  # OpenAI's name for it
    input_examples: list[Any] | None = None
    strict: bool | None = None


class _ToolChoice(Struct):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class _Format(Struct):
    type: Literal["json_schema"]
    schema: Json


class _OutputConfig(Struct):
    effort: fields.Effort | None = None
    format: _Format | None = None


class _Metadata(Struct):
    user_id: str | None = None


class MessagesBody(fields.BaseBody, kw_only=True):  # type: ignore[call-arg]
    messages: Annotated[list[blocks.Turn], Meta(min_length=1, max_length=fields.MAX_MESSAGES)]
    max_tokens: fields.Count | None = None
    system: blocks.Blocks | None = None
    stop_sequences: fields.Stops | None = None
    tools: list[_Tool] | None = None
    tool_choice: _ToolChoice | None = None
    output_config: _OutputConfig | None = None
    output_format: _Format | None = None  # the earlier name of `output_config.format`
    metadata: _Metadata | None = None


def parse(body: bytes, request_id: str) -> tuple[Request, MessageWriter]:
    given = fields.decode(body, MessagesBody)
    request = _request(given)
    if request.max_tokens is None:
        raise DraftlineError("`max_tokens` is required. It is only a ceiling, so it can be large.", param="max_tokens")
    omits_thinking = isinstance(given.thinking, fields.Thinking) and given.thinking.display == "omitted"
    return request, MessageWriter(request_id, request.model, omits_thinking=omits_thinking)


def parse_for_count(body: bytes, request_id: str) -> tuple[Request, None]:
    return _request(fields.decode(body, MessagesBody)), None


def _request(given: MessagesBody) -> Request:
    if given.temperature is not None and given.temperature > 1:
        raise DraftlineError("In this format `temperature` runs from 0 to 1.", param="temperature")
    config = given.output_config or _OutputConfig()
    output_format = config.format or given.output_format
    messages = blocks.messages_of(given.messages, has_tools=bool(given.tools))
    last = messages[-1]
    is_prefill = last.role == "assistant" and not last.calls
    if is_prefill and not text_of(last.content) and len(messages) > 1:
        messages.pop()
    if (system := blocks.system_message(given.system or "", "system", refuses=True)).content:
        messages.insert(0, system)
    request = fields.request(
        given,
        max_tokens=given.max_tokens,
        user=given.metadata.user_id if given.metadata else None,
        messages=conversation.in_template_order(messages),
        continues=is_prefill and bool(text_of(last.content)),
        toolbox=_toolbox(given),
        response_format=output_format
        and fields.json_schema_format(None, output_format.schema, True, "output_config.format"),
        stop=fields.stops(given.stop_sequences),
    )
    # In this format a model thinks only when asked to: programs take the first block of an answer for its text.
    effort = config.effort if config.effort and config.effort != "none" else request.effort
    return replace(request, thinking=bool(request.thinking), effort=effort)


def _toolbox(given: MessagesBody) -> Toolbox:
    conversation.check_tool_count(len(given.tools or ()))
    tools, hosted = [], set()
    for index, tool in enumerate(given.tools or ()):
        if tool.type not in (None, "custom"):
            conversation.refuse_client_tool(str(tool.type), f"tools[{index}]")
            hosted.add(tool.name)
        elif tool.name is None:
            raise DraftlineError("A tool needs a `name`.", param=f"tools[{index}].name")
        else:
            schema = conversation.tool_schema(tool.input_schema, tool.parameters)
            tools.append(Tool(tool.name, _described(tool), schema, tool.strict))
    choice = given.tool_choice or _ToolChoice("auto")
    parallel = False if choice.disable_parallel_tool_use else None
    if choice.type != "tool":
        return conversation.toolbox(tools, "required" if choice.type == "any" else choice.type, parallel=parallel)
    if not choice.name:
        raise DraftlineError("`tool_choice` needs the tool's `name`.", param="tool_choice.name")
    if choice.name in hosted:
        raise conversation.hosted_tool_forced(choice.name)
    return conversation.toolbox(tools, forced=choice.name, parallel=parallel)


def _described(tool: _Tool) -> str | None:
    if not tool.input_examples:
        return tool.description
    examples = json_codec.encode(tool.input_examples).decode()
    return f"{tool.description or ''}\nExamples of its input: {examples}".lstrip()
