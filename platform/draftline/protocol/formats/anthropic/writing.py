"""Writes a Messages answer: one object, or the events that build it."""

from collections.abc import Iterable, Sequence

import msgspec

from draftline.core import json_codec
from draftline.core.errors import DraftlineError, anthropic_envelope
from draftline.protocol.formats import writing
from draftline.protocol.formats.conversation import encode_reasoning
from draftline.protocol.formats.pieces import Piece, Sequencer, Step, pieces_of
from draftline.protocol.formats.writing import named_event
from draftline.protocol.types import End, Json, StreamEvent, as_object
from draftline.usage.models import Receipt
from draftline.usage.pending_receipt import PendingReceipt

_DELTAS = {
    "reasoning": ("thinking_delta", "thinking"),
    "text": ("text_delta", "text"),
    "call": ("input_json_delta", "partial_json"),
}


class MessageWriter:
    def __init__(self, request_id: str, model: str, *, omits_thinking: bool) -> None:
        self._omits_thinking = omits_thinking
        self.response_id = writing.response_id("msg_", request_id)
        self._head = {"id": self.response_id, "type": "message", "role": "assistant", "model": model}
        self._sequencer = Sequencer()
        self._has_begun = False

    def stream(self, events: Sequence[StreamEvent], pending: PendingReceipt) -> bytes:
        steps = (step for event in events for step in self._sequencer.add(event))
        return self._begin(pending, is_final=pending.is_input_final) + self._written(steps)

    def stream_end(self, ends: Sequence[End], receipt: Receipt) -> bytes:
        return (
            self._begin(receipt, is_final=True)
            + self._written(self._sequencer.finish())
            + named_event("message_delta", delta=_stop(ends[0]), usage=_usage(receipt))
            + named_event("message_stop")
        )

    def stream_error(self, error: DraftlineError) -> bytes:
        return named_event("error", **anthropic_envelope(error))

    def whole(self, events: Sequence[StreamEvent], ends: Sequence[End], receipt: Receipt) -> bytes:
        content = [self._block(piece, piece.text) for piece in pieces_of(events)]
        return json_codec.encode({**self._head, "content": content, **_stop(ends[0]), "usage": _usage(receipt)})

    def _begin(self, counts: PendingReceipt | Receipt, *, is_final: bool) -> bytes:
        """The first event. Its input count must be final, as some clients keep the larger of it and the last."""
        if self._has_begun:
            return b""
        self._has_begun = True
        unknown: Json = {"content": [], "stop_reason": None, "stop_sequence": None}
        so_far = {**_input_usage(counts), "output_tokens": 0} | ({} if is_final else {"input_tokens": 0})
        return named_event("message_start", message={**self._head, **unknown, "usage": so_far})

    def _written(self, steps: Iterable[Step]) -> bytes:
        events = []
        for action, piece, text, _ in steps:
            if action == "open":
                events.append(
                    named_event("content_block_start", index=piece.index, content_block=self._block(piece, ""))
                )
            elif action == "add":
                if piece.kind == "call":
                    # The SDKs take half an object for a whole one, so arguments wait until they can be checked.
                    # An empty delta shows the call's progress to clients whose time-outs ignore comments.
                    events.append(_delta(piece, *_DELTAS["call"], ""))
                elif text and not (piece.kind == "reasoning" and self._omits_thinking):
                    events.append(_delta(piece, *_DELTAS[piece.kind], text))
            else:
                if piece.kind == "reasoning":
                    events.append(_delta(piece, "signature_delta", "signature", self._signature(piece.text)))
                elif piece.kind == "call":
                    events.append(_delta(piece, *_DELTAS["call"], as_object(piece.text)))
                events.append(named_event("content_block_stop", index=piece.index))
        return b"".join(events)

    def _block(self, piece: Piece, text: str) -> Json:
        if piece.kind == "text":
            return {"type": "text", "text": text}
        if piece.kind == "reasoning":
            shown = "" if self._omits_thinking else text
            return {"type": "thinking", "thinking": shown, "signature": text and self._signature(text)}
        arguments = msgspec.Raw(as_object(text))  # as they were written, so that no number is rounded
        return {"type": "tool_use", "id": piece.call_id, "name": piece.name, "input": arguments}

    def _signature(self, reasoning: str) -> str:
        """A thinking block's signature, without which clients do not send the block back.

        We never check it, but it carries the reasoning if that was omitted.
        """
        return encode_reasoning(reasoning) if self._omits_thinking else self.response_id


def _delta(piece: Piece, kind: str, key: str, text: str) -> bytes:
    return named_event("content_block_delta", index=piece.index, delta={"type": kind, key: text})


def _stop(end: End) -> Json:
    if end.is_cut:
        reason = "max_tokens" if end.reason == "length" else "refusal"
    elif end.reason == "tool_calls":
        reason = "tool_use"
    else:
        reason = "stop_sequence" if end.stop_sequence else "end_turn"
    return {"stop_reason": reason, "stop_sequence": end.stop_sequence if reason == "stop_sequence" else None}


def _input_usage(counts: PendingReceipt | Receipt) -> Json:
    """The input's token counts. Unlike OpenAI's, Anthropic's `input_tokens` leaves the cached tokens out."""
    return {
        "input_tokens": counts.prompt_tokens - counts.cached_tokens,
        "cache_read_input_tokens": counts.cached_tokens,
        "cache_creation_input_tokens": 0,
    }


def _usage(receipt: Receipt) -> Json:
    return {
        **_input_usage(receipt),
        "output_tokens": receipt.completion_tokens,
        "output_tokens_details": {"thinking_tokens": receipt.reasoning_tokens},
        "service_tier": "standard" if receipt.service_tier == Receipt.Tier.DEFAULT else receipt.service_tier,
        **writing.cost_and_speed(receipt),
    }
