"""One pool's queue for the slots that no live request wants, in one gateway process. Organisations take turns."""

import asyncio
import time
from contextlib import suppress

from draftline.gateway.counters import PREEMPTIBLE, Claim, Counters
from draftline.gateway.routing.balancer import TrackedWorker
from draftline.gateway.routing.fair_queue import FairQueue
from draftline.gateway.routing.pool_queue import (
    LAST_PLACE,
    POLL_SECONDS,
    WORKERS_A_QUESTION,
    Lease,
    PoolQueue,
    Priority,
    Ticket,
)
from draftline.gateway.routing.preemption import slot_of

FLEX_WAIT_SECONDS = 0.25  # or it would never get its turn at a slot while a batch runs
LINE_POLL_SECONDS = 0.1  # a process that frees a slot mostly has a line of its own for it


class SpareQueue:
    def __init__(self, live: PoolQueue, counters: Counters) -> None:
        self.waiting = FairQueue[Ticket]()
        self._live, self._counters = live, counters
        self._dispatcher: asyncio.Task[None] | None = None
        self._flex_waits_until = 0.0

    @property
    def _may_have_flex(self) -> bool:
        return time.monotonic() < self._flex_waits_until

    def join(self, ticket: Ticket) -> None:
        caller, is_urgent = ticket.caller, ticket.priority is Priority.FLEX or bool(ticket.avoided)
        self.waiting.add(ticket, caller.organisation_id, is_paying=caller.is_paying, is_urgent=is_urgent)
        if ticket.priority is Priority.FLEX:
            self._flex_waits_until = time.monotonic() + FLEX_WAIT_SECONDS
        self._live.may_have_room.set()
        if self._dispatcher is None or self._dispatcher.done():
            self._dispatcher = asyncio.create_task(self._dispatch())

    async def _dispatch(self) -> None:
        while self.waiting:
            self._live.may_have_room.clear()
            if not await self._serve_one():
                is_soon = self._may_have_flex or self._live.preemption.is_paused
                with suppress(TimeoutError):
                    async with asyncio.timeout(POLL_SECONDS if is_soon else LINE_POLL_SECONDS):
                        await self._live.may_have_room.wait()

    async def _serve_one(self) -> bool:
        """Give the next ticket a worker, if one has room. Returns whether it is worth going on at once."""
        passed_over: set[Ticket] = set()
        while not self._live.waiting and (fronts := self.waiting.fronts(passed_over)):
            ticket = fronts[0]
            lease = None if ticket.answer.done() else await self._take(ticket)
            # Meanwhile its call may have left, or another pool may have taken it.
            if ticket.answer.done() or ticket not in self.waiting:
                self.waiting.discard(ticket)
                if lease:
                    self._live.release(lease)
                return True
            if lease:
                self.waiting.serve(ticket, self._live.pool.paid_weight, lease.slots)
                ticket.answer.set_result(lease)
                return True
            if self._keeps_its_turn(ticket):
                break
            passed_over.add(ticket)
        return False

    def _keeps_its_turn(self, ticket: Ticket) -> bool:
        """Whether those behind a ticket that found no room must wait too.

        They need not if it is kept from slots that they could use, or is too wide to fit beside the live requests.
        """
        if ticket.avoided or self._live.kept_from(ticket) or (self._may_have_flex and self._is_paused(ticket)):
            return False
        workers = self._live.balancer.in_rotation.values()
        fit = (each.outstanding + self._width(ticket, each) <= self._live.size_of(each) for each in workers)
        return ticket.choices == 1 or any(fit)

    def _is_paused(self, ticket: Ticket) -> bool:
        return ticket.priority is not Priority.FLEX and self._live.preemption.is_paused

    async def _take(self, ticket: Ticket) -> Lease | None:
        if self._is_paused(ticket):
            return None
        if not (worker := await self._one_with_room(ticket)) or self._live.waiting:
            return None
        lease = self._live.new_lease(ticket, worker, self._width(ticket, worker))
        if not worker.listing.max_concurrency:
            return lease
        is_taken = False
        try:
            # The first fails while a live request waits in any process.
            nobody_waits = Claim(f"pool:{self._live.pool.pk}", self._live.balancer.slots or 2**31, only="room")
            claims, slot = [nobody_waits, slot_of(worker, lease.slots, "room")], slot_of(worker, lease.slots)
            if ticket.priority is Priority.BATCH:
                claims.append(slot._replace(name=slot.name + PREEMPTIBLE))
            else:
                claims += [*self._live.pool_claims(ticket, lease.slots), slot]
            is_taken = (await self._counters.take(claims, lease.holder, LAST_PLACE)).taken
        finally:
            if not is_taken:
                self._live.give_back(lease)
        return lease if is_taken else None

    async def _one_with_room(self, ticket: Ticket) -> TrackedWorker | None:
        """The ticket's own worker, or else the least busy, of those that have room in every process's count."""
        workers = [
            worker
            for worker in self._live.balancer.in_rotation.values()
            if worker.is_healthy and worker.url != ticket.avoided and self._has_room(worker, ticket)
        ]
        workers.sort(key=lambda worker: (worker.url != ticket.preferred, worker.busy_slots))
        limited = [worker for worker in workers if worker.listing.max_concurrency]
        for start in range(0, len(limited), WORKERS_A_QUESTION):
            asked = limited[start : start + WORKERS_A_QUESTION]
            room = [slot_of(worker, self._width(ticket, worker), "room") for worker in asked]
            if (index := await self._counters.first_with_room(room)) is not None:
                return asked[index]
        return next((worker for worker in workers if not worker.listing.max_concurrency), None)

    def _has_room(self, worker: TrackedWorker, ticket: Ticket) -> bool:
        return worker.busy_slots + self._width(ticket, worker) <= self._live.size_of(worker)

    def _width(self, ticket: Ticket, worker: TrackedWorker) -> int:
        return min(self._live.slots_for(ticket, worker), self._live.size_of(worker))
