"""What chat completions and plain completions share: a list of choices, whole or in chunks."""

import time
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from draftline.core import json_codec
from draftline.core.errors import DraftlineError, openai_envelope
from draftline.core.request_ids import REQUEST_PREFIX
from draftline.protocol.formats.fields import StreamOptions
from draftline.protocol.types import End, Event, Writer
from draftline.usage import receipts
from draftline.usage.models import Receipt
from draftline.usage.pending_receipt import PendingReceipt
from draftline_billing.money import to_usd

Choice = dict[str, Any]


def error_body(error: DraftlineError) -> bytes:
    return json_codec.encode(openai_envelope(error))


def by_choice(events: Sequence[Event], choices: int) -> list[list[Event]]:
    sorted_events: list[list[Event]] = [[] for _ in range(choices)]
    for event in events:
        sorted_events[event.choice or 0].append(event)
    return sorted_events


class Envelope:
    def __init__(self, response_id: str, model: str, chunk_kind: str, options: StreamOptions | None) -> None:
        self._head = {"id": response_id, "created": int(time.time()), "model": model}
        # Every chunk begins alike, so its beginning is encoded once.
        self._opening = b'data: %b,"choices":' % json_codec.encode({**self._head, "object": chunk_kind})[:-1]
        self._usage_apart = bool(options and options.include_usage)

    def chunk(self, choice: Choice) -> bytes:
        return b"%b[%b]}\n\n" % (self._opening, json_codec.encode(choice))

    def last_chunks(self, finishes: Sequence[Choice], receipt: Receipt) -> bytes:
        # A client that did not ask for a chunk with no choices may fall over one.
        alone, with_usage = (finishes, []) if self._usage_apart else (finishes[:-1], finishes[-1:])
        figures = json_codec.encode(of_completion(receipt))
        last = b'%b%b,"usage":%b}\n\n' % (self._opening, json_codec.encode(with_usage), figures)
        return b"".join(map(self.chunk, alone)) + last + b"data: [DONE]\n\n"

    def error(self, error: DraftlineError) -> bytes:
        return b"data: %b\n\n" % error_body(error)

    def whole(self, kind: str, choices: Sequence[Choice], receipt: Receipt) -> bytes:
        return json_codec.encode({**self._head, "object": kind, "choices": choices, "usage": of_completion(receipt)})


class CopyingWriter:
    def __init__(self, writer: Writer, copies: int) -> None:
        self.response_id = writer.response_id
        self._writer, self._copies = writer, copies

    def stream(self, events: Sequence[Event], pending: PendingReceipt) -> bytes:
        return self._writer.stream(self._events(events), pending)

    def stream_end(self, ends: Sequence[End], receipt: Receipt) -> bytes:
        return self._writer.stream_end(self._ends(ends), receipt)

    def stream_error(self, error: DraftlineError) -> bytes:
        return self._writer.stream_error(error)

    def whole(self, events: Sequence[Event], ends: Sequence[End], receipt: Receipt) -> bytes:
        return self._writer.whole(self._events(events), self._ends(ends), receipt)

    def _events(self, events: Sequence[Event]) -> list[Event]:
        copies = self._copies
        return [replace(each, choice=(each.choice or 0) * copies + copy) for each in events for copy in range(copies)]

    def _ends(self, ends: Sequence[End]) -> list[End]:
        return [end for end in ends for _ in range(self._copies)]


def named_event(name: str, /, **fields: Any) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), json_codec.encode({"type": name, **fields}))


def ours(receipt: Receipt) -> dict[str, Any]:
    """The fields that we add to every format's `usage`."""
    usage: dict[str, Any] = {
        "cost": to_usd(receipt.cost_nanos),
        "timing": {"first_token_ms": receipt.first_token_ms, "tokens_per_second": receipt.tokens_per_second},
    }
    if speculation := receipts.speculation(receipt):
        usage["speculation"] = speculation
    if receipt.stopped_by:
        usage["stopped_by"] = receipt.stopped_by
    return usage


def of_completion(receipt: Receipt) -> dict[str, Any]:
    return {
        "prompt_tokens": receipt.prompt_tokens,
        "completion_tokens": receipt.completion_tokens,
        "total_tokens": receipt.prompt_tokens + receipt.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": receipt.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": receipt.reasoning_tokens},
        **ours(receipt),
    }


def response_id(prefix: str, request_id: str) -> str:
    """A receipt is found by the digits that the two ids share."""
    return prefix + request_id.removeprefix(REQUEST_PREFIX)
