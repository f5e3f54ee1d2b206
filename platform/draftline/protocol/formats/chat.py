"""OpenAI's chat completions."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from draftline.core import json_codec
from draftline.core.errors import DraftlineError, unsupported
from draftline.protocol.formats import conversation, fields
from draftline.protocol.formats.conversation import GivenPart
from draftline.protocol.formats.pieces import Sequencer, Step, pieces_of
from draftline.protocol.formats.writing import ChoicesWriter
from draftline.protocol.types import (
    Content,
    End,
    Json,
    Logprob,
    Message,
    Request,
    StreamEvent,
    Text,
    Tool,
    Toolbox,
    ToolCall,
    call_json,
    text_of,
)
from draftline.usage.models import Receipt
from draftline.usage.pending_receipt import PendingReceipt


class _Function(Struct):
    name: fields.Name
    description: str | None = None
    parameters: Json | None = None
    input_schema: Json | None = None  # Anthropic's name for them
    strict: bool | None = None


class _Tool(Struct):
    type: str | None = None
    function: _Function | None = None
    strict: bool | None = None  # where Responses has it


class _AllowedTools(Struct):
    mode: Literal["auto", "required"]
    tools: list[_Tool]


class _ToolChoice(_Tool):
    allowed_tools: _AllowedTools | None = None


class _CalledFunction(Struct):
    name: str | None = None
    arguments: Any = None


class _CalledCustomTool(Struct):
    name: str
    input: str | None = None


class _Call(Struct):
    id: str | None = None
    type: str | None = None
    function: _CalledFunction | None = None
    custom: _CalledCustomTool | None = None


class _Message(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Any = None  # a string or a list of parts, unless a tool gave it
    name: str | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None
    function_call: _CalledFunction | None = None
    # DeepSeek's and Moonshot's names for `continue_final_message`
    prefix: bool | None = None
    partial: bool | None = None


class _Schema(Struct):
    name: str | None = None
    schema: Json | None = None
    strict: bool | None = None


class _ResponseFormat(Struct):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _Schema | None = None
    schema: Json | None = None  # where llama.cpp and Fireworks take it


class ChatBody(fields.BaseBody, kw_only=True):  # type: ignore[call-arg]
    messages: Annotated[list[_Message], Meta(min_length=1, max_length=fields.MAX_MESSAGES)]
    stream_options: fields.StreamOptions | None = None
    max_tokens: fields.Count | None = None
    max_completion_tokens: fields.Count | None = None
    n: fields.Choices | None = None
    stop: fields.Stop | fields.Stops | None = None
    logit_bias: fields.LogitBias | None = None
    logprobs: bool | fields.TopLogprobs | None = None
    top_logprobs: fields.TopLogprobs | None = None
    tools: list[_Tool] | None = None
    tool_choice: Literal["auto", "none", "required"] | _ToolChoice | None = None
    parallel_tool_calls: bool | None = None
    response_format: _ResponseFormat | None = None
    continue_final_message: bool | None = None
    add_generation_prompt: bool | None = None
    user: str | None = None
    safety_identifier: str | None = None


def parse(body: bytes, request_id: str) -> tuple[Request, "ChatWriter"]:
    given = fields.decode(body, ChatBody)
    if given.top_logprobs and given.logprobs in (None, False):
        raise DraftlineError("`top_logprobs` needs `logprobs: true`.", param="top_logprobs")
    last = given.messages[-1]
    continues = bool(given.continue_final_message or last.prefix or last.partial)
    if continues and last.role != "assistant":
        raise DraftlineError("Only an assistant's message can be continued.", param="continue_final_message")
    if given.add_generation_prompt is False and not continues:
        message = "`add_generation_prompt` is not supported. Use `continue_final_message`."
        raise unsupported("add_generation_prompt", message)
    refusable = conversation.refusable_index(len(given.messages), given.tools)
    messages = [_message(each, index, refuses=index == refusable) for index, each in enumerate(given.messages)]
    request = fields.request(
        given,
        max_tokens=fields.lowest(given.max_completion_tokens, given.max_tokens),
        user=given.user or given.safety_identifier,
        messages=conversation.in_template_order(messages),
        continues=continues,
        toolbox=_toolbox(given),
        response_format=_response_format(given.response_format),
        n=given.n or 1,
        stop=fields.stops(given.stop),
        logit_bias=given.logit_bias or {},
        top_logprobs=given.top_logprobs or fields.top_logprobs(given.logprobs),
    )
    return request, ChatWriter(request_id, request, given.stream_options)


def _message(message: _Message, index: int, *, refuses: bool) -> Message:
    role, name = message.role, message.name or ""
    if role in ("tool", "function"):
        result = conversation.result_parts(message.content, f"messages[{index}].content")
        return conversation.tool_result(result, message.tool_call_id, name)
    if isinstance(message.content, str):
        content: Content = (Text(message.content),)
    else:
        param = f"messages[{index}].content"
        if message.content is None and refuses and role != "assistant":
            raise DraftlineError(f"`messages[{index}]` needs `content`.", param=param)
        parts = None if message.content is None else json_codec.convert(message.content, list[str | GivenPart], param)
        content = conversation.parts_of(parts, param, refuses=refuses and role == "user")
    if role != "assistant":
        return Message("user" if role == "user" else "system", content, name=name)
    calls, lines = [], [text_of(content) or message.refusal]
    sent = message.tool_calls or ([_Call(function=message.function_call)] if message.function_call else [])
    for at, given in enumerate(sent):
        call = _call(given, f"messages[{index}].tool_calls[{at}]", f"call_{index}_{at}")
        if isinstance(call, ToolCall):
            calls.append(call)
        else:
            lines.append(call)
    reasoning = message.reasoning or message.reasoning_content or ""
    return Message("assistant", (Text("\n".join(filter(None, lines))),), reasoning, tuple(calls), name=name)


def _call(call: _Call, param: str, spare_id: str) -> ToolCall | str:
    """An earlier tool call, or a line of text in place of one that names no function."""
    function = call.function or (call.custom and _CalledFunction(call.custom.name, {"input": call.custom.input or ""}))
    if not function or function.name is None:
        return conversation.left_out(call.type or "function", param, refuses=False)
    return conversation.tool_call(call.id or spare_id, function.name, function.arguments)


def _toolbox(given: ChatBody) -> Toolbox:
    conversation.check_tool_count(len(given.tools or ()))
    tools = [function for index, tool in enumerate(given.tools or ()) if (function := _tool(tool, f"tools[{index}]"))]
    choice, parallel = given.tool_choice or "auto", given.parallel_tool_calls
    if isinstance(choice, str):
        return conversation.toolbox(tools, choice, parallel=parallel)
    if allowed := choice.allowed_tools:
        names = {tool.function.name for tool in allowed.tools if tool.function}
        return conversation.toolbox(tools, allowed.mode, allowed=names, parallel=parallel)
    if choice.function:
        return conversation.toolbox(tools, forced=choice.function.name, parallel=parallel)
    if choice.type in (None, "function", "allowed_tools"):
        raise DraftlineError("`tool_choice` needs `function` or `allowed_tools`.", param="tool_choice")
    raise conversation.hosted_tool_forced(str(choice.type))


def _tool(tool: _Tool, param: str) -> Tool | None:
    if tool.type == "custom":
        raise unsupported(param, "Custom tools work only on /v1/responses. Here, offer it as a function.")
    if tool.type not in (None, "function"):
        conversation.refuse_client_tool(str(tool.type), param)
        return None
    if (function := tool.function) is None:
        raise DraftlineError(f"`{param}` needs `function`.", param=f"{param}.function")
    schema = conversation.tool_schema(function.parameters, function.input_schema)
    return Tool(function.name, function.description, schema, tool.strict or function.strict)


def _response_format(given: _ResponseFormat | None) -> Any:
    if given is None or given.type == "text":
        return None
    if given.type == "json_object" and not given.schema and given.json_schema is None:
        return {"type": "json_object"}
    schema = given.json_schema or _Schema(schema=given.schema)
    return fields.json_schema_format(schema.name, schema.schema, schema.strict, "response_format.json_schema.schema")


_TEXT_CHUNK = b'%b[{"index":%d,"delta":{"content":%b},"logprobs":null,"finish_reason":null}]}\n\n'


class ChatWriter(ChoicesWriter):
    id_prefix, whole_kind, chunk_kind = "chatcmpl-", "chat.completion", "chat.completion.chunk"

    def __init__(self, request_id: str, request: Request, options: fields.StreamOptions | None) -> None:
        super().__init__(request_id, request, options)
        self._begun: set[int] = set()
        # The openai SDK's helper takes a call to be whole once the next begins, so calls must not interleave.
        self._calls: dict[int, Sequencer] = defaultdict(Sequencer)

    def stream(self, events: Sequence[StreamEvent], pending: PendingReceipt) -> bytes:
        return b"".join(map(self._chunks_of, events))

    def stream_end(self, ends: Sequence[End], receipt: Receipt) -> bytes:
        roles = b"".join(self._chunks_of(StreamEvent(index)) for index in range(len(ends)) if index not in self._begun)
        calls = b"".join(
            chunk
            for index, calls in self._calls.items()
            for chunk in self._call_chunks(index, calls.finish(), is_cut=ends[index].is_cut)
        )
        finishes = [_choice(index, {"delta": {}}, None, end.reason) for index, end in enumerate(ends)]
        return roles + calls + self._last_chunks(finishes, receipt)

    def _whole_choice(self, index: int, events: Sequence[StreamEvent], end: End) -> Json:
        logprobs = [logprob for event in events for logprob in event.logprobs] if self._wants_logprobs else None
        return _choice(index, {"message": _whole_message(events, is_cut=end.is_cut)}, logprobs, end.reason)

    def _chunks_of(self, event: StreamEvent) -> bytes:
        index = event.choice or 0
        is_plain = not (event.accepted_text or event.reasoning or event.logprobs or event.calls)
        if event.text and is_plain and index in self._begun:  # as nearly every chunk is
            return _TEXT_CHUNK % (self._opening, index, json_codec.encode(event.text))
        delta: Json = {}
        data = b""
        if index not in self._begun:
            self._begun.add(index)
            delta = {"role": "assistant"} if event.calls else {"role": "assistant", "content": ""}
            if event.logprobs:  # the openai SDK's helper counts the logprobs of a choice's first chunk twice
                data, delta = self._chunk(_choice(index, {"delta": delta}, None, None)), {}
        if event.text:
            delta["content"] = event.text
        if event.accepted_text:
            delta["accepted_text"] = event.accepted_text
            if event.proposer:
                delta["proposer"] = event.proposer
        if event.reasoning:  # clients read one name or the other
            delta["reasoning"] = delta["reasoning_content"] = event.reasoning
        if delta or event.logprobs:
            data += self._chunk(_choice(index, {"delta": delta}, event.logprobs or None, None))
        if event.calls:
            data += b"".join(
                self._call_chunks(index, self._calls[index].add(StreamEvent(calls=event.calls)), is_cut=False)
            )
        return data

    def _call_chunks(self, index: int, steps: Iterable[Step], *, is_cut: bool) -> Iterator[bytes]:
        for action, call, text, _ in steps:
            if action == "open":
                part = call_json(call.call_id, call.name, "")
            elif action == "add":
                part = {"function": {"arguments": text}}
            elif (arguments := call.arguments(is_cut=is_cut)) != call.text:
                part = {"function": {"arguments": arguments.removeprefix(call.text)}}
            else:
                continue
            delta = {"tool_calls": [{"index": call.index, **part}]}
            yield self._chunk(_choice(index, {"delta": delta}, None, None))


def _choice(index: int, said: Json, logprobs: Sequence[Logprob] | None, finish_reason: str | None) -> Json:
    scores = None if logprobs is None else {"content": logprobs, "refusal": None}
    return {"index": index, **said, "logprobs": scores, "finish_reason": finish_reason}


def _whole_message(events: Sequence[StreamEvent], *, is_cut: bool) -> Json:
    text, reasoning = "".join(event.text for event in events), "".join(event.reasoning for event in events)
    message: Json = {"role": "assistant", "content": text, "refusal": None}
    if reasoning:
        message["reasoning"] = message["reasoning_content"] = reasoning
    if calls := [piece for piece in pieces_of(event for event in events if event.calls) if piece.kind == "call"]:
        message["content"] = text or None
        message["tool_calls"] = [call_json(each.call_id, each.name, each.arguments(is_cut=is_cut)) for each in calls]
    return message
