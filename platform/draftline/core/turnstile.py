"""Lets each caller's requests through a few at a time, so that a burst of them keeps the event loop's turns short.

A request needs about twenty turns of the loop. If one turn ran hundreds of another caller's, it would wait for all
of those at every step. Requests come in bursts from the network, and from each batch that the database answers.
"""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Hashable

STARTS_A_TURN = 2  # of one caller's
LEAST_STARTS_A_SECOND = 250  # of the loop's own CPU time, for when other work makes the turns long


class Turnstile:
    """A limit on each caller's requests in one turn of the loop. None waits for a clock, so the loop never idles."""

    def __init__(self) -> None:
        self._started: Counter[Hashable] = Counter()  # in this turn
        self._lines: dict[Hashable, deque[asyncio.Future[None]]] = {}
        self._turn_began_at = 0.0

    async def enter(self, caller: Hashable, *, goes_first: bool = False) -> None:
        if turn := self.turn_of(caller, goes_first=goes_first):
            await turn

    def turn_of(self, caller: Hashable, *, goes_first: bool = False) -> asyncio.Future[None] | None:
        """What this caller's request must wait for, if anything."""
        if not self._started:
            self._begin_turn()
        self._started[caller] += 1
        if self._started[caller] <= STARTS_A_TURN:
            return None
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        line = self._lines.setdefault(caller, deque())
        (line.appendleft if goes_first else line.append)(turn)
        return turn

    def _begin_turn(self) -> None:
        self._turn_began_at = time.thread_time()
        asyncio.get_running_loop().call_soon(self._end_turn)

    def _end_turn(self) -> None:
        starts = max(STARTS_A_TURN, int((time.thread_time() - self._turn_began_at) * LEAST_STARTS_A_SECOND))
        self._started.clear()
        for caller, line in self._lines.items():
            self._started[caller] = min(starts, len(line))
            for _ in range(self._started[caller]):
                if not (turn := line.popleft()).cancelled():
                    turn.set_result(None)
        self._lines = {caller: line for caller, line in self._lines.items() if line}
        if self._started:
            self._begin_turn()
