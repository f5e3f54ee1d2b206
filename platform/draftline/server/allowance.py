"""An allowance of time for reading bodies, at which callers take turns."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Hashable

BURST_SECONDS = 0.005  # which are taken with no rest


class Allowance:
    """A connection pays for each read by resting before its next. They rest one at a time, however many there are."""

    def __init__(self) -> None:
        self._paid_until = 0.0
        self._lines: dict[Hashable, deque[tuple[float, Callable[[], None]]]] = {}  # in the order of their turns
        self._is_busy = False

    def must_rest(self, caller: Hashable, seconds: float, wake: Callable[[], None]) -> bool:
        """Charge for a read. If the connection must rest, `wake` is called when it may go on."""
        if not self._is_busy and max(self._paid_until, time.monotonic() - BURST_SECONDS) + seconds <= time.monotonic():
            self._pay(seconds)
            return False
        self._lines.setdefault(caller, deque()).append((seconds, wake))
        if not self._is_busy:
            self._serve_next()
        return True

    def _pay(self, seconds: float) -> float:
        """Returns how long from now it has been paid."""
        now = time.monotonic()
        self._paid_until = max(self._paid_until, now - BURST_SECONDS) + seconds
        return self._paid_until - now

    def _serve_next(self) -> None:
        self._is_busy = bool(self._lines)
        if self._lines:
            line = self._lines.pop(caller := next(iter(self._lines)))
            seconds, wake = line.popleft()
            if line:
                self._lines[caller] = line
            asyncio.get_running_loop().call_later(self._pay(seconds), self._end_rest, wake)

    def _end_rest(self, wake: Callable[[], None]) -> None:
        self._serve_next()
        wake()
