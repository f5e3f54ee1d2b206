"""Ejects workers that fail, gives up on those that hang, and probes both back. Each process judges for itself."""

import asyncio
import logging
import time

from draftline.core import metrics
from draftline.gateway.catalogue import Route
from draftline.gateway.routing.balancer import Worker
from draftline.gateway.routing.lane import Lane
from draftline.gateway.workers import Workers

FAILURES_TO_TEST = 3
QUIET_SECONDS = 5.0  # a worker that has said nothing for this long is asked whether it is alive
PROBE_BACK_SECONDS = 1.0
MOST_PROBE_BACK_SECONDS = 30.0
MISSED_PROBES_TO_GIVE_UP = 3  # on its running requests
PROBES_AT_ONCE = 64

logger = logging.getLogger(__name__)


class Health:
    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._probes: dict[Worker, asyncio.Task[None]] = {}
        self._room = asyncio.Semaphore(PROBES_AT_ONCE)

    def close(self) -> None:
        for probe in self._probes.values():
            probe.cancel()

    def succeeded(self, lane: Lane, worker: Worker, began_at: float) -> None:
        worker.heard_at = time.monotonic()
        if began_at >= worker.ejected_at:  # an older stream says nothing of how it takes new ones
            worker.failures = worker.failed_tests = 0
            self._restore(lane, worker)

    def failed(self, lane: Lane, worker: Worker, route: Route, *, was_reached: bool) -> None:
        """Bad answers may be the requests' own doing, so they bring only a probe."""
        if was_reached:
            worker.failures, worker.failed_route = worker.failures + 1, route
            self._probe(lane, worker)
        else:
            self._eject(lane, worker, "cannot be reached")

    def turned_away(self, lane: Lane, worker: Worker) -> None:
        """It must rest, since a worker that refuses everything always looks the least loaded."""
        self._eject(lane, worker, "says that it is overloaded")

    def probe_what_is_due(self, lane: Lane) -> None:
        now = time.monotonic()
        for worker in {*lane.listed, *(worker for worker in lane.workers.values() if worker.outstanding)}:
            # An idle worker that has joined is vouched for by its heartbeats.
            is_watched = worker.outstanding or not worker.listing.has_joined
            is_suspect = worker.is_ejected or worker.failures >= FAILURES_TO_TEST
            is_due = is_suspect or (is_watched and worker.heard_at + QUIET_SECONDS <= now)
            if is_due and worker.probe_at <= now:
                self._probe(lane, worker)

    def _probe(self, lane: Lane, worker: Worker) -> None:
        if worker not in self._probes:
            self._probes[worker] = asyncio.create_task(self._examine(lane, worker))
            self._probes[worker].add_done_callback(lambda _: self._probes.pop(worker))

    async def _examine(self, lane: Lane, worker: Worker) -> None:
        was_due_back = worker.is_ejected and worker.probe_at <= time.monotonic()
        async with self._room:
            asked_at = time.monotonic()
            is_alive = await self._workers.is_alive(worker.url)
        if is_alive:
            worker.heard_at, worker.missed_probes = time.monotonic(), 0
            if was_due_back or worker.failures >= FAILURES_TO_TEST:
                await self._test(lane, worker)
        elif is_alive is False or worker.heard_at < asked_at:  # one that is slow to answer, but streams, is only busy
            self._eject(lane, worker, "fails its health check")
            worker.missed_probes = worker.missed_probes + 1 if worker.heard_at < asked_at - QUIET_SECONDS else 0
            if worker.missed_probes >= MISSED_PROBES_TO_GIVE_UP:
                for deadline in worker.deadlines:
                    if not deadline.expired():
                        deadline.reschedule(0)

    async def _test(self, lane: Lane, worker: Worker) -> None:
        """One that keeps failing must give a good answer."""
        route, began_at = worker.failed_route, time.monotonic()
        if worker.failures < FAILURES_TO_TEST or route is None or await self._workers.can_complete(route):
            self.succeeded(lane, worker, began_at)
        else:
            self._eject(lane, worker, "keeps failing")
            worker.failed_tests += 1
            wait = PROBE_BACK_SECONDS * 2 ** min(worker.failed_tests - 1, 10)
            worker.probe_at = time.monotonic() + min(wait, MOST_PROBE_BACK_SECONDS)

    def _eject(self, lane: Lane, worker: Worker, cause: str) -> None:
        if not worker.is_ejected:
            logger.warning("The worker %s is ejected: it %s.", worker.url, cause)
            metrics.EJECTIONS.labels(lane.pool.name).inc()
            worker.is_ejected, worker.ejected_at = True, time.monotonic()
            worker.probe_at = worker.ejected_at + PROBE_BACK_SECONDS
            lane.rotate()

    def _restore(self, lane: Lane, worker: Worker) -> None:
        if worker.is_ejected:
            logger.info("The worker %s is back.", worker.url)
            worker.is_ejected = False
            lane.rotate()
