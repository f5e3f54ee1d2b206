"""How many of one batch's lines a gateway process has out at once.

Enough wait for a slot that none stands idle. Fewer do if the batch has been refused, if its credit would not cover
them, or if their answers do not fit in memory, since a line that is stopped part of the way is work thrown away.
"""

import math
import time
from collections.abc import Callable, Hashable

from draftline.gateway.sink import Admission

LEAST_AHEAD, MOST_AHEAD = 4, 64  # the lines that wait are as many as have started, within these
BLOCKED_SECONDS = 2.0  # between tries of a batch that waits, as for credit
MOST_BACKOFF_SECONDS = 30.0


class Window:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lines: set[Hashable] = set()
        # Of those, the ones that have not reached a worker. A wide one may be passed over, so it holds no place.
        self._waiting: set[Hashable] = set()
        self._wide: set[Hashable] = set()
        self._is_probing = True  # until a line is admitted, they go one at a time
        self._resting_until = self._paused_until = 0.0
        self._setbacks = 0  # since a line last completed
        self._largest_hold_nanos = 0
        self._most_for_credit = self._most_for_memory = math.inf

    def __len__(self) -> int:
        return len(self._lines)

    @property
    def is_resting(self) -> bool:
        """Whether it has just been refused, so that a line which was already on its way shows nothing."""
        return self._clock() < self._resting_until

    @property
    def wanted(self) -> int:
        """How many lines to lease now. It waits until half are missing, as a few at once cost no more than one."""
        started = len(self._lines) - len(self._waiting) - len(self._wide)
        ahead = 1 if self._is_probing else max(LEAST_AHEAD, min(started, MOST_AHEAD))
        if self.is_resting or self._clock() < self._paused_until:
            return 0
        if len(self._waiting) > ahead // 2 or len(self._wide) >= MOST_AHEAD:
            return 0
        most = max(1, min(self._most_for_credit, self._most_for_memory))
        return max(0, int(min(ahead - len(self._waiting), most - len(self._lines))))

    @property
    def is_running_low(self) -> bool:
        return len(self._waiting) <= max(LEAST_AHEAD, min(len(self._lines) - len(self._waiting), MOST_AHEAD)) // 4

    def leased(self, line: Hashable) -> None:
        self._lines.add(line)
        self._waiting.add(line)

    def admitted(self, line: Hashable, admission: Admission, share_nanos: int, mean_nanos: int | None) -> None:
        """`share_nanos` is the credit that these lines may tie up, and `mean_nanos` what a line has cost so far."""
        if admission.choices > 1:
            self._waiting.discard(line)
            self._wide.add(line)
        self._is_probing &= self.is_resting
        self._largest_hold_nanos = max(self._largest_hold_nanos, admission.held_nanos)
        likely_nanos = admission.most_nanos if mean_nanos is None else min(admission.most_nanos, 2 * mean_nanos)
        each_nanos = max(likely_nanos, self._largest_hold_nanos)
        self._most_for_credit = share_nanos // each_nanos if each_nanos else math.inf

    def started(self, line: Hashable) -> None:
        self._waiting.discard(line)
        self._wide.discard(line)

    def ended(self, line: Hashable) -> None:
        self.started(line)
        self._lines.remove(line)

    def completed(self) -> None:
        self._setbacks = 0
        self._most_for_memory += 1 / self._most_for_memory  # one more for each round of lines

    def blocked(self) -> None:
        """A line was refused for what every line would be, until its owner or staff change something."""
        self._is_probing = True
        self._rest(BLOCKED_SECONDS)

    def set_back(self) -> None:
        """A line met a service that was busy or down. Those that meet it together count as one."""
        if not self.is_resting:
            self._is_probing, self._setbacks = True, self._setbacks + 1
            self._rest(min(2 ** min(self._setbacks - 1, 10), MOST_BACKOFF_SECONDS))

    def lacked_memory(self) -> None:
        self._most_for_memory = max(1, min(self._most_for_memory, (len(self._lines) - len(self._waiting)) / 2))

    def pause(self, seconds: float) -> None:
        """No line was due."""
        self._paused_until = self._clock() + seconds

    def _rest(self, seconds: float) -> None:
        self._resting_until = max(self._resting_until, self._clock() + seconds)
