"""Batch lines in one process and live requests in another, on a real Redis."""

import asyncio
from contextlib import suppress
from itertools import compress
from types import SimpleNamespace

import redis

from draftline.catalogue.snapshot import ListedWorker
from draftline.fleet.models import Pool
from draftline.gateway.counters import Counters
from draftline.gateway.routing.pool_queue import PoolQueue, Priority, Ticket
from draftline.gateway.routing.preemption import Deferred
from draftline.gateway.routing.spare_queue import SpareQueue
from tests.support.waiting import wait_until


class Process:
    def __init__(self, server, slots, **pool):
        self.counters = Counters(server.url)
        self.live = PoolQueue(pool := Pool(pk=1, name="main", **pool), self.counters)
        self.live.update(pool, [ListedWorker("only", slots, False, False)])
        self.spare = SpareQueue(self.live, self.counters)

    async def take_spare(self, priority=Priority.BATCH, **wish):
        """A lease if there is one at once."""
        self.spare.waiting.add(ticket := ticket_for(priority, **wish), 1, is_paying=True)
        await self.spare._serve_one()
        self.spare.waiting.discard(ticket)
        return ticket.answer.result() if ticket.answer.done() else None

    async def run_line(self, **wish):
        async def run(lease):
            with suppress(Deferred):
                async with self.live.preemption.until_wanted(lease.holder):
                    await asyncio.Future()
            self.live.release(lease)

        return asyncio.create_task(run(await self.take_spare(**wish)))


def ticket_for(priority=Priority.LIVE, choices=1, is_paying=True):
    return Ticket(SimpleNamespace(organisation_id=1, is_paying=is_paying), choices, priority)


def with_two(server, slots, story, **pool):
    async def run():
        processes = [Process(server, slots, **pool) for _ in range(2)]
        try:
            await story(*processes)
        finally:
            for each in processes:
                await each.counters.close()

    asyncio.run(run())


def test_only_the_newest_lines_give_way_whichever_process_has_them(own_redis, monkeypatch):
    monkeypatch.setattr("draftline.gateway.routing.preemption.WATCH_SECONDS", 3600)  # so only a message can tell them

    async def story(mine, theirs):
        running = [await theirs.run_line(), await mine.run_line(), await theirs.run_line(choices=2)]
        assert not await mine.take_spare() and not await theirs.take_spare(Priority.FLEX)
        with redis.Redis.from_url(own_redis.url) as client:
            await asyncio.to_thread(wait_until, lambda: client.pubsub_numsub("draftline:surplus")[0][1] == 2)
        for have_left in ([False, False, True], [False, False, True], [False, True, True]):
            lease = await mine.live.take_now(ticket_for())
            if lease.is_crowded:
                await mine.live.preemption.make_room(lease.worker)
            await asyncio.wait_for(asyncio.gather(*compress(running, have_left)), 10)
            await theirs.counters.renew()  # which Redis hears after any release
            assert [each.done() for each in running] == have_left

    with_two(own_redis, 4, story)


def test_a_line_of_a_process_that_has_died_does_not_keep_a_live_request_out(own_redis):
    async def story(mine, theirs):
        assert await theirs.take_spare()  # and it never leaves
        lease = await mine.live.take_now(ticket_for())
        assert lease.is_crowded
        await asyncio.wait_for(mine.live.preemption.make_room(lease.worker), 10)

    with_two(own_redis, 1, story)


def test_no_slot_is_spare_while_a_live_request_waits_in_another_process(own_redis):
    async def story(mine, theirs):
        lease, waiting = await mine.live.take_now(ticket_for()), ticket_for()
        assert not await theirs.live.take_now(waiting)
        mine.live.release(lease)
        assert not await mine.take_spare() and not await mine.take_spare(Priority.FLEX)
        theirs.live.release(await theirs.live.take_now(waiting))
        await theirs.counters.renew()  # which Redis hears after the release
        assert await mine.take_spare()

    with_two(own_redis, 1, story)


def test_promo_credit_may_use_the_slots_kept_for_payers_only_with_lines_that_give_way(own_redis):
    async def story(mine, theirs):
        assert await mine.take_spare(Priority.FLEX, is_paying=False)
        for firm in (Priority.FLEX, Priority.FIRM_BATCH):
            assert not await theirs.take_spare(firm, is_paying=False)
        assert await theirs.take_spare(Priority.BATCH, is_paying=False)

    with_two(own_redis, 2, story, kept_for_paid_percent=50)
