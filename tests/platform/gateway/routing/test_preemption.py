"""Batch lines in one process and live requests in another, on a real Redis."""

import asyncio
import time
from contextlib import suppress
from itertools import compress
from types import SimpleNamespace

import pytest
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
        self.counters = Counters(server.url if server else "")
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


def ticket_for(priority=Priority.LIVE, choices=1, is_paying=True, gave_way=0):
    return Ticket(
        SimpleNamespace(organisation_id=1, is_paying=is_paying, never_queues=False), choices, priority, gave_way
    )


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
            await mine.live.preemption.make_room(lease.displaced)
            await asyncio.wait_for(asyncio.gather(*compress(running, have_left)), 10)
            await theirs.counters.renew()  # which Redis hears after any release
            assert [each.done() for each in running] == have_left

    with_two(own_redis, 4, story)


@pytest.mark.parametrize("counted", ["in Redis", "in the process", "by nobody"])
def test_a_line_that_has_given_way_counts_as_older_than_those_that_have_done_so_less(own_redis, counted):
    async def story(mine, _):
        running = [await mine.run_line(gave_way=times) for times in (1, 0, 2, 0)]
        for gone, next_to_go in enumerate((3, 1, 0, 2), 1):
            lease = await mine.live.take_now(ticket_for())
            await mine.live.preemption.make_room(lease.displaced)
            await asyncio.wait_for(running[next_to_go], 10)
            assert sum(each.done() for each in running) == gone

    server = own_redis if counted == "in Redis" else None
    with_two(server, 0 if counted == "by nobody" else 4, story, worker_concurrency=4)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0, monotonic=lambda: clock.now, time_ns=time.time_ns)
    monkeypatch.setattr("draftline.gateway.routing.preemption.time", clock)
    return clock


async def complete_lines(process, clock, seconds):
    for _ in range(40):
        lease = await process.take_spare()
        async with process.live.preemption.until_wanted(lease.holder):
            clock.now += seconds
        process.live.release(lease)


async def displace_a_line(process):
    """Leaves its slot free."""
    line = await process.run_line()
    lease = await process.live.take_now(ticket_for())
    await process.live.preemption.make_room(lease.displaced)
    await line
    process.live.release(lease)


@pytest.mark.parametrize(("line_seconds", "pause_seconds"), [(60, 0.1), (1, 0.04), (0.05, 0.002)])
def test_after_a_line_gives_way_none_starts_for_a_small_part_of_a_lines_time(clock, line_seconds, pause_seconds):
    async def story(mine, _):
        await complete_lines(mine, clock, line_seconds)
        await displace_a_line(mine)
        clock.now += 0.95 * pause_seconds
        assert not await mine.take_spare() and not await mine.take_spare(Priority.FIRM_BATCH)
        clock.now += 0.1 * pause_seconds
        assert await mine.take_spare()

    with_two(None, 1, story)


def test_a_flex_request_passes_the_lines_that_are_paused(clock):
    async def story(mine, _):
        await complete_lines(mine, clock, 60)
        await displace_a_line(mine)
        line, flex = ticket_for(Priority.BATCH), ticket_for(Priority.FLEX)
        flex.caller.organisation_id = 2
        for ticket in (line, flex):
            mine.spare.join(ticket)
        assert await asyncio.wait_for(flex.answer, 10) and not line.answer.done()

    with_two(None, 1, story)


def test_lines_that_give_way_in_one_pool_pause_no_other_pools(clock):
    async def story(mine, _):
        await complete_lines(mine, clock, 60)
        mine.live.preemption._stop({"a line of another pool, as Redis announces it"})
        assert await mine.take_spare()

    with_two(None, 1, story)


def test_a_line_of_a_process_that_has_died_does_not_keep_a_live_request_out(own_redis):
    async def story(mine, theirs):
        line = await theirs.take_spare()  # and it never leaves
        lease = await mine.live.take_now(ticket_for())
        assert lease.displaced == {line.holder}
        await asyncio.wait_for(mine.live.preemption.make_room(lease.displaced), 10)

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
