import asyncio

from draftline.gateway.counters import Buckets, Counters


def with_two_processes(redis, scenario):
    async def run():
        first, second = Counters(redis.url), Counters(redis.url)
        try:
            await scenario(first, second)
        finally:
            await first.close()
            await second.close()

    asyncio.run(run())


def test_a_bucket_refills_steadily_and_pays_its_debt_first():
    now = 0
    buckets = Buckets(lambda: now)
    assert buckets.draw("a", 60, amount=90, needed=None) == (True, -30)
    now = 30
    assert buckets.draw("a", 60, amount=1, needed=1) == (False, 0)
    now = 1000
    assert buckets.draw("a", 60, amount=1, needed=1) == (True, 59)


def test_processes_share_buckets_and_slots_through_redis(own_redis):
    async def scenario(*processes):
        draws = await asyncio.gather(*(each.draw("a", 3, 1, 1) for each in processes * 10))
        assert sum(draw.allowed for draw in draws) == 3
        slots = await asyncio.gather(*(each.take_slot("b", 5, f"r{n}") for n, each in enumerate(processes * 10)))
        assert sum(slots) == 5
        holder = slots.index(True)
        await processes[holder % 2].release(f"r{holder}")
        assert [await processes[0].take_slot("b", 5, name) for name in "xy"] == [True, False]

    with_two_processes(own_redis, scenario)


def test_a_slot_lasts_only_while_its_process_renews_it(own_redis, monkeypatch):
    async def scenario(crashed, alive):
        await alive.take_slot("kept", 1, "a")
        await crashed.take_slot("leaked", 1, "b")
        async with asyncio.timeout(30):
            while not await alive.take_slot("leaked", 1, "c"):
                await alive.renew()
                await asyncio.sleep(0.05)
        assert not await crashed.take_slot("kept", 1, "d")

    monkeypatch.setattr("draftline.gateway.counters.SLOT_LEASE_SECONDS", 2)
    with_two_processes(own_redis, scenario)


def test_while_redis_is_down_each_process_takes_its_share(own_redis):
    async def scenario(first, second):
        for process in (first, second, first):
            await process.renew()
        own_redis.stop()
        assert [await first.take_slot("a", 4, name) for name in "xyz"] == [True, True, False]
        assert [(await first.draw("b", 1, 1, 1)).allowed for _ in range(2)] == [True, False]

    with_two_processes(own_redis, scenario)
