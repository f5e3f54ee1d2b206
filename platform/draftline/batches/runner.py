"""Runs batches' lines in a gateway: it leases them as their windows allow, and puts each through the pipeline."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass, field
from functools import partial

from draftline.batches import lines, runnable
from draftline.batches.line_store import LineStore
from draftline.batches.runnable import Runnable
from draftline.batches.sink import MEMORY_BYTES, LineSink
from draftline.batches.window import Window
from draftline.core import request_ids
from draftline.core.errors import DraftlineError
from draftline.gateway import pipeline
from draftline.gateway.app import STARTS
from draftline.gateway.body_budget import SMALL_BYTES, BodyBudget
from draftline.gateway.database import is_outage
from draftline.gateway.metering.meter import through_an_outage
from draftline.gateway.services import LAST_SETTLING_SECONDS, Services
from draftline.gateway.sink import Admission
from draftline.protocol.formats.routes import METERED

POLL_SECONDS = 1.0  # for batches that begin or stop, and for lines that come due
RENEW_SECONDS = lines.LEASE.total_seconds() / 4
# How long a line that holds the last of its credit waits for a slot. A live request waits twice that for the credit.
SCARCE_SECONDS = 5.0
MOST_LINES = 4096

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class _Run:
    """One batch in this process."""

    batch: Runnable
    window: Window = field(default_factory=Window)
    is_stopped: bool = False  # it stays until its last line has ended
    leased_at: float = 0


class Runner:
    def __init__(self, services: Services, is_stopping: Callable[[], bool]) -> None:
        self._services, self._is_stopping = services, is_stopping
        self._store = LineStore()
        self._budget = BodyBudget(MEMORY_BYTES)
        self._runs: dict[int, _Run] = {}
        self._batches_of = Counter[int]()  # by organisation
        self._tasks: dict[asyncio.Task[None], LineSink] = {}
        self._may_want_more = asyncio.Event()
        self._polled_at = self._renewed_at = 0.0

    async def run(self) -> None:
        while True:
            self._may_want_more.clear()
            try:
                await self._step()
            except Exception as error:
                if not is_outage(error):
                    logger.exception("Batches' lines could not be leased. They will be tried again.")
                await asyncio.sleep(POLL_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(self._polled_at + POLL_SECONDS - time.monotonic()):
                    await self._may_want_more.wait()

    async def close(self) -> None:
        """Put every line back, free of charge, for another gateway."""
        for sink in self._tasks.values():
            sink.gone().cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=LAST_SETTLING_SECONDS)
        await self._store.close()

    def admitted(self, sink: LineSink, admission: Admission) -> None:
        run = self._runs[sink.batch.pk]
        # An organisation's batches, in all processes, leave half of what it can spend to its live requests.
        sharers = max(1, self._batches_of[run.batch.organisation_id]) * self._services.counters.processes
        share_nanos = admission.limit_nanos // (2 * sharers)
        run.window.admitted(sink, admission, share_nanos, run.batch.mean_nanos)
        if admission.held_nanos > share_nanos:
            sink.withdraw_in(SCARCE_SECONDS)
        if run.batch.waiting_code and not run.window.is_resting:
            self._say_why(run, None)
        self._wake_for(run)

    def started(self, sink: LineSink) -> None:
        (run := self._runs[sink.batch.pk]).window.started(sink)
        self._wake_for(run)

    async def _step(self) -> None:
        if (now := time.monotonic()) >= self._renewed_at + RENEW_SECONDS and self._tasks:
            ours = {sink.attempt.line_id: sink.request_id for sink in self._tasks.values()}
            await self._store.run(partial(lines.renew, ours))
            self._renewed_at = now
        if now >= self._polled_at + POLL_SECONDS:
            self._polled_at = now
            self._follow([] if self._is_stopping() else await self._services.queries.run(runnable.load))
        if self._services.health.takes_writes:
            wanting = [run for run in self._runs.values() if self._should_lease(run)]
            for run in sorted(wanting, key=lambda run: run.leased_at):
                await self._lease(run)

    def _follow(self, batches: list[Runnable]) -> None:
        current = {batch.pk: batch for batch in batches}
        self._batches_of = Counter(batch.organisation_id for batch in batches)
        self._runs = {pk: run for pk, run in self._runs.items() if pk in current or len(run.window)}
        for pk, batch in current.items():
            self._runs.setdefault(pk, _Run(batch)).batch = batch
        for pk, run in self._runs.items():
            run.is_stopped = pk not in current
        for sink in self._tasks.values():
            if sink.batch.pk not in current:
                sink.withdraw()

    async def _lease(self, run: _Run) -> None:
        if (count := min(run.window.wanted, self._room_for(run))) < 1:
            return
        attempts = await self._store.run(partial(lines.lease, run.batch.pk, count))
        run.leased_at = time.monotonic()
        if not attempts:
            run.window.pause(POLL_SECONDS / 2)
        for attempt in attempts:
            run.window.leased(sink := LineSink(run.batch, attempt, self._store, self._budget, self))
            self._tasks[task := asyncio.create_task(self._serve(run, sink))] = sink
            task.add_done_callback(self._tasks.pop)

    def _room_for(self, run: _Run) -> int:
        """How many more lines fit. An organisation may hold only as much memory as it leaves free for others."""
        longest, room = run.batch.longest_line, MOST_LINES - len(self._tasks)
        if longest <= SMALL_BYTES:
            return room if len(run.window) else max(1, room)
        left = self._budget.free - self._budget.held_by(run.batch.organisation_id)
        return min(room, left // (4 * longest))  # each is there twice once it is parsed, and must leave as much again

    async def _serve(self, run: _Run, sink: LineSink) -> None:
        request_ids.current.set(sink.request_id)
        try:
            with closing(sink):
                await pipeline.serve(self._services, METERED[sink.path], STARTS[sink.path], sink)
            logger.info("A line of %s: %d", sink.path, sink.status, extra={"fields": sink.log_fields})
            if sink.status == 200:
                run.window.completed()
            elif sink.is_blocked:
                run.window.blocked()
                self._say_why(run, sink.error)
            elif sink.met_an_outage or not sink.status:
                if sink.lacked_memory:
                    run.window.lacked_memory()
                run.window.set_back()
            with suppress(DraftlineError):  # then its lease runs out, which comes to the same
                await through_an_outage(partial(self._store.end, sink.end()))
        finally:
            run.window.ended(sink)
            self._wake_for(run)

    def _should_lease(self, run: _Run) -> bool:
        """In a burst of live requests, only if slots might otherwise stand idle."""
        is_timely = self._services.lull.is_quiet or run.window.is_running_low
        return is_timely and run.window.wanted > 0 and not run.is_stopped

    def _wake_for(self, run: _Run) -> None:
        if self._should_lease(run):
            self._may_want_more.set()

    def _say_why(self, run: _Run, error: DraftlineError | None) -> None:
        run.batch = run.batch._replace(waiting_code=error.code if error else "")
        noting = asyncio.create_task(self._store.run(partial(runnable.note_waiting, run.batch, error)))
        noting.add_done_callback(lambda task: task.cancelled() or task.exception())  # the next try says it again


@asynccontextmanager
async def running(services: Services, *, is_stopping: Callable[[], bool]) -> AsyncIterator[None]:
    runner = Runner(services, is_stopping)
    task = asyncio.create_task(runner.run())
    try:
        yield
    finally:
        task.cancel()
        await runner.close()
