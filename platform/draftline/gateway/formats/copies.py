"""Greedy choices are all alike, so one is generated and the response repeats it."""

from collections.abc import Sequence

from msgspec.structs import replace

from draftline.core.errors import DraftlineError
from draftline.gateway.messages import End, Event, Writer
from draftline.gateway.record import Record
from draftline.usage.models import Receipt


class CopyingWriter:
    def __init__(self, writer: Writer, copies: int) -> None:
        self.response_id = writer.response_id
        self._writer, self._copies = writer, copies

    def stream(self, events: Sequence[Event], record: Record) -> bytes:
        return self._writer.stream(self._events(events), record)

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
