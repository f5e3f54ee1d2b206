"""Reads a worker's stream into events, and repairs what it can. docs/api/formats.md lists what clients may rely on."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import zip_longest
from typing import Any

import msgspec
from msgspec import Struct

from draftline.core.errors import DraftlineError
from draftline.protocol.types import PROPOSERS, Alternative, CallDelta, DraftCounts, Logprob, Request, StreamEvent
from draftline.protocol.worker.errors import WorkerFailed, refusal
from draftline.protocol.worker.tool_calls import CallAssembler, Fragment, Function, Index
from draftline.protocol.worker.upstream import Upstream
from draftline_billing.prices import Tokens

MAX_LINE_BYTES = 1 << 20
# One line can hold a whole echoed prompt, or all the logprobs that vLLM gathered while a reader was slow.
MAX_LONG_LINE_BYTES = 32 << 20
LEAST_LOGPROB = -9999.0  # OpenAI's figure for a token whose probability is 0

# Servers' words for each of ours. Any other, such as `abort`, may be a failure, and is taken for one.
_FINISH_REASONS = {
    word: reason
    for reason, words in {
        "stop": "stop eos eos_token end end_turn end_of_turn stop_sequence stop_token complete completed finished "
        "tool_calls tool_call tool_use function_call",  # whether there was a call is seen from the calls themselves
        "length": "length max_tokens max_new_tokens max_output_tokens max_length model_length limit repetition",
        "content_filter": "content_filter safety refusal recitation",
    }.items()
    for word in words.split()
}
# Python's `json` writes these, and JSON has no word for them. The first branch steps over strings.
_NOT_A_NUMBER = re.compile(rb'("(?:[^"\\]|\\.)*+")|-?Infinity|NaN')

# The halves of one character, which a worker that cuts its text in UTF-16 may send in two chunks.
_FIRST_HALF, _SECOND_HALF = re.compile(rb'\\u[dD][89abAB]\w\w(?=")'), re.compile(rb'(?<=")(?=\\u[dD][c-fC-F])')
_FIGURES = ("usage", "timings", "metrics")
_CR, _BRACE = b"\r{"  # bytes are searched far faster for a number than for other bytes

_Number = int | float | str | None


class _Part(Struct):
    type: str | None = None
    text: str | None = None
    thinking: "str | list[_Part] | None" = None

    def __post_init__(self) -> None:
        if self.text is None and not (self.is_reasoning or self.type == "text"):
            raise ValueError("A part that has no text cannot be passed on.")

    @property
    def is_reasoning(self) -> bool:
        return self.type in ("thinking", "redacted_thinking", "reasoning")

    @property
    def written(self) -> str:
        said = self.thinking or self.text or ""
        return said if isinstance(said, str) else "".join(part.written for part in said)


class _Delta(Struct):
    content: str | list[_Part] | None = None
    accepted_text: str | None = None
    proposer: Any = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    refusal: str | None = None
    tool_calls: list[Fragment] | None = None
    function_call: Function | None = None


class _Alternative(Struct):
    token: str
    logprob: float | None = None
    bytes: list[int] | None = None


class _Logprob(_Alternative):
    top_logprobs: list[_Alternative] | None = None


class _Logprobs(Struct):
    content: list[_Logprob] | None = None
    # A plain completion's
    tokens: list[str] | None = None
    token_logprobs: list[float | None] | None = None
    top_logprobs: list[dict[str, float] | None] | None = None


class _Choice(Struct):
    index: Index = None
    delta: _Delta | None = None
    message: _Delta | None = None
    text: str | None = None
    logprobs: _Logprobs | list[_Logprob] | None = None
    finish_reason: str | None = None
    stop_reason: Any = None


class _Details(Struct):
    cached_tokens: _Number = None
    reasoning_tokens: _Number = None


class _Usage(Struct):
    prompt_tokens: _Number = None
    completion_tokens: _Number = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None


class _Proposer(Struct):
    steps: _Number = None
    drafted: _Number = None
    accepted: _Number = None


class _Speculation(Struct):
    num_spec_steps: _Number = None
    num_draft_tokens: _Number = None
    num_accepted_draft_tokens: _Number = None
    proposers: msgspec.Raw = msgspec.Raw()  # read apart, so that the totals are not lost for a fault in it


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


_decode = msgspec.json.Decoder(_Chunk).decode
_decode_proposers = msgspec.json.Decoder(dict[str, _Proposer]).decode


class ImpliedEnd(StreamEvent):
    """The end of a choice that had no finish reason before `[DONE]`. Only its count can tell if a limit ended it."""


class ChunkReader:
    """Reads one response. It takes more than an SSE library would: NaN, split characters, a body that is no stream."""

    def __init__(self, upstream: Upstream, request: Request) -> None:
        self.is_done = False
        self.error: DraftlineError | None = None  # it comes after the events that were read with it
        self.error_chunk = b""  # the worker's own words, which may quote the prompt
        self._upstream, self._request = upstream, request
        self._choices = request.choices
        self._ended: dict[int, tuple[str, str | None]] = {}  # each with its reason and any stop string
        self._last_ended: int | None = None
        has_long_lines = request.echo or request.top_logprobs is not None
        self._max_line_bytes = MAX_LONG_LINE_BYTES if has_long_lines else MAX_LINE_BYTES
        self._unfinished = bytearray()
        self._unread = b""  # an event's data so far, which may go on in its next line
        self._half = b""  # the first half of a character, until the next chunk brings the second
        self._whole = bytearray()  # an answer that comes as one object, from a worker that does not stream
        self._ended_in_cr = False
        self._last = StreamEvent()
        self._with_messages: set[int] = set()  # the choices that have said something in a `message`
        # The choices whose deltas have had each. A `message` only repeats that.
        self._streamed_text: set[int] = set()
        self._streamed_reasoning: set[int] = set()
        self._streamed_calls: set[int] = set()
        self._calls: dict[int, CallAssembler] = defaultdict(partial(_new_calls, request))

    def read(self, data: bytes) -> list[StreamEvent]:
        """The events that these bytes complete. `data` is empty at the stream's end."""
        events: list[StreamEvent] = []
        try:
            is_midway = self._unfinished or self._unread or self._whole or self._ended_in_cr or self.is_done
            line, _, rest = data.partition(b"\n")
            if rest == b"\n" and line[:7] == b"data: {" and not (is_midway or _CR in line):
                self._read_data(line[6:], events)  # one whole event, as nearly every read is
                if not self._unread:
                    return events
                data = rest
            for line in self._lines(data or b"\n\n"):
                if self.is_done:
                    break
                if line.startswith((b"data:", b"\xef\xbb\xbfdata:")):
                    self._read_data(self._unread + line.partition(b":")[2].strip(), events)
                elif self._whole or line.startswith(b"{"):
                    self._whole += line
                elif self._unread and not line.strip():
                    raise WorkerFailed(self._upstream, "sent a chunk that cannot be read")
            if not data:
                self._read_data(bytes(self._whole), events)
                self.is_done = True
        except DraftlineError as error:
            self.error = error
        return events

    def _lines(self, data: bytes) -> list[bytes]:
        if self._ended_in_cr or _CR in data:  # a line ends in CR, LF or both, and a read can fall between the two
            data = data.removeprefix(b"\n") if self._ended_in_cr else data
            data, self._ended_in_cr = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n"), data.endswith(b"\r")
        *lines, rest = data.split(b"\n")
        if lines and self._unfinished:
            lines[0] = bytes(self._unfinished) + lines[0]
            self._unfinished.clear()
        self._unfinished += rest
        if len(self._unfinished) + len(self._unread) + len(self._whole) > self._max_line_bytes:
            raise WorkerFailed(self._upstream, "sent an endless line")
        return lines

    def _read_data(self, data: bytes, events: list[StreamEvent]) -> None:
        if _BRACE not in data:  # such as a ping
            self.is_done = data == b"[DONE]"
            if self.is_done and len(self._ended) < self._choices:
                events += self._implied_ends()
            return
        try:
            try:
                chunk = _decode(data)
            except msgspec.DecodeError:
                chunk = self._repaired(data)
            self._unread = b""
            if chunk.error:
                self.error_chunk = data
                raise refusal(self._upstream, None, data)
            self._read_chunk(chunk, events)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            if "truncated" not in str(error):
                raise WorkerFailed(self._upstream, "sent a chunk that cannot be read") from None
            self._unread = data + b"\n"

    def _repaired(self, data: bytes) -> _Chunk:
        data = _NOT_A_NUMBER.sub(lambda found: found[1] or b"%.1f" % LEAST_LOGPROB, data)
        data, half = _SECOND_HALF.sub(lambda _: self._half, data, count=1), _FIRST_HALF.search(data)
        fields = msgspec.json.decode(data.replace(half[0] + b'"', b'"') if half else data, type=dict[str, msgspec.Raw])
        self._half = half[0] if half else b""
        for name in fields.keys() & _FIGURES:  # an answer is not lost for its figures
            try:
                _decode(msgspec.json.encode({name: fields[name]}))
            except msgspec.ValidationError:
                del fields[name]
        chunk: _Chunk = _decode(msgspec.json.encode(fields))
        return chunk

    def _read_chunk(self, chunk: _Chunk, events: list[StreamEvent]) -> None:
        choices = chunk.choices or ()
        for choice in choices:
            event = self._event(choice)
            if self._calls and event.text and self._request.stop and event.choice in self._calls:
                waiting = self._calls[event.choice].flush()  # or a stop string would end the choice without it
                if waiting:
                    events.append(StreamEvent(event.choice, calls=waiting, size=_size_of(waiting)))
            events.append(event)
        if chunk.timings and not choices:  # llama.cpp's count of the choice that has just ended. It sends no sum.
            events.append(StreamEvent(self._last_ended))
        elif len(choices) != 1:  # counts that come with several choices belong to none of them
            events.append(StreamEvent(None))
        last = self._last = events[-1]
        if usage := chunk.usage:
            prompt, cached = _count(usage.prompt_tokens), 0
            if prompt and (details := usage.prompt_tokens_details) and details.cached_tokens is not None:
                cached, last.states_cached = min(_count(details.cached_tokens), prompt), True
            last.tokens = Tokens(prompt, _count(usage.completion_tokens), cached)
            if details := usage.completion_tokens_details:
                last.reasoning_tokens = _count(details.reasoning_tokens)
        elif chunk.timings:
            last.tokens, last.states_cached = chunk.timings.tokens, True
        if figures := chunk.metrics and chunk.metrics.speculative_decoding:
            last.speculation = _draft_counts(figures, has_prediction=bool(self._request.prediction))

    def _event(self, choice: _Choice) -> StreamEvent:
        index = int(choice.index) if choice.index else 0
        if not 0 <= index < self._choices:
            raise WorkerFailed(self._upstream, "sent a choice that was not asked for")
        event = StreamEvent(index, choice.text or "")
        if delta := choice.delta:
            self._read_delta(index, delta, event)
            if delta.tool_calls:
                self._streamed_calls.add(index)
        if event.text:
            self._streamed_text.add(index)
        if event.reasoning:
            self._streamed_reasoning.add(index)
        if choice.message:
            self._read_message(index, choice.message, event)
            delta = choice.message if choice.message.tool_calls else delta
        if (scores := choice.logprobs) and (top := self._request.top_logprobs) is not None:
            scores = _Logprobs(scores) if isinstance(scores, list) else scores
            event.logprobs = _chat_logprobs(scores, top) or _plain_logprobs(scores)
        if (word := choice.finish_reason) and word != "null":
            if (reason := _FINISH_REASONS.get(word.lower())) is None:
                raise WorkerFailed(self._upstream, "gave up on its answer")
            self._ended[index] = reason, choice.stop_reason if choice.stop_reason in self._request.stop else None
            self._finish(index, event)
        elif index in self._ended and (event.text or event.reasoning or (delta and delta.tool_calls)):
            self._finish(index, event)  # it had said too soon that it was done
        event.size = len((event.text + event.reasoning).encode())
        if event.calls:
            event.size += _size_of(event.calls)
        return event

    def _read_delta(self, index: int, delta: _Delta, event: StreamEvent) -> None:
        if delta.function_call:
            delta.tool_calls = delta.tool_calls or [Fragment(function=delta.function_call)]
        said, reasoning = delta.content or delta.refusal, delta.reasoning or delta.reasoning_content
        if said and not isinstance(said, str):
            reasoning = reasoning or "".join(part.written for part in said if part.is_reasoning)
            said = "".join(part.written for part in said if not part.is_reasoning)
        event.text, event.reasoning = said or event.text, reasoning or ""
        if delta.accepted_text:
            event.accepted_text = delta.accepted_text[: len(event.text)]
            event.proposer = delta.proposer if delta.proposer in PROPOSERS else ""
        if delta.tool_calls and not self._request.prompts:
            calls = self._calls[index]
            event.calls = [part for fragment in delta.tool_calls for part in calls.add(fragment)]
            event.overflows = calls.is_unbounded

    def _read_message(self, index: int, message: _Delta, event: StreamEvent) -> None:
        """Add to the event whatever a whole message has that its deltas left out."""
        if index in self._streamed_calls:
            message.tool_calls, message.function_call = self._calls[index].missing_of(message.tool_calls or []), None
        self._read_delta(index, message, said := StreamEvent())
        if index not in self._streamed_text:
            event.text, event.accepted_text, event.proposer = said.text, said.accepted_text, said.proposer
        if index not in self._streamed_reasoning:
            event.reasoning = said.reasoning
        event.calls, event.overflows = [*event.calls, *said.calls], event.overflows or said.overflows
        if said.text or said.reasoning:
            self._with_messages.add(index)

    def _implied_ends(self) -> list[StreamEvent]:
        """End the open choices, as `[DONE]` says that the answer is whole. One that sent nothing stays missing."""
        ends: list[StreamEvent] = []
        spoken = self._streamed_text | self._streamed_reasoning | self._with_messages
        for index in sorted(spoken.union(self._calls).difference(self._ended)):
            self._ended[index] = "stop", None
            self._finish(index, end := ImpliedEnd(index))
            end.size = _size_of(end.calls)
            ends.append(end)
        last = self._last  # its counts come again, as a sum is known for one by following the ends
        counts = StreamEvent(
            None, tokens=last.tokens, states_cached=last.states_cached, reasoning_tokens=last.reasoning_tokens
        )
        return [*ends, counts]

    def _finish(self, index: int, event: StreamEvent) -> None:
        self._last_ended = index
        event.finish_reason, event.stop_sequence = self._ended[index]
        if calls := self._calls.get(index):
            event.calls = [*event.calls, *calls.flush()]
            are_whole = calls.are_whole  # before a resend is assumed, as a limit that was reached explains it too
            event.calls = [*event.calls, *calls.finish(is_cut=event.finish_reason != "stop")]
            if event.finish_reason == "stop" and calls.has_nameless:
                raise WorkerFailed(self._upstream, "sent a call that names no tool")
            if event.finish_reason == "stop" and calls.has_any:
                event.finish_reason, event.stop_sequence, event.is_mid_call = "tool_calls", None, not are_whole


def _new_calls(request: Request) -> CallAssembler:
    earlier_ids = [call.id for message in request.messages for call in message.calls]
    tools = {tool.name for tool in request.toolbox.tools}
    return CallAssembler(earlier_ids, tools, is_parallel=request.toolbox.parallel is not False)


def _size_of(calls: Sequence[CallDelta]) -> int:
    size = 0
    for part in calls:
        size += len((part.name + part.arguments).encode())
    return size


def _count(sent: _Number) -> int:
    """A token count, or 0 for what cannot be one."""
    if type(sent) is int:
        return sent if 0 < sent < 2**31 else 0
    if isinstance(sent, str):
        return int(sent) if sent.isdecimal() and len(sent) < 10 else 0
    return int(sent) if sent and 0 < sent < 2**31 else 0


def _draft_counts(sent: _Speculation, *, has_prediction: bool) -> DraftCounts:
    """A worker's speculation figures. Its proposers' parts are left out unless they are possible, and add up."""
    steps, drafted = _count(sent.num_spec_steps), _count(sent.num_draft_tokens)
    accepted = min(_count(sent.num_accepted_draft_tokens), drafted)
    try:
        given = _decode_proposers(sent.proposers) if sent.proposers else None
    except msgspec.DecodeError:
        given = None
    if given is None:
        return DraftCounts(steps, drafted, accepted)
    parts = {
        name: DraftCounts(_count(part.steps), _count(part.drafted), _count(part.accepted))
        for name in PROPOSERS
        if (part := given.get(name)) and _count(part.drafted)
    }
    are_possible = (
        all(0 < part.steps <= steps and part.accepted <= part.drafted for part in parts.values())
        and sum(part.drafted for part in parts.values()) == drafted
        and sum(part.accepted for part in parts.values()) == accepted
        and (has_prediction or "prediction" not in parts)
    )
    return DraftCounts(steps, drafted, accepted, parts if are_possible else None)


def _chat_logprobs(sent: _Logprobs, top: int) -> list[Logprob]:
    """Parse a chat's logprobs. llama.cpp gives an alternative unasked, and null for a probability of 0."""

    def scored(each: _Alternative) -> tuple[str, float, list[int] | None]:
        return each.token, LEAST_LOGPROB if each.logprob is None else each.logprob, each.bytes

    return [
        Logprob(*scored(each), [Alternative(*scored(other)) for other in (each.top_logprobs or ())[:top]])
        for each in sent.content or ()
    ]


def _plain_logprobs(sent: _Logprobs) -> list[Logprob]:
    return [
        Logprob(token or "", logprob, top_logprobs=[Alternative(*each) for each in (top or {}).items()])
        for token, logprob, top in zip_longest(sent.tokens or (), sent.token_logprobs or (), sent.top_logprobs or ())
    ]
