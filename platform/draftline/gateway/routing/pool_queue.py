"""One pool in one gateway process: its workers, their slots, and the queue for them."""

import asyncio
import math
import time
from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import count

from draftline.catalogue.snapshot import ListedWorker
from draftline.fleet.models import Pool
from draftline.gateway.callers import Caller
from draftline.gateway.counters import Claim, Counters
from draftline.gateway.routing.balancer import Balancer, TrackedWorker
from draftline.gateway.routing.fair_queue import FairQueue
from draftline.gateway.routing.preemption import Preemption, slot_of

MAX_QUEUED = 1000
POLL_SECONDS = 0.02  # for slots that other processes free
# Between processes, a slot goes to the organisation that has gone longest without one, over at most this long.
MEMORY_SECONDS = 60
# In a line between processes, whose places are times. It is ahead of nobody, so it keeps no slot even from spare work.
LAST_PLACE = math.inf
_TRIES = 3
WORKERS_A_QUESTION = 100

_lease_numbers = count()


class Priority(Enum):
    """A call's terms for a slot. All but the first take only one that no live request wants."""

    LIVE = auto()
    FLEX = auto()  # it hardly waits
    BATCH = auto()  # it waits, and gives its slot up when a live request wants it
    FIRM_BATCH = auto()  # it has given way often enough


@dataclass(eq=False, slots=True)
class Ticket:
    """A request that wants a worker. It can be in several pools' queues at once."""

    caller: Caller
    choices: int = 1  # a worker runs each as a sequence of its own
    priority: Priority = Priority.LIVE
    gave_way: int = 0  # times so far, if it is a batch's line
    preferred: str = ""  # the worker that has its conversation
    is_patient: bool = True
    avoided: str = ""  # the worker that has just failed it
    since: float = field(default_factory=time.time)
    queued_in: set["PoolQueue"] = field(default_factory=set)
    demand: int = 1  # the slots that scaling counts it as
    counted_in: set["PoolQueue"] = field(default_factory=set)  # the pools whose demand it is
    # Its result is None if the ticket was turned away.
    answer: "asyncio.Future[Lease | None]" = field(default_factory=asyncio.Future)


@dataclass(eq=False, slots=True)
class Lease:
    """The slots that a request holds on a worker."""

    queue: "PoolQueue"
    worker: TrackedWorker
    holder: str
    slots: int
    priority: Priority
    displaced: Set[str] = frozenset()  # the holders of the batch lines that may be in its slots still


class PoolQueue:
    def __init__(self, pool: Pool, counters: Counters) -> None:
        self.pool = pool
        self.workers: dict[str, TrackedWorker] = {}  # with those that are no longer listed, until their requests end
        self.balancer = Balancer()
        self.waiting = FairQueue[Ticket]()
        self.preemption = Preemption(counters)
        self.may_have_room = asyncio.Event()  # for the queue for spare slots
        self._leases: set[Lease] = set()
        self._counters = counters
        self._is_restarting = False
        self._listings: Sequence[ListedWorker] = ()
        self._served_at: dict[int, float] = {}  # by organisation, oldest first
        self._changed = asyncio.Event()
        self._dispatcher: asyncio.Task[None] | None = None

    @property
    def running(self) -> int:
        return sum(lease.priority is Priority.LIVE for lease in self._leases)

    @property
    def running_spare(self) -> int:
        return len(self._leases) - self.running

    @property
    def listed(self) -> list[TrackedWorker]:
        return [self.workers[listing.url] for listing in self._listings]

    @property
    def expects_a_worker(self) -> bool:
        """Whether requests may wait while the pool has no worker: it scales, or one is restarting for a roll-out."""
        return bool(self.pool.max_workers) or self._is_restarting

    @property
    def most_slots(self) -> int:
        """The most slots that any one worker has, as scaling counts them."""
        return max((each.max_concurrency for each in self._listings), default=0) or self.pool.worker_concurrency

    def update(self, pool: Pool, listings: Sequence[ListedWorker], *, is_restarting: bool = False) -> None:
        earlier, self.pool, self._is_restarting = self.pool, pool, is_restarting
        if listings != self._listings or pool.max_workers != earlier.max_workers:
            known, self._listings = self.workers, listings
            self.workers = {url: worker for url, worker in known.items() if worker.busy_slots}
            for listing in listings:
                worker = self.workers[listing.url] = known.get(listing.url) or TrackedWorker(listing)
                worker.listing = listing
            self.rotate()

    def rotate(self) -> None:
        # A pool that scales will get a worker, and its requests can wait for that.
        self.balancer.rotate(self.listed, tries_ejected=not self.pool.max_workers)
        for lease in self._leases:
            # Or it would keep a slot of the others' idle. One that gives way keeps none.
            if lease.worker.url not in self.balancer.in_rotation and lease.priority is not Priority.BATCH:
                self._counters.release(lease.holder, but=slot_of(lease.worker).name)
        self._changed.set()
        self.may_have_room.set()

    def size_of(self, worker: TrackedWorker) -> int:
        """A worker's slots, for spare work. If it states no limit, each process has a share of the pool's usual one."""
        return worker.listing.max_concurrency or math.ceil(self.pool.worker_concurrency / self._counters.processes)

    def can_serve(self, ticket: Ticket) -> bool:
        """Whether it has any worker for the ticket, free or not."""
        return len(self.balancer.in_rotation) > (ticket.avoided in self.balancer.in_rotation)

    async def take_now(self, ticket: Ticket) -> Lease | None:
        """Take a slot that no waiting request may have. Only a ticket that cannot queue looks past those that wait."""
        if self.waiting and not (ticket.caller.never_queues and await self._all_wait_for_the_promo_share()):
            return None
        return await self._take(ticket, may_overbook=False)

    async def wait_for_room(self, lease: Lease, deadline: float) -> Lease | None:
        """Wait until the slots that a request with several choices has booked are free.

        It books them all at its turn, so that smaller requests cannot take each as it comes free. The lease is released
        if time runs out or the worker goes.
        """
        worker, has_room = lease.worker, False
        try:
            while worker.listing.max_concurrency and await self._counters.is_overbooked(slot_of(worker, lease.slots)):
                await asyncio.sleep(POLL_SECONDS)
                if time.monotonic() > deadline or worker.url not in self.balancer.in_rotation:
                    return None
            has_room = True
            self._counters.release_one(lease.holder, _booking_of(worker))
            self._changed.set()
            return lease
        finally:
            if not has_room:
                self.release(lease)

    def join(self, ticket: Ticket) -> Ticket | None:
        """Queue a ticket. Returns the one that this pushes out of a full queue, which may be itself."""
        organisation, is_paying = ticket.caller.organisation_id, ticket.caller.is_paying
        was_served = organisation in self._served_at
        self.waiting.add(
            ticket, organisation, is_paying=is_paying, is_urgent=bool(ticket.avoided), was_served=was_served
        )
        self._changed.set()
        if self._dispatcher is None or self._dispatcher.done():
            self._dispatcher = asyncio.create_task(self._dispatch())
        if len(self.waiting) <= MAX_QUEUED:
            return None
        self.waiting.discard(pushed_out := self.waiting.least_deserving())
        return pushed_out

    def release(self, lease: Lease) -> None:
        self.give_back(lease)
        self._changed.set()
        self.may_have_room.set()

    def new_lease(self, ticket: Ticket, worker: TrackedWorker, slots: int) -> Lease:
        """Count slots as taken in this process. It comes first, so that calls which wait for Redis see each other."""
        holder = f"{self._counters.process_id}:{next(_lease_numbers)}"
        if ticket.priority is Priority.BATCH:
            holder = self.preemption.add(holder, worker, slots, ticket.gave_way)
        else:
            self.balancer.count(worker, slots)
        self._leases.add(lease := Lease(self, worker, holder, slots, ticket.priority))
        return lease

    async def _dispatch(self) -> None:
        passed_over: set[Ticket] = set()
        while self.waiting:
            if self._changed.is_set():
                passed_over.clear()
            self._changed.clear()
            if not await self._serve_one(passed_over):
                passed_over.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(POLL_SECONDS):
                        await self._changed.wait()

    async def _serve_one(self, passed_over: set[Ticket]) -> bool:
        """Give the next ticket a worker, if one has room. Returns whether it is worth going on at once."""
        for ticket in self.waiting.fronts(passed_over):
            lease = None if ticket.answer.done() else await self._take(ticket, may_overbook=self._may_book(ticket))
            # Meanwhile its request may have left, or another pool may have taken it.
            if ticket.answer.done() or ticket not in self.waiting:
                self.waiting.discard(ticket)
                if lease:
                    self.give_back(lease)
                return True
            if lease:
                self.waiting.serve(ticket, self.pool.paid_weight, lease.slots)
                ticket.answer.set_result(lease)
                return True
            if ticket.avoided:  # the worker that it cannot use may have room for those behind it
                passed_over.add(ticket)
                return True
        return False

    async def _take(self, ticket: Ticket, *, may_overbook: bool) -> Lease | None:
        worker = self.balancer.keeping(ticket.preferred, is_patient=ticket.is_patient)
        worker = worker or self.balancer.least_loaded(but=ticket.avoided)
        if worker and ticket.choices > 1:
            worker = await self._one_with_room(ticket, first=worker) or (worker if may_overbook else None)
        for _ in range(_TRIES):
            if worker is None:
                break
            slots = 1 if ticket.choices == 1 else self.slots_for(ticket, worker)
            lease = self.new_lease(ticket, worker, slots)
            if not worker.listing.max_concurrency:
                self.preemption.trim(worker, self.size_of(worker))
                return lease
            try:
                of_pool, booking = self.pool_claims(ticket, slots), [_booking_of(worker)] if slots > 1 else []
                claims = [*of_pool, *booking, slot_of(worker, slots), slot_of(worker, slots, "count")]
                taken, left, displaced = await self._counters.take(claims, lease.holder, self._place_of(ticket))
            except BaseException:
                self.release(lease)
                raise
            if taken:
                self._note_served(ticket)
                lease.displaced = displaced
                return lease
            self.give_back(lease)
            if min(left[: len(of_pool)], default=1) < 1:
                break
            worker = await self._one_with_room(ticket, is_any_enough=may_overbook)
        return None

    async def _all_wait_for_the_promo_share(self) -> bool:
        """Whether only promo requests wait, and the next does not fit their share. Free slots are then for payers."""
        fronts = self.waiting.fronts()
        if len(fronts) != 1 or not (kept := self.kept_from(ticket := fronts[0])):
            return False
        width = min(ticket.choices, self.balancer.slots - kept)
        share = self.pool_claims(ticket, width)[0]._replace(width=1)  # its size allows for the width
        return await self._counters.first_with_room([share]) is None

    def _may_book(self, ticket: Ticket) -> bool:
        """Whether a ticket may book slots in use. That idles some, which promo credit must not do to payers."""
        return ticket.choices == 1 or ticket.caller.is_paying or bool(self.pool.dedicated_to_id)

    def slots_for(self, ticket: Ticket, worker: TrackedWorker) -> int:
        """The slots that a ticket takes on a worker: one for each choice, but no more than it could ever get."""
        limits = worker.listing.max_concurrency, self.balancer.slots - self.kept_from(ticket)
        return min([ticket.choices, *filter(None, limits)])

    def kept_from(self, ticket: Ticket) -> int:
        """How many of the pool's slots a ticket may not use, as they are kept for those who pay."""
        if ticket.caller.is_paying or self.pool.dedicated_to_id or ticket.priority is Priority.BATCH:
            return 0
        return self.balancer.slots * self.pool.kept_for_paid_percent // 100

    def pool_claims(self, ticket: Ticket, width: int) -> list[Claim]:
        """Claims on the pool's slots, which decide whose turn it is. A worker's own slots are the hard limit."""
        pool, slots = self.pool, self.balancer.slots
        if not slots:
            return []
        claims = [Claim(f"pool:{pool.pk}", slots, in_turn=True, width=width)]
        if kept := self.kept_from(ticket):
            # The promo share is never overbooked: one slot left of this size means that the whole width is free.
            claims.insert(0, Claim(f"promo:{pool.pk}", slots - kept - (width - 1), in_turn=True, width=width))
        return claims

    async def _one_with_room(
        self, ticket: Ticket, *, first: TrackedWorker | None = None, is_any_enough: bool = False
    ) -> TrackedWorker | None:
        """A worker that has room in every process's count: others may have filled the one that looks best here."""
        workers = sorted(self.balancer.by_load(but=ticket.avoided), key=lambda worker: worker is not first)
        unlimited = next((worker for worker in workers if not worker.listing.max_concurrency), None)
        for start in range(0, 0 if unlimited else len(workers), WORKERS_A_QUESTION):
            asked = workers[start : start + WORKERS_A_QUESTION]
            slots = [slot_of(worker, 1 if is_any_enough else self.slots_for(ticket, worker)) for worker in asked]
            if (index := await self._counters.first_with_room(slots)) is not None:
                return asked[index]
        return unlimited

    def _place_of(self, ticket: Ticket) -> float:
        if ticket.caller.never_queues:  # or other processes would keep a slot for it after it had been refused
            return LAST_PLACE
        return self._served_at.get(ticket.caller.organisation_id) or ticket.since - MEMORY_SECONDS

    def _note_served(self, ticket: Ticket) -> None:
        served_at, now = self._served_at, time.time()
        served_at.pop(ticket.caller.organisation_id, None)
        served_at[ticket.caller.organisation_id] = now
        while served_at[oldest := next(iter(served_at))] < now - MEMORY_SECONDS:
            del served_at[oldest]

    def give_back(self, lease: Lease) -> None:
        """Undo `new_lease`. Unlike `release`, it wakes no queue."""
        self._counters.release(lease.holder)
        self._leases.remove(lease)
        if lease.priority is Priority.BATCH:
            self.preemption.remove(lease.holder)
        else:
            self.balancer.count(lease.worker, -lease.slots)


def _booking_of(worker: TrackedWorker) -> Claim:
    """The right to book a worker's slots. Only one request has it, as two would each wait for the other's."""
    return Claim(f"booking:{worker.url}", 1)
