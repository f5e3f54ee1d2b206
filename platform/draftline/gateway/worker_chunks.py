"""Reads a worker's stream into events."""

import secrets
from collections import defaultdict
from dataclasses import dataclass
from itertools import zip_longest
from typing import Annotated, Any

import msgspec
from msgspec import Struct

from draftline.errors import DraftlineError
from draftline.gateway.catalogue import Route
from draftline.gateway.messages import Alternative, CallDelta, Event, Logprob, Request, Speculation
from draftline.gateway.worker_errors import WorkerFailed, refusal
from draftline_billing.prices import Tokens

MAX_LINE_BYTES = 1 << 20
# One line can hold a whole echoed prompt, or all the logprobs that vLLM gathered while a reader was slow.
MAX_LONG_LINE_BYTES = 32 << 20
MAX_CALLS = 1024

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]


class _Function(Struct):
    name: str | None = None
    arguments: str | None = None


class _Call(Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Delta(Struct):
    content: str | None = None
    accepted_text: str = ""
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_Call] | None = None


class _Logprobs(Struct):
    content: list[Logprob] | None = None
    # A plain completion's
    tokens: list[str] = []
    token_logprobs: list[float | None] = []
    top_logprobs: list[dict[str, float] | None] | None = None


class _Choice(Struct):
    index: _Count = 0
    delta: _Delta | None = None
    text: str | None = None
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None
    stop_reason: str | int | None = None


class _Details(Struct):
    cached_tokens: _Count | None = None
    reasoning_tokens: _Count | None = None


class _Usage(Struct):
    prompt_tokens: _Count
    completion_tokens: _Count | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None


class _Speculation(Struct):
    num_spec_steps: _Count
    num_draft_tokens: _Count
    num_accepted_draft_tokens: _Count


class _Metrics(Struct):
    speculative_decoding: _Speculation | None = None


class _Timings(Struct):
    """llama.cpp's running counts, which are of one choice."""

    cache_n: int = -1
    prompt_n: int = -1  # the part of the prompt that was not cached
    predicted_n: int = -1

    @property
    def tokens(self) -> Tokens | None:
        if min(self.cache_n, self.prompt_n, self.predicted_n) < 0:
            return None
        return Tokens(self.cache_n + self.prompt_n, self.predicted_n, self.cache_n)


class _Chunk(Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    metrics: _Metrics | None = None
    timings: _Timings | None = None
    error: Any = None


_decode_chunk = msgspec.json.Decoder(_Chunk).decode


class Reader:
    def __init__(self, route: Route, request: Request) -> None:
        self.is_done = False
        self.error: DraftlineError | None = None  # it comes after the events that were read with it
        self._route = route
        self._choices = request.choices
        self._top_logprobs = request.top_logprobs or 0
        self._last_ended: int | None = None
        has_long_lines = request.echo or request.top_logprobs is not None
        self._max_line_bytes = MAX_LONG_LINE_BYTES if has_long_lines else MAX_LINE_BYTES
        self._unfinished = bytearray()
        self._calls: dict[int, _Calls] = defaultdict(_Calls)

    def read(self, data: bytes) -> list[Event]:
        events: list[Event] = []
        try:
            for line in self._lines(data):
                if line.startswith(b"data:") and not self.is_done:
                    self._read_chunk(line[5:].strip(), events)
        except DraftlineError as error:
            self.error = error
        return events

    def _lines(self, data: bytes) -> list[bytes]:
        *lines, rest = data.split(b"\n")
        if lines and self._unfinished:
            lines[0] = bytes(self._unfinished) + lines[0]
            self._unfinished.clear()
        self._unfinished += rest
        if len(self._unfinished) > self._max_line_bytes:
            raise WorkerFailed(self._route, "sent an endless line")
        return lines

    def _read_chunk(self, data: bytes, events: list[Event]) -> None:
        if data == b"[DONE]":
            self.is_done = True
            return
        try:
            chunk = _decode_chunk(data)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise WorkerFailed(self._route, "sent a chunk that cannot be read") from None
        if chunk.error is not None:
            raise refusal(self._route, None, data)
        choices = chunk.choices or ()
        for choice in choices:
            events.append(self._event(choice))
        if chunk.timings and not choices:  # llama.cpp's count of the choice that has just ended. It sends no sum.
            events.append(Event(self._last_ended))
        elif len(choices) != 1:  # counts that come with several choices belong to none of them
            events.append(Event(None))
        last = events[-1]
        if usage := chunk.usage:
            cached = 0
            if (details := usage.prompt_tokens_details) and details.cached_tokens is not None:
                cached, last.states_cached = details.cached_tokens, True
            last.tokens = Tokens(usage.prompt_tokens, usage.completion_tokens or 0, min(cached, usage.prompt_tokens))
            if details := usage.completion_tokens_details:
                last.reasoning_tokens = details.reasoning_tokens or 0
        elif chunk.timings:
            last.tokens, last.states_cached = chunk.timings.tokens, True
        if figures := chunk.metrics and chunk.metrics.speculative_decoding:
            last.speculation = Speculation(
                figures.num_spec_steps, figures.num_draft_tokens, figures.num_accepted_draft_tokens
            )

    def _event(self, choice: _Choice) -> Event:
        if choice.index >= self._choices:
            raise WorkerFailed(self._route, "sent a choice that was not asked for")
        event = Event(choice.index, choice.text or "")
        if delta := choice.delta:
            event.text, event.reasoning = delta.content or "", delta.reasoning or delta.reasoning_content or ""
            event.accepted_text = delta.accepted_text[: len(event.text)]
            if delta.tool_calls:
                calls = self._calls[choice.index]
                event.calls = [part for call in delta.tool_calls if (part := calls.delta(call))]
                event.size = sum(len((part.name + part.arguments).encode()) for part in event.calls)
                event.overflows = calls.is_unbounded
        event.size += len((event.text + event.reasoning).encode())
        if choice.logprobs:
            for logprob in choice.logprobs.content or ():
                del logprob.top_logprobs[self._top_logprobs :]  # llama.cpp gives at least one
            event.logprobs = choice.logprobs.content or _plain_logprobs(choice.logprobs)
        if choice.finish_reason:
            self._last_ended = choice.index
            event.finish_reason = choice.finish_reason
            event.stop_sequence = choice.stop_reason if isinstance(choice.stop_reason, str) else None
        return event


@dataclass(slots=True)
class _CallSoFar:
    id: str
    number: int | None = None  # given once it has a name
    unsent: str = ""


class _Calls:
    """One choice's calls. SDKs join the fields of a call's deltas, so its id and name must be passed on just once."""

    def __init__(self) -> None:
        self.is_unbounded = False
        self._by_index: dict[int | None, _CallSoFar] = {}
        self._ids: set[str] = set()

    def delta(self, sent: _Call) -> CallDelta | None:
        if self.is_unbounded:
            return None
        function = sent.function or _Function()
        call = self._by_index.get(sent.index)
        # Some workers give every call the same index, or none.
        if call is None or (function.name and sent.id and call.number is not None and sent.id != call.id):
            call = self._by_index[sent.index] = _CallSoFar(sent.id or "")
        if call.number is not None:
            return CallDelta(call.number, function.arguments) if function.arguments else None
        call.id, call.unsent = sent.id or call.id, call.unsent + (function.arguments or "")
        self.is_unbounded |= len(self._by_index) > MAX_CALLS or len(call.unsent) > MAX_LINE_BYTES
        if not function.name:
            return None
        self.is_unbounded |= len(self._ids) >= MAX_CALLS
        is_usable = 0 < len(call.id) <= 128 and call.id not in self._ids
        call.number, call_id = len(self._ids), call.id if is_usable else "call_" + secrets.token_hex(12)
        self._ids.add(call_id)
        return CallDelta(call.number, call.unsent, call_id, function.name)


def _plain_logprobs(sent: _Logprobs) -> list[Logprob]:
    return [
        Logprob(token or "", logprob, top_logprobs=[Alternative(*each) for each in (top or {}).items()])
        for token, logprob, top in zip_longest(sent.tokens, sent.token_logprobs, sent.top_logprobs or ())
    ]
