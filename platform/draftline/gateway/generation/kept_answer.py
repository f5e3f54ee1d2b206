"""An answer that waits in memory, because it is not streamed, or is repeated at its stream's end."""

from collections.abc import Sequence

from msgspec.structs import replace

from draftline.gateway.sink import Sink
from draftline.protocol.types import Request, StreamEvent

MAX_BYTES = 64 << 20  # at about which it ends
UNCOUNTED_BYTES = 256 << 10  # a larger one takes its room from the budget for bodies
_JOINED_BYTES = 4096
_BYTES_AN_OBJECT, _BYTES_A_STRING = 200, 60


class KeptAnswer:
    def __init__(self, request: Request, sink: Sink) -> None:
        self._request, self._sink = request, sink
        self.events: list[StreamEvent] = []  # none for a stream, whose writer keeps what it needs
        self.size = 0  # about the memory that it takes, with its copies
        self._last_of: dict[int | None, int] = {}  # the place of each choice's last event

    def add(self, events: Sequence[StreamEvent]) -> bool:
        """Returns whether there is room for more."""
        for event in events:
            overhead = _BYTES_A_STRING if self._request.stream else self._keep(event)
            logprobs = sum(1 + len(logprob.top_logprobs) for logprob in event.logprobs)
            self.size += (event.size + overhead + _BYTES_AN_OBJECT * logprobs) * self._request.copies
        if self.size > UNCOUNTED_BYTES:
            self._sink.keep_answer(self.size)
        return self.size < MAX_BYTES

    def _keep(self, event: StreamEvent) -> int:
        """Keep an event, and return the bytes that this takes beyond its text.

        It is joined to its choice's last event if it can be, as an object takes fifty times a token's text.
        """
        at = self._last_of.get(event.choice)
        if at is not None and _goes_on(last := self.events[at], event):
            text, reasoning, size = last.text + event.text, last.reasoning + event.reasoning, last.size + event.size
            self.events[at] = replace(last, text=text, reasoning=reasoning, size=size)
            return 0
        self._last_of[event.choice] = len(self.events)
        self.events.append(event)
        return _BYTES_AN_OBJECT


def _goes_on(last: StreamEvent, event: StreamEvent) -> bool:
    """Whether the two are only text, or only reasoning."""
    if last.size > _JOINED_BYTES or last.calls or last.logprobs or event.calls or event.logprobs:
        return False
    return not ((last.text or event.text) and (last.reasoning or event.reasoning))
