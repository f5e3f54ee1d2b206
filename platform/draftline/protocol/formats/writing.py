"""What the formats share for writing answers."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol

from draftline.core import json_codec
from draftline.core.errors import DraftlineError, openai_envelope
from draftline.core.request_ids import ResponseId
from draftline.protocol.formats.fields import StreamOptions
from draftline.protocol.types import End, Json, Request, StreamEvent
from draftline.usage import receipts
from draftline.usage.models import Receipt
from draftline.usage.pending_receipt import PendingReceipt
from draftline_billing.money import to_usd


class Writer(Protocol):
    """Writes one response in the format that its request came in. It is given only the events that say something."""

    response_id: str  # as its receipt has it

    def stream(self, events: Sequence[StreamEvent], pending: PendingReceipt) -> bytes: ...

    def stream_end(self, ends: Sequence[End], receipt: Receipt) -> bytes: ...

    def stream_error(self, error: DraftlineError) -> bytes: ...

    def whole(self, events: Sequence[StreamEvent], ends: Sequence[End], receipt: Receipt) -> bytes: ...


def response_id(prefix: str, request_id: str) -> str:
    """A response's id. It ends in the request id's digits, so either finds the receipt."""
    return ResponseId(request_id).with_prefix(prefix)


def named_event(name: str, /, **fields: Any) -> bytes:
    """A server-sent event that has a name, as Responses and Anthropic's Messages send them."""
    return b"event: %b\ndata: %b\n\n" % (name.encode(), json_codec.encode({"type": name, **fields}))


def openai_tier(receipt: Receipt) -> str:
    """The tier that served, in OpenAI's words. Its types have none for a batch's line, which has the terms of flex."""
    return "default" if receipt.service_tier == Receipt.Tier.DEFAULT else "flex"


def cost_and_speed(receipt: Receipt) -> Json:
    """The fields that we add to every format's `usage`."""
    usage: Json = {
        "cost": to_usd(receipt.cost_nanos),
        "timing": {"first_token_ms": receipt.first_token_ms, "tokens_per_second": receipt.tokens_per_second},
    }
    if speculation := receipts.speculation(receipt):
        usage["speculation"] = speculation
    if receipt.stopped_by:
        usage["stopped_by"] = receipt.stopped_by
    return usage


class ChoicesWriter(ABC):
    """The base of the chat and plain completion writers, whose answer is a list of choices, whole or in chunks."""

    id_prefix: str
    whole_kind: str
    chunk_kind: str

    def __init__(self, request_id: str, request: Request, options: StreamOptions | None) -> None:
        self.response_id = response_id(self.id_prefix, request_id)
        self._head = {"id": self.response_id, "created": int(time.time()), "model": request.model}
        # Every chunk begins alike, so its beginning is encoded once.
        self._opening = b'data: %b,"choices":' % json_codec.encode({**self._head, "object": self.chunk_kind})[:-1]
        self._usage_apart = bool(options and options.include_usage)
        self._wants_logprobs = request.top_logprobs is not None
        self._has_prediction = bool(request.prediction)

    def stream_error(self, error: DraftlineError) -> bytes:
        return b"data: %b\n\n" % json_codec.encode(openai_envelope(error))

    def whole(self, events: Sequence[StreamEvent], ends: Sequence[End], receipt: Receipt) -> bytes:
        by_choice: list[list[StreamEvent]] = [[] for _ in ends]
        for event in events:
            by_choice[event.choice or 0].append(event)
        choices = [self._whole_choice(index, by_choice[index], end) for index, end in enumerate(ends)]
        body = {**self._head, "object": self.whole_kind, "choices": choices, "usage": self._usage(receipt)}
        return json_codec.encode({**body, "service_tier": openai_tier(receipt)})

    @abstractmethod
    def _whole_choice(self, index: int, events: Sequence[StreamEvent], end: End) -> Json: ...

    def _chunk(self, choice: Json) -> bytes:
        return b"%b[%b]}\n\n" % (self._opening, json_codec.encode(choice))

    def _last_chunks(self, finishes: Sequence[Json], receipt: Receipt) -> bytes:
        # A client that did not ask for a chunk with no choices may fall over one.
        alone, with_usage = (finishes, []) if self._usage_apart else (finishes[:-1], finishes[-1:])
        ending = json_codec.encode({"usage": self._usage(receipt), "service_tier": openai_tier(receipt)})[1:]
        last = b"%b%b,%b\n\n" % (self._opening, json_codec.encode(with_usage), ending)
        return b"".join(map(self._chunk, alone)) + last + b"data: [DONE]\n\n"

    def _usage(self, receipt: Receipt) -> Json:
        details = {"reasoning_tokens": receipt.reasoning_tokens}
        if self._has_prediction:
            predicted = (receipt.proposers or {}).get("prediction", {"drafted": 0, "accepted": 0})
            details["accepted_prediction_tokens"] = predicted["accepted"]
            details["rejected_prediction_tokens"] = predicted["drafted"] - predicted["accepted"]
        return {
            "prompt_tokens": receipt.prompt_tokens,
            "completion_tokens": receipt.completion_tokens,
            "total_tokens": receipt.prompt_tokens + receipt.completion_tokens,
            "prompt_tokens_details": {"cached_tokens": receipt.cached_tokens},
            "completion_tokens_details": details,
            **cost_and_speed(receipt),
        }
