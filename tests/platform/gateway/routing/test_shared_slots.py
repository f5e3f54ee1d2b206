"""Two processes' views of one pool, on a real Redis."""

import asyncio
import math
from types import SimpleNamespace

import redis

from draftline.catalogue.snapshot import ListedWorker
from draftline.fleet.models import Pool
from draftline.gateway.counters import Claim, Counters
from draftline.gateway.routing.pool_queue import PoolQueue, Ticket
from tests.support.waiting import wait_until

POOL = Pool(pk=1, name="main")
FIRST, SECOND = ListedWorker("first", 2, False, False), ListedWorker("second", 2, False, False)


def with_two_queues(server, listings, story):
    async def run():
        processes = [Counters(server.url) for _ in range(2)]
        queues = [PoolQueue(POOL, each) for each in processes]
        for queue in queues:
            queue.update(POOL, listings)
        try:
            await story(*queues, processes[0])
        finally:
            for each in processes:
                await each.close()

    asyncio.run(run())


def ticket_for(choices=1, organisation=1, is_paying=True):
    return Ticket(SimpleNamespace(organisation_id=organisation, is_paying=is_paying, never_queues=False), choices)


async def take(queue, count=1, **wish):
    return [await queue.take_now(ticket_for(**wish)) for _ in range(count)]


def test_a_process_finds_the_worker_that_the_other_has_not_filled(own_redis):
    async def story(mine, theirs, _):
        theirs.update(POOL, [FIRST])
        assert all(await take(theirs, 2))
        assert [lease and lease.worker.url for lease in await take(mine, 3)] == ["second", "second", None]

    with_two_queues(own_redis, [FIRST, SECOND], story)


def test_a_wide_request_finds_the_worker_with_room_and_holds_a_slot_for_each_choice(own_redis):
    async def story(mine, theirs, counters):
        theirs.update(POOL, [FIRST])
        assert all(await take(theirs))
        theirs.update(POOL, [FIRST, SECOND])
        [wide] = await take(mine, choices=9)
        assert (wide.worker.url, wide.slots) == ("second", 2)
        with redis.Redis.from_url(own_redis.url) as client:
            client.delete("draftline:worker:second")
        await counters.renew()  # which puts every slot back
        assert [lease and lease.worker.url for lease in await take(theirs, 2)] == ["first", None]
        mine.release(wide)
        await counters.renew()
        assert all(await take(theirs, 2))

    with_two_queues(own_redis, [FIRST, SECOND], story)


def test_another_process_cannot_take_the_slots_that_a_wide_request_waits_for(own_redis):
    async def story(mine, theirs, counters):
        [narrow] = await take(theirs)
        mine.join(wide := ticket_for(choices=2, organisation=2))
        lease = await wide.answer
        assert await take(theirs) == [None]
        assert await counters.is_overbooked(Claim("worker:first", 2, width=2))
        theirs.release(narrow)
        assert await take(theirs) == [None]
        assert await mine.wait_for_room(lease, deadline=math.inf) is lease

    with_two_queues(own_redis, [FIRST], story)


def test_the_promo_share_is_saved_up_for_a_wide_request_in_another_process(own_redis):
    async def story(mine, theirs, _):
        for queue in (mine, theirs):
            queue.update(Pool(pk=1, name="main", kept_for_paid_percent=25), [FIRST._replace(max_concurrency=4)])
        assert all(await take(theirs, is_paying=False))
        mine.join(wide := ticket_for(choices=3, organisation=2, is_paying=False))
        with redis.Redis.from_url(own_redis.url) as client:
            await asyncio.to_thread(wait_until, lambda: client.exists("draftline:promo:1 line"), "its place in line")
        assert await take(theirs, is_paying=False) == [None]
        assert all(await take(theirs)) and not wide.answer.done()

    with_two_queues(own_redis, [FIRST], story)


def test_requests_on_a_drained_worker_keep_no_other_slot_idle(own_redis):
    async def story(mine, theirs, counters):
        assert all(await take(mine, 2))
        for queue in (mine, theirs):
            queue.update(POOL, [SECOND])
        await counters.renew()
        assert all(await take(theirs, 2))
        theirs.update(POOL, [FIRST, SECOND])
        assert await take(theirs) == [None]  # its own slots are still taken

    with_two_queues(own_redis, [FIRST], story)


def test_slots_that_were_freed_while_redis_was_away_are_free_when_it_is_back(own_redis, monkeypatch):
    monkeypatch.setattr("draftline.gateway.redis_scripts.TIMEOUT_SECONDS", 0.2)
    monkeypatch.setattr("draftline.gateway.redis_scripts.RETRY_SECONDS", 0)

    async def story(mine, theirs, counters):
        leases = await take(mine, 2)
        with redis.Redis.from_url(own_redis.url) as client:
            client.client_pause(60_000, all=False)
            for lease in leases:
                mine.release(lease)
            assert await counters.redis.run(b"return 1", []) is None
            client.client_unpause()
        await counters.renew()
        assert all(await take(theirs, 2))

    with_two_queues(own_redis, [FIRST], story)
