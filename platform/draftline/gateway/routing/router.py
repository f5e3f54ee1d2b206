"""From a request to a worker: its conversation's, or the least loaded, or the first to come free."""

import asyncio
import random
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from draftline.core import metrics
from draftline.core.errors import DraftlineError, unavailable
from draftline.gateway.books import Books
from draftline.gateway.callers import Caller
from draftline.gateway.catalogue import Catalogue, Fleet, Offer, Route
from draftline.gateway.counters import Counters
from draftline.gateway.routing import choosing
from draftline.gateway.routing.affinity import Affinity, Conversation
from draftline.gateway.routing.balancer import Worker
from draftline.gateway.routing.demand import Demand
from draftline.gateway.routing.health import Health
from draftline.gateway.routing.lane import Lane, Lease, Ticket
from draftline.gateway.worker_errors import WorkerFailed
from draftline.gateway.workers import WorkerBusy, Workers

MAX_WAIT_SECONDS = 50  # under the 60 s after which common proxies give up on a silent response
REPLAN_SECONDS = 0.5  # pools and workers come and go while a request waits
IDLE_SECONDS = 60  # after this long with no request, a process stops watching workers

Answer = TypeVar("Answer")


class NoOtherWorker(Exception):
    pass


class Router:
    def __init__(self, books: Books, catalogue: Catalogue, counters: Counters, workers: Workers) -> None:
        self._catalogue, self._counters = catalogue, counters
        self._affinity = Affinity(counters.redis)
        self._health = Health(workers)
        self._demand = Demand(books, counters.process_id)
        self._fleet: Fleet | None = None
        self._lanes: dict[int, Lane] = {}
        self._talking: Counter[str] = Counter()  # each conversation's requests that are open here
        self._busy_at = -float("inf")

    async def close(self) -> None:
        self._health.close()
        with suppress(DraftlineError):
            await self._demand.report([])

    @asynccontextmanager
    async def worker_for(
        self,
        caller: Caller,
        offer: Offer,
        conversation: Conversation | None,
        avoided: str = "",
        waited_seconds: float = 0,
        choices: int = 1,
    ) -> AsyncIterator[tuple[Route, Worker]]:
        """Holds a slot for each choice. Raises NoOtherWorker if the worker to be `avoided` is the only one."""
        lanes = await self._lanes_for(caller, offer)
        if sum(len(lane.workers) for lane in lanes) < 2:
            conversation = None
        ticket = Ticket(caller, choices, avoided=avoided)
        demand = 1 if choices == 1 else min(choices, max((lane.most_slots for lane in lanes), default=1))
        if conversation and conversation.may_be_cached and not avoided:
            ticket.preferred = await self._affinity.worker_of(conversation)
            ticket.is_patient = not self._talking[conversation.digest]  # or it is many that share one name
        digest, loaded = conversation.digest if conversation else "", set[Lane]()
        self._talking[digest] += 1
        try:
            lease = await self._lease(ticket, offer, lanes, loaded, demand, MAX_WAIT_SECONDS - waited_seconds)
            try:
                if conversation:
                    self._affinity.remember(conversation, lease.worker.url)
                if ticket.preferred:
                    placed = "same" if lease.worker.url == ticket.preferred else "moved"
                    metrics.FOLLOW_UP_TURNS.labels(lease.lane.pool.name, placed).inc()
                route = offer.route(lease.lane.pool, lease.worker.listing)
                async with self._watched(lease, route):
                    yield route, lease.worker
            finally:
                lease.lane.release(lease)
        finally:
            self._demand.move(loaded, set(), demand)
            self._talking[digest] -= 1
            if not self._talking[digest]:
                del self._talking[digest]

    async def ask(self, caller: Caller, offer: Offer, question: Callable[[Route], Awaitable[Answer]]) -> Answer | None:
        """For a question too quick to need a slot. A second worker is tried if one fails. None if none is up yet."""
        lanes, ticket, failure = await self._lanes_for(caller, offer), Ticket(caller), None
        for _ in range(2):
            chosen = choosing.plan(lanes, ticket, random.random()).lanes
            if not chosen:
                break
            lane, balancer = chosen[0], chosen[0].balancer
            others = (worker for url, worker in balancer.in_rotation.items() if url != ticket.avoided)
            if (worker := next(balancer.by_load(but=ticket.avoided), None) or next(others, None)) is None:
                return None
            route = offer.route(lane.pool, worker.listing)
            try:
                return await question(route)
            except WorkerFailed as error:
                self._health.failed(lane, worker, route, was_reached=error.reached)
                ticket.avoided, failure = worker.url, error
        if any(lane.expects_a_worker and not lane.balancer.is_healthy for lane in lanes):
            return None  # the request must go on to the queue, where it calls for a worker
        raise failure or _no_worker(offer)

    async def watch_workers(self) -> None:
        if self._is_busy():
            self._follow(await self._catalogue.fleet())
            for lane in self._lanes.values():
                self._health.probe_what_is_due(lane)

    async def report_load(self) -> None:
        await self._demand.report(self._lanes.values() if self._is_busy() else [])

    async def _lease(
        self, ticket: Ticket, offer: Offer, lanes: Sequence[Lane], loaded: set[Lane], demand: int, seconds: float
    ) -> Lease:
        """`loaded` is kept as the pools that count this request's `demand`, which is in slots."""

        def load(*now: Lane | None) -> None:
            self._demand.move(loaded, after := set(filter(None, now)), demand)
            loaded.clear()
            loaded.update(after)

        draw, deadline, queued = random.random(), time.monotonic() + seconds, set[Lane]()
        lease = None
        try:
            while lease is None:
                chosen, meant_for, reserve = choosing.plan(lanes, ticket, draw)
                if not chosen:
                    raise NoOtherWorker if ticket.avoided else _no_worker(offer)
                load(meant_for, chosen[0])
                for lane in () if queued else chosen:
                    lease = lease or await lane.take_now(ticket)
                if lease is None:
                    _requeue(ticket, queued, chosen)
                    load(meant_for, chosen[0], reserve)
                    await asyncio.wait([ticket.answer], timeout=min(REPLAN_SECONDS, deadline - time.monotonic()))
                    if not ticket.answer.done() and time.monotonic() < deadline:
                        lanes = await self._lanes_for(ticket.caller, offer)
                    elif not (ticket.answer.done() and (lease := ticket.answer.result())):
                        raise _overloaded(offer, chosen[0])
                if lease and lease.slots > 1:
                    _requeue(ticket, queued, ())
                    # If its worker goes meanwhile, the ticket starts again.
                    booked, lease, ticket.answer = lease, None, asyncio.Future()
                    lease = await booked.lane.wait_for_room(booked, deadline)
                    if lease is None and time.monotonic() > deadline:
                        raise _overloaded(offer, booked.lane)
            load(meant_for, lease.lane)
            return lease
        finally:
            _requeue(ticket, queued, ())
            if lease is None and not ticket.answer.cancel() and (unused := ticket.answer.result()):
                unused.lane.release(unused)

    @asynccontextmanager
    async def _watched(self, lease: Lease, route: Route) -> AsyncIterator[None]:
        lane, worker, began_at = lease.lane, lease.worker, time.monotonic()
        if worker.outstanding == lease.slots:  # an idle worker's silence meant nothing
            worker.heard_at = began_at
        try:
            try:
                async with asyncio.timeout(None) as deadline:
                    worker.deadlines.add(deadline)
                    try:
                        yield
                    finally:
                        worker.deadlines.discard(deadline)
            except TimeoutError:
                raise WorkerFailed(route, "hangs", is_gone=True) from None
        except WorkerFailed as failure:
            self._health.failed(lane, worker, route, was_reached=failure.reached)
            raise
        except WorkerBusy:
            self._health.turned_away(lane, worker)
            raise
        self._health.succeeded(lane, worker, began_at)

    async def _lanes_for(self, caller: Caller, offer: Offer) -> list[Lane]:
        self._busy_at = time.monotonic()
        self._follow(fleet := await self._catalogue.fleet())
        return [self._lanes[pool.pk] for pool in fleet.offer(offer.name, caller.standing, offer.is_plain).pools]

    def _follow(self, fleet: Fleet) -> None:
        if fleet is not self._fleet:
            self._fleet = fleet
            self._lanes = {
                pk: self._lanes.get(pk) or Lane(pool, self._counters) for pk, (pool, _) in fleet.pools.items()
            }
            for pk, (pool, listings) in fleet.pools.items():
                self._lanes[pk].update(pool, listings, is_restarting=pk in fleet.restarting)

    def _is_busy(self) -> bool:
        """Whether this gateway is in use or has ejected a worker, which would read as ready if it stopped watching."""
        is_in_use = bool(self._talking) or time.monotonic() < self._busy_at + IDLE_SECONDS
        return is_in_use or any(worker.is_ejected for lane in self._lanes.values() for worker in lane.listed)


def _requeue(ticket: Ticket, queued: set[Lane], wanted: Sequence[Lane]) -> None:
    for lane in queued.difference(wanted):
        lane.queue.discard(ticket)
        queued.remove(lane)
    for lane in wanted:
        if lane not in queued:
            queued.add(lane)
            if (pushed_out := lane.join(ticket)) and not pushed_out.answer.done():
                pushed_out.answer.set_result(None)


def _no_worker(offer: Offer) -> DraftlineError:
    return unavailable(f"No worker is serving {offer.name} right now.", retry_after_seconds=10)


def _overloaded(offer: Offer, lane: Lane) -> DraftlineError:
    metrics.OVERLOADED.labels(lane.pool.name).inc()
    if lane.balancer.in_rotation:
        return unavailable(f"Every worker for {offer.name} is busy.")
    return unavailable(f"A worker for {offer.name} is starting, which can take minutes.", retry_after_seconds=10)
