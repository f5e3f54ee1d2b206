"""Batch lines giving way to live requests.

A line that can give way is counted apart from other calls, so a live request takes its slot as if it were free. That
puts the worker over its size, and the newest lines there, in whichever process, are stopped until it is not.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Literal, NamedTuple

from draftline.core.errors import DraftlineError
from draftline.gateway.counters import Claim, Counters
from draftline.gateway.routing.balancer import TrackedWorker

WATCH_SECONDS = 0.5  # for a message that was lost, and for a worker whose slots have shrunk
RECHECK_SECONDS = 0.001
MOST_WAIT_SECONDS = 0.1  # for a line to leave. Its process may have died, and then its slot is free anyway.
GAVE_WAY = "gave_way"


class Deferred(DraftlineError):
    """A batch line's attempt has ended through no fault, and the line can run again."""

    def __init__(self, message: str, code: str) -> None:
        super().__init__(message, status=503, code=code)


class _Line(NamedTuple):
    worker: TrackedWorker
    slots: int
    wanted: asyncio.Future[None]  # done once it must give way


class Preemption:
    """The lines that would give way, of one pool in one process."""

    def __init__(self, counters: Counters) -> None:
        self._counters = counters
        self._lines: dict[str, _Line] = {}  # by holder, the oldest first
        self._watcher: asyncio.Task[None] | None = None

    def add(self, holder: str, worker: TrackedWorker, slots: int) -> str:
        """Returns the name to hold its slots under, by which lines sort from the oldest to the newest."""
        holder = f"{time.time_ns():020}:{holder}"
        self._lines[holder] = _Line(worker, slots, asyncio.Future())
        worker.preemptible += slots
        if self._counters.redis.is_configured and (self._watcher is None or self._watcher.done()):
            self._watcher = asyncio.create_task(self._watch())
        return holder

    def remove(self, holder: str) -> None:
        line = self._lines.pop(holder)
        line.worker.preemptible -= line.slots

    @asynccontextmanager
    async def until_wanted(self, holder: str) -> AsyncIterator[None]:
        """Run a line in this block. It is stopped with `Deferred` if a live request wants its slot."""
        wanted, is_running = self._lines[holder].wanted, True
        try:
            async with asyncio.timeout(None) as deadline:
                wanted.add_done_callback(lambda _: deadline.reschedule(0) if is_running else None)
                yield
        except TimeoutError:
            if deadline.expired():
                raise Deferred("The line gave way to a live request.", GAVE_WAY) from None
            raise
        finally:
            is_running = False

    async def make_room(self, worker: TrackedWorker) -> None:
        """Wait until the lines that are in a live request's slots have left."""
        deadline = time.monotonic() + MOST_WAIT_SECONDS
        while await self._stop_surplus([worker]) and time.monotonic() < deadline:  # noqa: ASYNC110 - in any process
            await asyncio.sleep(RECHECK_SECONDS)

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
                await self._stop_surplus({line.worker for line in self._lines.values()})
                await asyncio.sleep(WATCH_SECONDS)
        finally:
            hearing.cancel()

    async def _stop_surplus(self, workers: Iterable[TrackedWorker]) -> bool:
        """Have the lines that must leave these workers stopped. Returns whether there are any."""
        surplus = await self._counters.surplus([slot_of(each) for each in workers if each.listing.max_concurrency])
        self._stop(surplus)
        return bool(surplus)

    def _stop(self, holders: set[str]) -> None:
        for holder in holders & self._lines.keys():
            self._lines[holder].wanted.cancel()


def slot_of(worker: TrackedWorker, width: int = 1, only: Literal["", "room", "look"] = "") -> Claim:
    return Claim(f"worker:{worker.url}", worker.listing.max_concurrency, None, False, width, only)
