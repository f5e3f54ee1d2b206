"""Reads a Responses request."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from draftline.core import json_codec
from draftline.core.errors import DraftlineError, unsupported
from draftline.core.request_ids import ResponseId
from draftline.protocol.formats import conversation, fields
from draftline.protocol.formats.responses.items import ADDING_TOOLS, messages_of
from draftline.protocol.formats.responses.tools import ToolChoice, Tools
from draftline.protocol.formats.responses.writing import ResponseWriter
from draftline.protocol.types import BaseRequest, Json, Message, Request, Text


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
    store: bool | None = None
    previous_response_id: str | None = None


class ResponsesRequest(BaseRequest, frozen=True, kw_only=True):
    """A body that is yet to be joined to the stored turns that it may refer to."""

    given: ResponsesBody
    items: list[Json]


def parse(body: bytes, request_id: str) -> tuple[ResponsesRequest, None]:
    given = fields.decode(body, ResponsesBody)
    items = [{"role": "user", "content": given.input}] if isinstance(given.input, str) else given.input or []
    is_off = bool(given.speculation and given.speculation.mode == "off")
    is_flex = fields.is_flex(given.service_tier)
    return ResponsesRequest(model=given.model, speculation_off=is_off, is_flex=is_flex, given=given, items=items), None


def build(
    given: ResponsesBody, earlier: Sequence[Json], own: Sequence[Json], its_id: ResponseId
) -> tuple[Request, ResponseWriter]:
    """The request for the `earlier` items of a stored conversation and its `own`, in which no reference is left."""
    items = [(item, "previous_response_id") for item in earlier]
    items += [(item, f"input[{index}]") for index, item in enumerate(own)]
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
        "previous_response_id": given.previous_response_id,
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
    return request, ResponseWriter(its_id, repeated, tools, carries_reasoning=carries_reasoning)


def _tools_of(given: ResponsesBody, items: Sequence[tuple[Json, str]]) -> list[tuple[Json, str]]:
    """Each tool with its place in the request. Items can add tools part of the way through a conversation."""
    groups = [("tools", given.tools or [])]
    for item, place in items:
        if item.get("type") in ADDING_TOOLS:
            param = f"{place}.tools"
            groups.append((param, json_codec.convert(item.get("tools") or [], list[Json], param)))
    conversation.check_tool_count(sum(len(tools) for _, tools in groups))
    return [(tool, f"{param}[{index}]") for param, tools in groups for index, tool in enumerate(tools)]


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
