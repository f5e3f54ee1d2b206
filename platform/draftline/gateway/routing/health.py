"""Ejects workers that fail, gives up on those that hang, and probes both back. Each process judges for itself."""

import asyncio
import logging
import time

from draftline.core import metrics
from draftline.gateway.routing.balancer import TrackedWorker
from draftline.gateway.routing.pool_queue import PoolQueue
from draftline.protocol.worker.client import WorkerClient
from draftline.protocol.worker.upstream import Upstream

FAILURES_TO_TEST = 3
QUIET_SECONDS = 5.0  # a worker that has said nothing for this long is asked whether it is alive
PROBE_BACK_SECONDS = 1.0
MOST_PROBE_BACK_SECONDS = 30.0
MISSED_PROBES_TO_GIVE_UP = 3  # on its running requests
PROBES_AT_ONCE = 64

logger = logging.getLogger(__name__)


class Health:
    def __init__(self, workers: WorkerClient) -> None:
        self._workers = workers
        self._probes: dict[TrackedWorker, asyncio.Task[None]] = {}
        self._room = asyncio.Semaphore(PROBES_AT_ONCE)

    def close(self) -> None:
        for probe in self._probes.values():
            probe.cancel()

    def succeeded(self, queue: PoolQueue, worker: TrackedWorker, began_at: float) -> None:
        worker.heard_at = time.monotonic()
        if began_at >= worker.ejected_at:  # an older stream says nothing of how it takes new ones
            worker.failures = worker.failed_tests = 0
            self._restore(queue, worker)

    def failed(self, queue: PoolQueue, worker: TrackedWorker, upstream: Upstream, *, was_reached: bool) -> None:
        """Eject a worker that cannot be reached. A bad answer may be the request's doing, so it brings only a probe."""
        if was_reached:
            worker.failures, worker.failed_upstream = worker.failures + 1, upstream
            self._probe(queue, worker)
        else:
            self._eject(queue, worker, "cannot be reached")

    def turned_away(self, queue: PoolQueue, worker: TrackedWorker) -> None:
        """Eject an overloaded worker for a moment: one that refuses everything always looks the least loaded."""
        self._eject(queue, worker, "says that it is overloaded")

    def probe_what_is_due(self, queue: PoolQueue) -> None:
        now = time.monotonic()
        for worker in {*queue.listed, *(worker for worker in queue.workers.values() if worker.busy_slots)}:
            # An idle worker that has joined is vouched for by its heartbeats.
            is_watched = worker.busy_slots or not worker.listing.has_joined
            is_suspect = worker.is_ejected or worker.failures >= FAILURES_TO_TEST
            is_due = is_suspect or (is_watched and worker.heard_at + QUIET_SECONDS <= now)
            if is_due and worker.probe_at <= now:
                self._probe(queue, worker)

    def _probe(self, queue: PoolQueue, worker: TrackedWorker) -> None:
        if worker not in self._probes:
            self._probes[worker] = asyncio.create_task(self._examine(queue, worker))
            self._probes[worker].add_done_callback(lambda _: self._probes.pop(worker))

    async def _examine(self, queue: PoolQueue, worker: TrackedWorker) -> None:
        was_due_back = worker.is_ejected and worker.probe_at <= time.monotonic()
        async with self._room:
            asked_at = time.monotonic()
            is_alive = await self._workers.is_alive(worker.url)
        if is_alive:
            worker.heard_at, worker.missed_probes = time.monotonic(), 0
            if was_due_back or worker.failures >= FAILURES_TO_TEST:
                await self._test(queue, worker)
        elif is_alive is False or worker.heard_at < asked_at:  # one that is slow to answer, but streams, is only busy
            self._eject(queue, worker, "fails its health check")
            worker.missed_probes = worker.missed_probes + 1 if worker.heard_at < asked_at - QUIET_SECONDS else 0
            if worker.missed_probes >= MISSED_PROBES_TO_GIVE_UP:
                for deadline in worker.deadlines:
                    if not deadline.expired():
                        deadline.reschedule(0)

    async def _test(self, queue: PoolQueue, worker: TrackedWorker) -> None:
        """Restore a worker that is alive. One that keeps failing must first generate a token."""
        upstream, began_at = worker.failed_upstream, time.monotonic()
        if worker.failures < FAILURES_TO_TEST or upstream is None or await self._workers.can_complete(upstream):
            self.succeeded(queue, worker, began_at)
        else:
            self._eject(queue, worker, "keeps failing")
            worker.failed_tests += 1
            wait = PROBE_BACK_SECONDS * 2 ** min(worker.failed_tests - 1, 10)
            worker.probe_at = time.monotonic() + min(wait, MOST_PROBE_BACK_SECONDS)

    def _eject(self, queue: PoolQueue, worker: TrackedWorker, cause: str) -> None:
        if not worker.is_ejected:
            logger.warning("The worker %s is ejected: it %s.", worker.url, cause)
            metrics.EJECTIONS.labels(queue.pool.name).inc()
            worker.is_ejected, worker.ejected_at = True, time.monotonic()
            worker.probe_at = worker.ejected_at + PROBE_BACK_SECONDS
            queue.rotate()

    def _restore(self, queue: PoolQueue, worker: TrackedWorker) -> None:
        if worker.is_ejected:
            logger.info("The worker %s is back.", worker.url)
            worker.is_ejected = False
            queue.rotate()
