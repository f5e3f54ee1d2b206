"""Reads a Responses request."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from draftline.core import json_codec
from draftline.core.errors import DraftlineError, unsupported
from draftline.protocol.formats import conversation, fields
from draftline.protocol.formats.responses.items import ADDING_TOOLS, messages_of
from draftline.protocol.formats.responses.tools import ToolChoice, Tools
from draftline.protocol.formats.responses.writing import ResponseWriter
from draftline.protocol.types import Json, Message, Request, Text


class _Format(Struct, omit_defaults=True):
    type: Literal["text", "json_object", "json_schema"]
    name: str | None = None
    schema: Json | None = None
    strict: bool | None = None
    json_schema: Json | None = None  # where a chat has the schema


class _Text(Struct):
    format: _Format | None = None


class ResponsesBody(fields.BaseBody, kw_only=True):  # type: ignore[call-arg]
    input: str | Annotated[list[Json], Meta(max_length=fields.MAX_MESSAGES)] | None = None
    instructions: str | None = None
    max_output_tokens: fields.Count | None = None
    tools: list[Json] | None = None
    tool_choice: Literal["auto", "none", "required"] | ToolChoice | None = None
    parallel_tool_calls: bool | None = None
    text: _Text | None = None
    top_logprobs: fields.TopLogprobs | None = None
    include: list[str] | None = None
    metadata: Json | None = None
    user: str | None = None
    safety_identifier: str | None = None


def parse(body: bytes, request_id: str) -> tuple[Request, ResponseWriter]:
    given = fields.decode(body, ResponsesBody)
    items = [{"role": "user", "content": given.input}] if isinstance(given.input, str) else given.input or []
    tools = Tools(offered := _tools_of(given, items))
    messages = messages_of(items, tools, has_tools=bool(offered))
    if not messages:
        raise DraftlineError("`input` holds no message. Send a string or a list of items.", param="input")
    if given.instructions:
        messages.insert(0, Message("system", (Text(given.instructions),)))
    text_format, include = (given.text and given.text.format) or _Format("text"), given.include or []
    wants_logprobs = given.top_logprobs or "message.output_text.logprobs" in include
    request = fields.request(
        given,
        max_tokens=given.max_output_tokens,
        user=given.user or given.safety_identifier,
        repeats_answer=True,
        messages=conversation.in_template_order(messages),
        toolbox=tools.toolbox(given.tool_choice or "auto", given.parallel_tool_calls),
        response_format=_response_format(text_format),
        top_logprobs=(given.top_logprobs or 0) if wants_logprobs else None,
    )
    # A response repeats these in three of its events, and the long ones are encoded once.
    repeated = {
        "model": given.model,
        "instructions": json_codec.encoded(given.instructions),
        "tools": json_codec.encoded(tools.listed),
        "tool_choice": json_codec.encoded(_repeated_choice(given.tool_choice or "auto")),
        "parallel_tool_calls": given.parallel_tool_calls is not False,
        "max_output_tokens": request.max_tokens,
        "text": json_codec.encoded({"format": _repeated_format(text_format)}),
        "reasoning": {"effort": given.reasoning and given.reasoning.effort, "summary": None},
        "metadata": json_codec.encoded(given.metadata or {}),
    }
    carries_reasoning = "reasoning.encrypted_content" in include
    return request, ResponseWriter(request_id, repeated, tools, carries_reasoning=carries_reasoning)


def _tools_of(given: ResponsesBody, items: list[Json]) -> list[tuple[Json, str]]:
    """Each tool with its place in the request. Items can add tools part of the way through a conversation."""
    groups = {"tools": given.tools or []}
    for index, item in enumerate(items):
        if item.get("type") in ADDING_TOOLS:
            param = f"input[{index}].tools"
            groups[param] = json_codec.convert(item.get("tools") or [], list[Json], param)
    conversation.check_tool_count(sum(map(len, groups.values())))
    return [(tool, f"{param}[{index}]") for param, tools in groups.items() for index, tool in enumerate(tools)]


def _repeated_choice(given: str | ToolChoice) -> str | ToolChoice:
    """`tool_choice` as a response repeats it, with the defaults that a request may leave out."""
    if isinstance(given, str) or given.type != "allowed_tools":
        return given
    return replace(given, mode=given.mode or "auto", tools=given.tools or [])


def _repeated_format(given: _Format) -> _Format:
    return replace(given, name=given.name or fields.SCHEMA_NAME) if given.type == "json_schema" else given


def _response_format(given: _Format) -> Any:
    if given.json_schema and not given.schema:
        raise unsupported("text.format.json_schema", "This route takes the schema in `text.format.schema`.")
    if given.type == "json_schema" or (given.type == "json_object" and given.schema):
        return fields.json_schema_format(given.name, given.schema, given.strict, "text.format.schema")
    return {"type": "json_object"} if given.type == "json_object" else None
