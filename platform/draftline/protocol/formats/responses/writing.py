"""Writes a Responses answer: one object, or the events that build it."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any

import msgspec

from draftline.core import json_codec
from draftline.core.errors import DraftlineError, openai_envelope
from draftline.core.request_ids import ResponseId
from draftline.protocol.formats import writing
from draftline.protocol.formats.conversation import encode_reasoning
from draftline.protocol.formats.pieces import Piece, Sequencer, Step, pieces_of
from draftline.protocol.formats.responses.tools import Tools, custom_input
from draftline.protocol.formats.writing import named_event
from draftline.protocol.types import Alternative, End, Json, Logprob, StreamEvent
from draftline.usage.models import Receipt
from draftline.usage.pending_receipt import PendingReceipt

_INCOMPLETE_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}
_ID_PREFIXES = {"reasoning": "rs_", "text": "msg_", "call": "fc_"}


class ResponseWriter:
    def __init__(self, its_id: ResponseId, repeated: Json, tools: Tools, *, carries_reasoning: bool) -> None:
        self.response_id = writing.response_id("resp_", its_id.request_id)
        self._id = its_id
        self._head = {"id": its_id.with_prefix("resp_"), "object": "response", "created_at": int(time.time())}
        self._head |= {**repeated, "store": bool(its_id.secret)}
        self._finished: Json | None = None
        self._tools = tools
        self._carries_reasoning = carries_reasoning
        self._sequencer = Sequencer()
        self._sequence_numbers = count()
        self._sampling: Mapping[str, Any] = {}
        self._has_begun = False
        self._encoded_logprobs: dict[int, list[msgspec.Raw]] = defaultdict(list)

    def stream(self, events: Sequence[StreamEvent], pending: PendingReceipt) -> bytes:
        steps = (step for event in events for step in self._sequencer.add(event))
        return self._begin(pending.sampling) + self._written(steps, "completed")

    def stream_end(self, ends: Sequence[End], receipt: Receipt) -> bytes:
        beginning, status = self._begin(receipt.sampling), _status(ends[0])
        rest = self._written(self._sequencer.finish(), status)
        return beginning + rest + self._event(f"response.{status}", response=self.finished((), ends, receipt))

    def stream_error(self, error: DraftlineError) -> bytes:
        """The events that end a failed stream. The SDKs raise on an `error` key; Codex waits for `response.failed`."""
        beginning = self._begin(self._sampling)
        details = {"code": error.code, "message": error.message, "param": error.param}
        code = {"context_length_exceeded": error.code}.get(error.code, "invalid_prompt")
        cause = {"code": code if error.status == 400 else "server_error", "message": error.message}
        return (
            beginning
            + self._event("error", **details, **openai_envelope(error))
            + self._event("response.failed", response={**self._response("failed"), "error": cause})
        )

    def whole(self, events: Sequence[StreamEvent], ends: Sequence[End], receipt: Receipt) -> bytes:
        return json_codec.encode(self.finished(events, ends, receipt))

    def finished(self, unstreamed: Sequence[StreamEvent], ends: Sequence[End], receipt: Receipt) -> Json:
        """The whole response. It is made once, so that what is stored is what is sent.

        Whoever stores it then sets its `store`.
        """
        if self._finished is None:
            self._sampling = receipt.sampling
            self._finished = self._ended(self._sequencer.pieces or pieces_of(unstreamed), ends[0], receipt)
        return self._finished

    def _begin(self, sampling: Mapping[str, Any]) -> bytes:
        if self._has_begun:
            return b""
        self._has_begun, self._sampling = True, sampling
        response = self._response("in_progress")
        return b"".join(self._event(name, response=response) for name in ("response.created", "response.in_progress"))

    def _response(self, status: str) -> Json:
        return {
            **self._head,
            "status": status,
            "error": None,
            "incomplete_details": None,
            "output": [],
            "truncation": "disabled",
            "temperature": self._sampling.get("temperature"),
            "top_p": self._sampling.get("top_p"),
        }

    def _ended(self, pieces: Sequence[Piece], end: End, receipt: Receipt) -> Json:
        reason, status = _INCOMPLETE_REASONS.get(end.reason), _status(end)
        return {
            **self._response(status),
            "store": False,
            "service_tier": writing.openai_tier(receipt),
            "completed_at": None if reason else int(time.time()),
            "incomplete_details": reason and {"reason": reason},
            "output": [self._item(piece, _status_of(piece, pieces, status)) for piece in pieces],
            "usage": {
                "input_tokens": receipt.prompt_tokens,
                "input_tokens_details": {"cached_tokens": receipt.cached_tokens, "cache_write_tokens": 0},
                "output_tokens": receipt.completion_tokens,
                "output_tokens_details": {"reasoning_tokens": receipt.reasoning_tokens},
                "total_tokens": receipt.prompt_tokens + receipt.completion_tokens,
                **writing.cost_and_speed(receipt),
            },
        }

    def _item(self, piece: Piece, status: str) -> Json:
        item = {"id": self._id_of(piece), "status": status}
        is_empty = status == "in_progress"
        content = [] if is_empty or piece.kind == "call" else [self._part(piece)]
        if piece.kind == "text":
            return {**item, "type": "message", "role": "assistant", "content": content}
        if piece.kind == "reasoning":
            sealed = (
                {"encrypted_content": encode_reasoning(piece.text)} if self._carries_reasoning and not is_empty else {}
            )
            return {**item, "type": "reasoning", "summary": [], "content": content, **sealed}
        origin = self._tools.origin_of(piece.name)
        item |= {"call_id": piece.call_id, "name": origin.name}
        if origin.namespace:
            item["namespace"] = origin.namespace
        if origin.is_custom:
            return {**item, "type": "custom_tool_call", "input": "" if is_empty else custom_input(piece.text)}
        return {**item, "type": "function_call", "arguments": "" if is_empty else _arguments(piece, status)}

    def _written(self, steps: Iterable[Step], last_status: str) -> bytes:
        events: list[bytes] = []
        for step in steps:
            status = _status_of(step.piece, self._sequencer.pieces, last_status)
            if step.action == "open":
                item = self._item(step.piece, "in_progress")
                events.append(self._event("response.output_item.added", output_index=step.piece.index, item=item))
            events += self._call_events(step, status) if step.piece.kind == "call" else self._content_events(step)
            if step.action == "close":
                item = self._item(step.piece, status)
                events.append(self._event("response.output_item.done", output_index=step.piece.index, item=item))
        return b"".join(events)

    def _content_events(self, step: Step) -> Iterator[bytes]:
        piece = step.piece
        place = {"item_id": self._id_of(piece), "output_index": piece.index, "content_index": 0}
        name = "response.output_text" if piece.kind == "text" else "response.reasoning_text"
        if step.action == "open":
            yield self._event("response.content_part.added", **place, part=self._part(Piece(piece.kind, piece.index)))
        elif step.action == "add":
            yield self._event(f"{name}.delta", **place, delta=step.text, **self._scores(piece, len(step.logprobs)))
        else:
            yield self._event(f"{name}.done", **place, text=piece.text, **self._scores(piece, len(piece.logprobs)))
            yield self._event("response.content_part.done", **place, part=self._part(piece))

    def _call_events(self, step: Step, status: str) -> Iterator[bytes]:
        piece = step.piece
        place = {"item_id": self._id_of(piece), "output_index": piece.index}
        origin = self._tools.origin_of(piece.name)
        if origin.is_custom:  # its text is inside the arguments, and can be taken out only when they are whole
            if step.action == "close":
                text = custom_input(piece.text)
                yield self._event("response.custom_tool_call_input.delta", **place, delta=text)
                yield self._event("response.custom_tool_call_input.done", **place, input=text)
        elif step.action == "add":
            yield self._event("response.function_call_arguments.delta", **place, delta=step.text)
        elif step.action == "close":
            arguments = _arguments(piece, status)
            if arguments != piece.text:
                yield self._event("response.function_call_arguments.delta", **place, delta="{}")
            yield self._event("response.function_call_arguments.done", **place, name=origin.name, arguments=arguments)

    def _part(self, piece: Piece) -> Json:
        if piece.kind == "reasoning":
            return {"type": "reasoning_text", "text": piece.text}
        scores = self._scores(piece, len(piece.logprobs))
        return {"type": "output_text", "text": piece.text, "annotations": [], **scores}

    def _scores(self, piece: Piece, latest: int) -> Json:
        """A piece's `latest` logprobs. Four more events repeat them all, so each is encoded only once."""
        if piece.kind != "text":
            return {}
        encoded = self._encoded_logprobs[piece.index]
        encoded += map(_encoded, piece.logprobs[len(encoded) :])
        return {"logprobs": encoded[len(encoded) - latest :]}

    def _event(self, name: str, /, **fields: Any) -> bytes:
        return named_event(name, sequence_number=next(self._sequence_numbers), **fields)

    def _id_of(self, piece: Piece) -> str:
        return self._id.with_prefix(_ID_PREFIXES[piece.kind], piece.index)


def _status(end: End) -> str:
    return "incomplete" if end.is_cut else "completed"


def _status_of(piece: Piece, pieces: Sequence[Piece], response_status: str) -> str:
    """A piece's status. A cut can leave the last piece incomplete, and any call that was interleaved with it."""
    is_whole = response_status == "completed" or (piece is not pieces[-1] and piece.can_end)
    return "completed" if is_whole else response_status


def _arguments(call: Piece, status: str) -> str:
    return call.arguments(is_cut=status != "completed")


def _encoded(logprob: Logprob) -> msgspec.Raw:
    return msgspec.Raw(json_codec.encode({**_score(logprob), "top_logprobs": list(map(_score, logprob.top_logprobs))}))


def _score(each: Alternative) -> Json:
    return {"token": each.token, "logprob": each.logprob, "bytes": each.bytes or list(each.token.encode())}
