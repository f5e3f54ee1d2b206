"""Batch lines giving way to live requests.

A line that can give way is counted apart from other calls, so a live request takes its slot as if it were free. That
puts the worker over its size, and the newest lines there, in whichever process, are stopped until it is not.
"""

import asyncio
import time
from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Literal, NamedTuple

from draftline.core.errors import DraftlineError
from draftline.gateway.counters import Claim, Counters
from draftline.gateway.interruption import interrupted_by
from draftline.gateway.routing.balancer import TrackedWorker

WATCH_SECONDS = 0.5  # for a message that was lost, and for a worker whose slots have shrunk
GAVE_WAY = "gave_way"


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
        self._lines: dict[str, _Line] = {}  # by holder, the oldest first
        self._watcher: asyncio.Task[None] | None = None

    def add(self, holder: str, worker: TrackedWorker, slots: int) -> str:
        """Returns the name to hold its slots under, by which lines sort from the oldest to the newest."""
        holder = f"{time.time_ns():020}:{holder}"
        self._lines[holder] = _Line(worker, slots, asyncio.Future(), asyncio.Future())
        worker.preemptible += slots
        if self._counters.redis.is_configured and (self._watcher is None or self._watcher.done()):
            self._watcher = asyncio.create_task(self._watch())
        return holder

    def remove(self, holder: str) -> None:
        line = self._lines.pop(holder)
        line.worker.preemptible -= line.slots
        line.left.cancel()

    def until_wanted(self, holder: str) -> AbstractAsyncContextManager[None]:
        """Run a line in this block. It is stopped with `Deferred` if a live request wants its slot."""
        gave_way = partial(Deferred, "The line gave way to a live request.", GAVE_WAY)
        return interrupted_by(self._lines[holder].wanted, gave_way)

    async def make_room(self, worker: TrackedWorker) -> None:
        """Stop the lines that are in a live request's slots.

        It waits only for this process's. Another's have been told by then, and leave before the worker's next step.
        """
        if leaving := self._stop(await self._surplus([worker])):
            await asyncio.wait(leaving, timeout=WATCH_SECONDS)

    def trim(self, worker: TrackedWorker, size: int) -> None:
        """Keep a worker that states no limit within `size`, if lines are what takes it past. Nobody waits for them."""
        over = worker.busy_slots - size
        for line in reversed(self._lines.values()) if worker.preemptible else ():
            if over > 0 and line.worker is worker:
                over -= line.slots
                line.wanted.cancel()

    async def _watch(self) -> None:
        hearing = asyncio.create_task(self._counters.hear_of_surplus(self._stop))
        try:
            while self._lines:
                self._stop(await self._surplus({line.worker for line in self._lines.values()}))
                await asyncio.sleep(WATCH_SECONDS)
        finally:
            hearing.cancel()

    async def _surplus(self, workers: Iterable[TrackedWorker]) -> set[str]:
        return await self._counters.surplus([slot_of(each) for each in workers if each.listing.max_concurrency])

    def _stop(self, holders: set[str]) -> list[asyncio.Future[None]]:
        """Stop those of these lines that are this process's. Returns a future for each, done once it has left."""
        ours = [self._lines[holder] for holder in holders & self._lines.keys()]
        for line in ours:
            line.wanted.cancel()
        return [line.left for line in ours]


def slot_of(worker: TrackedWorker, width: int = 1, only: Literal["", "room", "count"] = "") -> Claim:
    return Claim(f"worker:{worker.url}", worker.listing.max_concurrency, None, False, width, only)
