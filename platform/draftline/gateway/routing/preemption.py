"""Batch lines giving way to live requests.

A line that can give way is counted apart from other calls, so a live request takes its slot as if it were free. That
puts the worker over its size, and the newest lines there, in whichever process, are stopped until it is not. A line
that has given way counts as older than those that have done so less. Otherwise it would be the newest each time that it
ran again, and soon one of the lines that no longer give way, which a burst of live requests must wait for.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Set
from contextlib import asynccontextmanager
from functools import partial
from typing import Literal, NamedTuple

from draftline.core.errors import DraftlineError
from draftline.gateway.counters import Claim, Counters
from draftline.gateway.interruption import interrupted_by
from draftline.gateway.routing.balancer import TrackedWorker

WATCH_SECONDS = 0.5  # for a message that was lost, and for a worker whose slots have shrunk
# After a line gives way, none starts for this long, or for this share of a line's usual time if that is less.
MOST_PAUSE_SECONDS, PAUSE_SHARE = 0.1, 0.04
GAVE_WAY = "gave_way"
MOST_GIVING_WAY = 3


class Deferred(DraftlineError):
    """A batch line's attempt has ended through no fault, and the line can run again."""

    def __init__(self, message: str, code: str) -> None:
        super().__init__(message, status=503, code=code)


class _Line(NamedTuple):
    worker: TrackedWorker
    slots: int
    wanted: asyncio.Future[None]  # done once it must give way
    left: asyncio.Future[None]


class Preemption:
    """The lines that would give way, of one pool in one process."""

    def __init__(self, counters: Counters) -> None:
        self._counters = counters
        self._lines: dict[str, _Line] = {}  # by holder
        self._watcher: asyncio.Task[None] | None = None
        self._gave_way_at = self._usual_seconds = 0.0

    @property
    def is_paused(self) -> bool:
        """Whether a line has just given way. More live requests are then likely, and one that started would be next."""
        return time.monotonic() < self._gave_way_at + min(MOST_PAUSE_SECONDS, PAUSE_SHARE * self._usual_seconds)

    def add(self, holder: str, worker: TrackedWorker, slots: int, gave_way: int) -> str:
        """Returns the name to hold its slots under, by which lines sort from the oldest to the newest."""
        holder = f"{MOST_GIVING_WAY - gave_way}:{time.time_ns():020}:{holder}"
        self._lines[holder] = _Line(worker, slots, asyncio.Future(), asyncio.Future())
        worker.preemptible += slots
        if self._counters.redis.is_configured and (self._watcher is None or self._watcher.done()):
            self._watcher = asyncio.create_task(self._watch())
        return holder

    def remove(self, holder: str) -> None:
        line = self._lines.pop(holder)
        line.worker.preemptible -= line.slots
        line.left.cancel()

    @asynccontextmanager
    async def until_wanted(self, holder: str) -> AsyncIterator[None]:
        """Run a line in this block. It is stopped with `Deferred` if a live request wants its slot."""
        gave_way = partial(Deferred, "The line gave way to a live request.", GAVE_WAY)
        began_at = time.monotonic()
        async with interrupted_by(self._lines[holder].wanted, gave_way):
            yield
        self._usual_seconds += (time.monotonic() - began_at - self._usual_seconds) / 8

    async def make_room(self, displaced: Set[str]) -> None:
        """Stop the lines that are in a live request's slots.

        It waits only for this process's. Another's have been told by then, and leave before the worker's next step.
        """
        self._gave_way_at = time.monotonic()
        if leaving := self._stop(displaced):
            await asyncio.wait(leaving, timeout=WATCH_SECONDS)

    def trim(self, worker: TrackedWorker, size: int) -> None:
        """Keep a worker that states no limit within `size`, if lines are what takes it past. Nobody waits for them."""
        if worker.preemptible and (over := worker.busy_slots - size) > 0:
            for holder in sorted(
                (holder for holder, line in self._lines.items() if line.worker is worker), reverse=True
            ):
                if over > 0:
                    over -= self._lines[holder].slots
                    self._stop({holder})

    async def _watch(self) -> None:
        hearing = asyncio.create_task(self._counters.hear_of_surplus(self._stop))
        try:
            while self._lines:
                limited = {line.worker for line in self._lines.values() if line.worker.listing.max_concurrency}
                self._stop(await self._counters.surplus([slot_of(worker) for worker in limited]))
                await asyncio.sleep(WATCH_SECONDS)
        finally:
            hearing.cancel()

    def _stop(self, holders: Set[str]) -> list[asyncio.Future[None]]:
        """Stop those of these lines that are this process's. Returns a future for each, done once it has left."""
        ours = [self._lines[holder] for holder in holders & self._lines.keys()]
        if ours:
            self._gave_way_at = time.monotonic()
        for line in ours:
            line.wanted.cancel()
        return [line.left for line in ours]


def slot_of(worker: TrackedWorker, width: int = 1, only: Literal["", "room", "count"] = "") -> Claim:
    return Claim(f"worker:{worker.url}", worker.listing.max_concurrency, None, False, width, only)
