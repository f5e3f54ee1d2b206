"""What chat completions and plain completions share: a list of choices, whole or in chunks."""

import time
from collections.abc import Sequence
from typing import Any

from draftline.core import json_codec
from draftline.core.errors import DraftlineError, openai_envelope
from draftline.gateway.formats import usage
from draftline.gateway.formats.fields import StreamOptions
from draftline.gateway.messages import Event
from draftline.usage.models import Receipt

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
        figures = json_codec.encode(usage.of_completion(receipt))
        last = b'%b%b,"usage":%b}\n\n' % (self._opening, json_codec.encode(with_usage), figures)
        return b"".join(map(self.chunk, alone)) + last + b"data: [DONE]\n\n"

    def error(self, error: DraftlineError) -> bytes:
        return b"data: %b\n\n" % error_body(error)

    def whole(self, kind: str, choices: Sequence[Choice], receipt: Receipt) -> bytes:
        return json_codec.encode(
            {**self._head, "object": kind, "choices": choices, "usage": usage.of_completion(receipt)}
        )
