"""Runs batches' lines in a gateway. It keeps a few of each batch waiting for a spare slot, so that none stands idle."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass, field
from functools import partial

from django.utils import timezone

from draftline.batches import lines
from draftline.batches.batches import STORAGE_FULL
from draftline.batches.line_store import LineStore
from draftline.batches.models import Batch
from draftline.batches.sink import LineSink, Runnable
from draftline.core import request_ids
from draftline.core.errors import DraftlineError
from draftline.gateway import pipeline
from draftline.gateway.app import STARTS
from draftline.gateway.body_budget import BodyBudget
from draftline.gateway.database import is_outage
from draftline.gateway.metering.meter import through_an_outage
from draftline.gateway.services import LAST_SETTLING_SECONDS, Services
from draftline.protocol.formats.routes import METERED
from draftline_billing.database import execute

POLL_SECONDS = 1.0  # for batches that begin or stop, and for lines that come due
RENEW_SECONDS = lines.LEASE.total_seconds() / 4
BLOCKED_SECONDS = 2.0  # between tries of a batch that waits, as for credit
MOST_BACKOFF_SECONDS = 30
# The lines that wait for each batch are as many as have started, within these bounds. Each has a hold.
LEAST_AHEAD, MOST_AHEAD = 4, 64
MOST_LINES = 4096
MEMORY_BYTES = 160 << 20
BATCHES_AT_ONCE = 4  # of those that have one key and one model, the oldest

_RUNNABLE = f"""
    SELECT batch.id, public_id, batch.organisation_id, key_id, secret_hash, model, endpoint, tag, longest_line,
        waiting_code
    FROM batches_batch AS batch JOIN accounts_apikey AS api_key ON api_key.id = key_id
    WHERE status = 'in_progress' AND batch.expires_at > %s AND waiting_code <> '{STORAGE_FULL}' ORDER BY batch.id
"""

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class _Run:
    """One batch in this process."""

    batch: Runnable
    sinks: set[LineSink] = field(default_factory=set)
    started: int = 0  # of those
    is_probing: bool = False  # it was refused, so one line at a time tries whether it still is
    setbacks: int = 0  # in a row
    resting_until: float = 0
    leased_at: float = 0

    @property
    def wanted(self) -> int:
        """How many lines to lease now. It waits until half are missing, as a few at once cost no more than one."""
        if time.monotonic() < self.resting_until:
            return 0
        if self.is_probing:
            return 0 if self.sinks else 1
        ahead, waiting = max(LEAST_AHEAD, min(self.started, MOST_AHEAD)), len(self.sinks) - self.started
        return ahead - waiting if waiting <= ahead // 2 else 0


class Runner:
    def __init__(self, services: Services, is_stopping: Callable[[], bool]) -> None:
        self._services, self._is_stopping = services, is_stopping
        self._store: LineStore | None = None
        self._budget = BodyBudget(MEMORY_BYTES)
        self._runs: dict[int, _Run] = {}
        self._tasks: dict[asyncio.Task[None], LineSink] = {}
        self._may_want_more = asyncio.Event()
        self._polled_at = self._renewed_at = 0.0

    @property
    def store(self) -> LineStore:
        """It is started for the first batch, so a site that has none has no connection open for them."""
        self._store = self._store or LineStore()
        return self._store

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
        if self._store:
            await self._store.close()

    async def _step(self) -> None:
        if (now := time.monotonic()) >= self._renewed_at + RENEW_SECONDS and self._tasks:
            ours = {sink.attempt.line_id: sink.request_id for sink in self._tasks.values()}
            await self.store.run(partial(lines.renew, ours))
            self._renewed_at = now
        if now >= self._polled_at + POLL_SECONDS:
            self._polled_at = now
            self._follow([] if self._is_stopping() else await self._services.queries.run(_runnable))
        if self._services.health.takes_writes:
            wanting = sorted((run for run in self._runs.values() if run.wanted), key=lambda run: run.leased_at)
            for run in wanting:
                await self._lease(run)

    def _follow(self, batches: list[Runnable]) -> None:
        earlier, self._runs = self._runs, {}
        for batch in batches:
            run = self._runs[batch.pk] = earlier.pop(batch.pk) if batch.pk in earlier else _Run(batch)
            run.batch, run.is_probing = batch, bool(batch.waiting_code or run.setbacks)
        for run in earlier.values():
            _withdraw_waiting(run)

    async def _lease(self, run: _Run) -> None:
        # Half of the memory is left for parsing and for answers.
        fitting = (self._budget.free - MEMORY_BYTES // 2) // run.batch.longest_line
        if (count := min(run.wanted, fitting, MOST_LINES - len(self._tasks))) < 1:
            return
        attempts = await self.store.run(partial(lines.lease, run.batch.pk, count))
        run.leased_at = time.monotonic()
        if len(attempts) < count:
            run.resting_until = max(run.resting_until, run.leased_at + POLL_SECONDS / 2)
        for attempt in attempts:
            sink = LineSink(run.batch, attempt, self.store, self._budget, partial(self._note_start, run))
            run.sinks.add(sink)
            self._tasks[task := asyncio.create_task(self._serve(run, sink))] = sink
            task.add_done_callback(self._tasks.pop)

    def _note_start(self, run: _Run) -> None:
        run.started += 1
        if run.is_probing and time.monotonic() >= run.resting_until:
            run.is_probing, run.setbacks = False, 0
            if run.batch.waiting_code:
                self._say_why(run, None)
        if run.wanted:
            self._may_want_more.set()

    async def _serve(self, run: _Run, sink: LineSink) -> None:
        request_ids.current.set(sink.request_id)
        with closing(sink):
            await pipeline.serve(self._services, METERED[sink.path], STARTS[sink.path], sink)
        logger.info("A line of %s: %d", sink.path, sink.status, extra={"fields": sink.log_fields})
        if sink.is_blocked or sink.is_unlucky:
            self._set_back(run, sink)
        try:
            with suppress(DraftlineError):  # then its lease runs out, which comes to the same
                await through_an_outage(partial(self.store.end, sink.end()))
        finally:
            run.sinks.remove(sink)
            run.started -= sink.has_started
            if run.wanted:
                self._may_want_more.set()

    def _set_back(self, run: _Run, sink: LineSink) -> None:
        assert sink.error
        if (now := time.monotonic()) >= run.resting_until or not run.setbacks:
            run.setbacks += 1
            backoff_seconds = min(2 ** min(run.setbacks, 10) / 2, MOST_BACKOFF_SECONDS)
            run.is_probing, run.resting_until = True, now + (BLOCKED_SECONDS if sink.is_blocked else backoff_seconds)
        if sink.is_blocked:
            self._say_why(run, sink.error)

    def _say_why(self, run: _Run, error: DraftlineError | None) -> None:
        run.batch = run.batch._replace(waiting_code=error.code if error else "")
        noting = asyncio.create_task(self.store.run(partial(_note_waiting, run.batch.pk, error)))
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


def _withdraw_waiting(run: _Run) -> None:
    for sink in run.sinks:
        if not sink.has_started:
            sink.gone().cancel()


def _runnable() -> list[Runnable]:
    chosen, counts = [], Counter[tuple[int, str]]()
    for batch in map(Runnable._make, execute(_RUNNABLE, timezone.now())):
        counts[batch.key_id, batch.model] += 1
        if counts[batch.key_id, batch.model] <= BATCHES_AT_ONCE:
            chosen.append(batch)
    return chosen


def _note_waiting(batch_id: int, error: DraftlineError | None) -> None:
    why = {"waiting_code": error.code if error else "", "waiting_message": error.message if error else ""}
    Batch.objects.filter(pk=batch_id).exclude(waiting_code=STORAGE_FULL).exclude(**why).update(**why)
