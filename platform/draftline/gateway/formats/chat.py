"""OpenAI's chat completions."""

import time
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from draftline import json_codec
from draftline.errors import DraftlineError, openai_envelope
from draftline.gateway.messages import Message, Request
from draftline.request_ids import REQUEST_PREFIX
from draftline.usage import receipts
from draftline.usage.models import Receipt
from draftline_billing.money import to_usd

_SAMPLING = ("temperature", "top_p", "top_k", "seed")
SUPPORTED_PARAMETERS = [*_SAMPLING, "max_tokens", "max_completion_tokens", "stop", "speculation"]

# Fields that would change the answer, and that we cannot honour. Each is accepted with a value that asks for nothing.
_UNSUPPORTED: dict[str, list[Any]] = {
    "n": [1],
    "tools": [[]],
    "tool_choice": ["none", "auto"],
    "functions": [[]],
    "function_call": ["none", "auto"],
    "response_format": [{"type": "text"}],
    "logprobs": [False],
    "top_logprobs": [0],
    "logit_bias": [{}],
    "frequency_penalty": [0],
    "presence_penalty": [0],
    "repetition_penalty": [1],
    "min_p": [0],
    "modalities": [["text"]],
    "audio": [],
    "web_search_options": [],
    # vLLM's extensions
    "best_of": [1],
    "min_tokens": [0],
    "ignore_eos": [False],
    "stop_token_ids": [[]],
    "bad_words": [[]],
    "allowed_token_ids": [],
    "echo": [False],
    "use_beam_search": [False],
    "continue_final_message": [False],
    "add_generation_prompt": [True],
    "include_stop_str_in_output": [False],
    "truncate_prompt_tokens": [],
    **{name: [] for name in ("structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar")},
}
_Unsupported = msgspec.defstruct("_Unsupported", [(name, Any, None) for name in _UNSUPPORTED], kw_only=True)
_Count = Annotated[int, Meta(ge=1)]
_Stop = Annotated[str, Meta(max_length=1000)]


class _Part(msgspec.Struct):
    type: str
    text: str | None = None


class _Message(msgspec.Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[_Part] | None = None
    tool_calls: list[msgspec.Raw] | None = None


class _StreamOptions(msgspec.Struct):
    include_usage: bool | None = None


class _Speculation(msgspec.Struct):
    mode: Literal["exact", "off", "relaxed"] | None = None


class _Body(_Unsupported):  # type: ignore[misc, valid-type]
    model: str
    messages: Annotated[list[_Message], Meta(min_length=1)]
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    max_tokens: _Count | None = None
    max_completion_tokens: _Count | None = None
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    top_k: Annotated[int, Meta(ge=-1, le=2**31 - 1)] | None = None
    seed: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None
    stop: _Stop | Annotated[list[_Stop], Meta(max_length=16)] | None = None
    speculation: _Speculation | None = None


def parse(body: bytes, request_id: str) -> tuple[Request, "ChatWriter"]:
    given = json_codec.decode(body, _Body)
    for name, harmless in _UNSUPPORTED.items():
        if getattr(given, name) not in (None, *harmless):
            raise _unsupported(name, f"`{name}` is not supported. Leave it out.")
    mode = given.speculation.mode if given.speculation else None
    if mode == "relaxed":
        raise _unsupported("speculation.mode", 'Relaxed speculation is not supported. Use "exact" or "off".')
    request = Request(
        model=given.model,
        messages=[_message(message, f"messages[{index}]") for index, message in enumerate(given.messages)],
        stream=bool(given.stream),
        max_tokens=given.max_completion_tokens or given.max_tokens,
        sampling={name: getattr(given, name) for name in _SAMPLING if getattr(given, name) is not None},
        stop=[stop for stop in ([given.stop] if isinstance(given.stop, str) else given.stop or []) if stop],
        speculation_off=mode == "off",
    )
    usage_apart = bool(given.stream_options and given.stream_options.include_usage)
    return request, ChatWriter(request_id, given.model, usage_apart=usage_apart)


def error_body(error: DraftlineError) -> bytes:
    return json_codec.encode(openai_envelope(error))


def _message(message: _Message, param: str) -> Message:
    if message.role in ("tool", "function") or message.tool_calls:
        raise _unsupported(param, "Tool calls and their results are not supported. Send them as text.")
    if message.content is None and message.role != "assistant":
        raise DraftlineError(f"`{param}` needs `content`.", param=f"{param}.content")
    parts = message.content if isinstance(message.content, list) else [_Part("text", message.content or "")]
    texts = []
    for index, part in enumerate(parts):
        if part.type != "text":
            raise _unsupported(f"{param}.content[{index}]", "Only text content is supported. Remove the other parts.")
        if part.text is None:
            raise DraftlineError("A text part needs `text`.", param=f"{param}.content[{index}].text")
        texts.append(part.text)
    return Message("system" if message.role == "developer" else message.role, "\n".join(texts))


def _unsupported(param: str, message: str) -> DraftlineError:
    return DraftlineError(message, code="unsupported_parameter", param=param)


class ChatWriter:
    def __init__(self, request_id: str, model: str, *, usage_apart: bool) -> None:
        self.response_id = "chatcmpl-" + request_id.removeprefix(REQUEST_PREFIX)
        self._head = {"id": self.response_id, "created": int(time.time()), "model": model}
        self._usage_apart = usage_apart
        self._role = {"role": "assistant"}  # only the first chunk names it

    def stream_text(self, text: str) -> bytes:
        return self._chunk([self._choice({"content": text}, None)], None)

    def stream_end(self, receipt: Receipt) -> bytes:
        finish = [self._choice({}, receipt.finish_reason)]
        if self._usage_apart:
            end = self._chunk(finish, None) + self._chunk([], _usage(receipt))
        else:
            # A client that did not ask for a chunk with no choices may fall over one.
            end = self._chunk(finish, _usage(receipt))
        return end + b"data: [DONE]\n\n"

    def stream_error(self, error: DraftlineError) -> bytes:
        return b"data: %b\n\n" % error_body(error)

    def whole(self, text: str, receipt: Receipt) -> bytes:
        message = {"role": "assistant", "content": text, "refusal": None}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": receipt.finish_reason}
        completion = {**self._head, "object": "chat.completion", "choices": [choice], "usage": _usage(receipt)}
        return json_codec.encode(completion)

    def _choice(self, delta: dict[str, str], finish_reason: str | None) -> dict[str, Any]:
        role, self._role = self._role, {}
        return {"index": 0, "delta": {**role, **delta}, "logprobs": None, "finish_reason": finish_reason}

    def _chunk(self, choices: list[dict[str, Any]], usage: dict[str, Any] | None) -> bytes:
        chunk = {**self._head, "object": "chat.completion.chunk", "choices": choices, "usage": usage}
        return b"data: %b\n\n" % json_codec.encode(chunk)


def _usage(receipt: Receipt) -> dict[str, Any]:
    usage: dict[str, Any] = {
        "prompt_tokens": receipt.prompt_tokens,
        "completion_tokens": receipt.completion_tokens,
        "total_tokens": receipt.prompt_tokens + receipt.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": receipt.cached_tokens},
        "cost": to_usd(receipt.cost_nanos),
        "timing": {"first_token_ms": receipt.first_token_ms, "tokens_per_second": receipt.tokens_per_second},
    }
    if speculation := receipts.speculation(receipt):
        usage["speculation"] = speculation
    if receipt.stopped_by:
        usage["stopped_by"] = receipt.stopped_by
    return usage
