"""Paces refusals. A client that asks again at once, on hundreds of connections, would take all of the event loop."""

import time
from collections.abc import Hashable

REFUSALS_A_SECOND = 1000
MOST_WAITING = 4096  # in one line. Past that a refusal goes at once, as waiting takes memory.
_BURST_SECONDS = 0.1
_MOST_LINES = 1024


class RefusalPace:
    """Each known caller has a line of its own, and all others share one."""

    def __init__(self) -> None:
        self._next_at: dict[Hashable, float] = {}

    def wait_for(self, caller: Hashable) -> float:
        """The seconds for which this caller's next refusal must wait."""
        now = time.monotonic()
        at = max(self._next_at.get(caller, 0), now - _BURST_SECONDS)
        if at - now > MOST_WAITING / REFUSALS_A_SECOND:
            return 0
        if len(self._next_at) > _MOST_LINES:
            self._next_at = {each: its for each, its in self._next_at.items() if its > now}
        self._next_at[caller] = at + 1 / REFUSALS_A_SECOND
        return max(0, at - now)
