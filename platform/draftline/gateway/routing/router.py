"""Picks a request's worker: its conversation's, or the least loaded, or the first to come free."""

import asyncio
import random
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from typing import TypeVar

from draftline.catalogue.snapshot import FleetSnapshot, Offer
from draftline.core import metrics
from draftline.core.errors import DraftlineError, unavailable
from draftline.gateway.callers import Caller
from draftline.gateway.counters import Counters
from draftline.gateway.database import Queries
from draftline.gateway.lookups import Lookups
from draftline.gateway.routing.affinity import Affinity, Conversation
from draftline.gateway.routing.balancer import TrackedWorker
from draftline.gateway.routing.health import Health
from draftline.gateway.routing.load_report import LoadReporter
from draftline.gateway.routing.pool_choice import choose_pools
from draftline.gateway.routing.pool_queue import Lease, PoolQueue, Priority, Ticket
from draftline.gateway.routing.preemption import GAVE_WAY, Deferred
from draftline.gateway.routing.spare_queue import FLEX_WAIT_SECONDS, SpareQueue
from draftline.protocol.worker.client import WorkerClient
from draftline.protocol.worker.errors import WorkerBusy, WorkerFailed, WorkerSilent
from draftline.protocol.worker.upstream import Upstream

MAX_WAIT_SECONDS = 50  # under the 60 s after which common proxies give up on a silent response
BATCH_WAIT_SECONDS = 600  # after this a line starts again, at that moment's price
REPLAN_SECONDS = 0.5  # pools and workers come and go while a request waits
IDLE_SECONDS = 60  # after this long with no request, a process stops watching workers

Answer = TypeVar("Answer")


class NoOtherWorker(Exception):
    """There is no other worker to retry on."""


class Router:
    def __init__(self, queries: Queries, lookups: Lookups, counters: Counters, workers: WorkerClient) -> None:
        self._lookups, self._counters = lookups, counters
        self._affinity = Affinity(counters.redis)
        self._health = Health(workers)
        self._reporter = LoadReporter(queries, counters.process_id)
        self._fleet: FleetSnapshot | None = None
        self._queues: dict[int, PoolQueue] = {}
        self._spare: dict[PoolQueue, SpareQueue] = {}
        self._open_turns: Counter[str] = Counter()  # each conversation's requests that are open here
        self._busy_at = -float("inf")

    async def close(self) -> None:
        self._health.close()
        with suppress(DraftlineError):
            await self._reporter.report([])

    @asynccontextmanager
    async def worker_for(
        self, ticket: Ticket, offer: Offer, conversation: Conversation | None, waited_seconds: float = 0
    ) -> AsyncIterator[tuple[Upstream, TrackedWorker]]:
        """Holds a slot for each choice. Raises NoOtherWorker if the worker to be `avoided` is the only one."""
        queues = await self._queues_for(ticket.caller, offer)
        if sum(len(queue.workers) for queue in queues) < 2:
            conversation = None
        if ticket.choices > 1:
            ticket.demand = min(ticket.choices, max((queue.most_slots for queue in queues), default=1))
        if conversation and conversation.may_be_cached and not ticket.avoided:
            ticket.preferred = await self._affinity.worker_of(conversation)
            ticket.is_patient = not self._open_turns[conversation.digest]  # or it is many that share one name
        digest = conversation.digest if conversation else ""
        self._open_turns[digest] += 1
        try:
            if ticket.priority is Priority.LIVE:
                seconds = 0 if ticket.caller.never_queues else MAX_WAIT_SECONDS - waited_seconds
                lease = await self._lease(ticket, offer, queues, seconds)
            else:
                lease = await self._spare_lease(ticket, offer, queues)
            try:
                if lease.displaced:
                    await lease.queue.preemption.make_room(lease.displaced)
                if conversation:
                    self._affinity.remember(conversation, lease.worker.url)
                if ticket.preferred:
                    placed = "same" if lease.worker.url == ticket.preferred else "moved"
                    metrics.FOLLOW_UP_TURNS.labels(lease.queue.pool.name, placed).inc()
                upstream = offer.upstream(lease.queue.pool, lease.worker.listing)
                gives_way = ticket.priority is Priority.BATCH
                async with (
                    lease.queue.preemption.until_wanted(lease.holder) if gives_way else nullcontext(),
                    self._watched(lease, upstream),
                ):
                    yield upstream, lease.worker
            finally:
                lease.queue.release(lease)
        finally:
            self._reporter.count(ticket)
            self._open_turns[digest] -= 1
            if not self._open_turns[digest]:
                del self._open_turns[digest]

    async def ask(
        self, caller: Caller, offer: Offer, question: Callable[[Upstream], Awaitable[Answer]]
    ) -> Answer | None:
        """Ask a worker something too quick to need a slot, and a second if it fails. None if no worker is up yet."""
        queues, ticket, failure = await self._queues_for(caller, offer), Ticket(caller), None
        for _ in range(2):
            chosen = choose_pools(queues, ticket, random.random()).queues
            if not chosen:
                break
            queue, balancer = chosen[0], chosen[0].balancer
            others = (worker for url, worker in balancer.in_rotation.items() if url != ticket.avoided)
            if (worker := next(balancer.by_load(but=ticket.avoided), None) or next(others, None)) is None:
                return None
            upstream = offer.upstream(queue.pool, worker.listing)
            try:
                return await question(upstream)
            except WorkerFailed as error:
                self._health.failed(queue, worker, upstream, was_reached=error.reached)
                ticket.avoided, failure = worker.url, error
        if any(queue.expects_a_worker and not queue.balancer.is_healthy for queue in queues):
            return None  # the request must go on to the queue, where it calls for a worker
        raise failure or _no_worker(offer)

    async def watch_workers(self) -> None:
        if self._is_busy():
            self._follow(await self._lookups.fleet())
            for queue in self._queues.values():
                self._health.probe_what_is_due(queue)

    async def report_load(self) -> None:
        await self._reporter.report(self._queues.values() if self._is_busy() else [])

    async def _lease(self, ticket: Ticket, offer: Offer, queues: Sequence[PoolQueue], seconds: float) -> Lease:
        """Get slots, queueing for up to `seconds`."""
        draw, deadline = random.random(), time.monotonic() + seconds
        lease = None
        try:
            while lease is None:
                chosen, meant_for, reserve = choose_pools(queues, ticket, draw)
                if not chosen:
                    raise NoOtherWorker if ticket.avoided else _no_worker(offer)
                self._reporter.count(ticket, meant_for, chosen[0])
                for queue in () if ticket.queued_in else chosen:
                    lease = lease or await queue.take_now(ticket)
                if lease is None and ticket.caller.never_queues:
                    raise _overloaded(ticket, offer, chosen[0])
                if lease is None:
                    _requeue(ticket, chosen)
                    self._reporter.count(ticket, meant_for, chosen[0], reserve)
                    await asyncio.wait([ticket.answer], timeout=min(REPLAN_SECONDS, deadline - time.monotonic()))
                    if not ticket.answer.done() and time.monotonic() < deadline:
                        queues = await self._queues_for(ticket.caller, offer)
                    elif not (ticket.answer.done() and (lease := ticket.answer.result())):
                        raise _overloaded(ticket, offer, chosen[0])
                if lease and lease.slots > 1:
                    _requeue(ticket, ())
                    # If its worker goes meanwhile, the ticket starts again.
                    booked, lease, ticket.answer = lease, None, asyncio.Future()
                    lease = await booked.queue.wait_for_room(booked, deadline)
                    if lease is None and time.monotonic() > deadline:
                        raise _overloaded(ticket, offer, booked.queue)
            self._reporter.count(ticket, meant_for, lease.queue)
            return lease
        finally:
            _requeue(ticket, ())
            if lease is None:
                _withdraw(ticket)

    async def _spare_lease(self, ticket: Ticket, offer: Offer, queues: Sequence[PoolQueue]) -> Lease:
        """Get slots that no live request wants. Waiting for them is no demand for more workers."""
        is_flex = ticket.priority is Priority.FLEX
        draw, deadline = random.random(), time.monotonic() + (FLEX_WAIT_SECONDS if is_flex else BATCH_WAIT_SECONDS)
        lease, joined = None, set[SpareQueue]()
        try:
            while True:
                chosen = set(filter(None, map(self._spare.get, choose_pools(queues, ticket, draw).queues)))
                if not chosen and (is_flex or ticket.avoided):
                    raise NoOtherWorker if ticket.avoided else _no_worker(offer)
                for spare in joined - chosen:
                    spare.waiting.discard(ticket)
                for spare in chosen - joined:
                    spare.join(ticket)
                joined = chosen
                await asyncio.wait([ticket.answer], timeout=min(REPLAN_SECONDS, deadline - time.monotonic()))
                if ticket.answer.done() and (lease := ticket.answer.result()):
                    return lease
                if time.monotonic() >= deadline:
                    raise _no_spare_slot(offer, is_flex)
                queues = await self._queues_for(ticket.caller, offer)
        finally:
            for spare in joined:
                spare.waiting.discard(ticket)
            if lease is None:
                _withdraw(ticket)

    @asynccontextmanager
    async def _watched(self, lease: Lease, upstream: Upstream) -> AsyncIterator[None]:
        queue, worker, began_at = lease.queue, lease.worker, time.monotonic()
        if worker.busy_slots == lease.slots:  # an idle worker's silence meant nothing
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
                raise WorkerFailed(upstream, "hangs", is_gone=True) from None
        except WorkerFailed as failure:
            # A line asks to be served late, so silence is a giving way, which in the end gets it live terms.
            gave_way = isinstance(failure, WorkerSilent) and lease.priority is Priority.BATCH
            if not (gave_way and worker.has_background):
                self._health.failed(queue, worker, upstream, was_reached=failure.reached)
            if gave_way:
                raise Deferred("The line's worker had no time for it.", GAVE_WAY) from None
            raise
        except WorkerBusy:
            self._health.turned_away(queue, worker)
            raise
        self._health.succeeded(queue, worker, began_at)

    async def _queues_for(self, caller: Caller, offer: Offer) -> list[PoolQueue]:
        self._busy_at = time.monotonic()
        self._follow(fleet := await self._lookups.fleet())
        if not (offer.pools and all(fleet.pools.get(pool.pk, (None,))[0] is pool for pool in offer.pools)):
            offer = fleet.offer(offer.name, caller.scope, offer.is_plain)  # it was made from an earlier snapshot
        return [self._queues[pool.pk] for pool in offer.pools]

    def _follow(self, fleet: FleetSnapshot) -> None:
        if fleet is not self._fleet:
            self._fleet = fleet
            self._queues = {
                pk: self._queues.get(pk) or PoolQueue(pool, self._counters) for pk, (pool, _) in fleet.pools.items()
            }
            self._spare = {
                queue: self._spare.get(queue) or SpareQueue(queue, self._counters) for queue in self._queues.values()
            }
            for pk, (pool, listings) in fleet.pools.items():
                self._queues[pk].update(pool, listings, is_restarting=pk in fleet.restarting)

    def _is_busy(self) -> bool:
        """Whether this gateway is in use or has ejected a worker, which would read as ready if it stopped watching."""
        is_in_use = bool(self._open_turns) or time.monotonic() < self._busy_at + IDLE_SECONDS
        return is_in_use or any(worker.is_ejected for queue in self._queues.values() for worker in queue.listed)


def _requeue(ticket: Ticket, wanted: Sequence[PoolQueue]) -> None:
    """Have a ticket wait in these queues, and in no other."""
    queued = ticket.queued_in
    for queue in queued.difference(wanted):
        queue.waiting.discard(ticket)
        queued.remove(queue)
    for queue in wanted:
        if queue not in queued:
            queued.add(queue)
            if (pushed_out := queue.join(ticket)) and not pushed_out.answer.done():
                pushed_out.answer.set_result(None)


def _withdraw(ticket: Ticket) -> None:
    """Take a ticket back, and free the slots that it may just have been given."""
    if not ticket.answer.cancel() and (unused := ticket.answer.result()):
        unused.queue.release(unused)


def _no_spare_slot(offer: Offer, is_flex: bool) -> DraftlineError:
    if not is_flex:
        return Deferred(f"{offer.name} has had no spare slot.", "resource_unavailable")
    message = f"{offer.name} has no spare slot now. You were not charged. Try again later, or leave `service_tier` out."
    return DraftlineError(message, status=429, code="resource_unavailable", headers={"retry-after": "2"})


def _no_worker(offer: Offer) -> DraftlineError:
    return unavailable(f"No worker is serving {offer.name} right now.", retry_after_seconds=10)


def _overloaded(ticket: Ticket, offer: Offer, queue: PoolQueue) -> Exception:
    if ticket.caller.never_queues:
        if ticket.avoided:  # its stream may have begun, and the first worker's failure is the true cause
            return NoOtherWorker()
        metrics.NOT_QUEUED.labels(queue.pool.name).inc()
        message = f"{offer.name} has no free slot, and your organisation's requests never queue. You were not charged."
        seconds = "1" if queue.balancer.in_rotation else "10"
        return DraftlineError(message, status=429, code="resource_unavailable", headers={"retry-after": seconds})
    metrics.OVERLOADED.labels(queue.pool.name).inc()
    if queue.balancer.in_rotation:
        return unavailable(f"Every worker for {offer.name} is busy.")
    return unavailable(f"A worker for {offer.name} is starting, which can take minutes.", retry_after_seconds=10)
