import asyncio
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
from redis import Redis

from draftline.accounts.rates import Rates
from draftline.core.errors import DraftlineError
from draftline.core.metrics import RATE_LIMITS_LOCAL
from draftline.gateway.counters import Buckets, Claim, Counters
from draftline.gateway.limits import RateLimiter


async def take_slot(process, name, capacity, holder):
    return (await process.take([Claim(name, capacity)], holder)).taken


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
    buckets.draw("a", 60, 90)
    assert buckets.level("a", 60) == -30
    now = 30
    assert buckets.level("a", 60) == 0
    now = 1000
    assert buckets.level("a", 60) == 60


def test_processes_share_buckets_and_slots_through_redis(own_redis):
    async def scenario(*processes):
        draws = await asyncio.gather(*(each.take([Claim("a", 3, 1)], "r") for each in processes * 10))
        assert sum(draw.taken for draw in draws) == 3
        slots = await asyncio.gather(*(take_slot(each, "b", 5, f"r{n}") for n, each in enumerate(processes * 10)))
        assert sum(slots) == 5
        holder = slots.index(True)
        await processes[holder % 2].release(f"r{holder}")
        assert [await take_slot(processes[0], "b", 5, name) for name in "xy"] == [True, False]

    with_two_processes(own_redis, scenario)


def test_a_slot_lasts_only_while_its_process_renews_it(own_redis, monkeypatch):
    async def scenario(crashed, alive):
        await take_slot(alive, "kept", 1, "a")
        await take_slot(crashed, "leaked", 1, "b")
        async with asyncio.timeout(30):
            while not await take_slot(alive, "leaked", 1, "c"):
                await alive.renew()
                await asyncio.sleep(0.05)
        assert not await take_slot(crashed, "kept", 1, "d")

    monkeypatch.setattr("draftline.gateway.counters.SLOT_LEASE_SECONDS", 2)
    with_two_processes(own_redis, scenario)


def test_while_redis_is_down_each_process_takes_its_share(own_redis):
    async def scenario(first, second):
        for process in (first, second, first):
            await process.renew()
        own_redis.stop()
        assert [await take_slot(first, "a", 4, name) for name in "xyz"] == [True, True, False]
        assert [(await first.take([Claim("b", 1, 1)], "r")).taken for _ in range(2)] == [True, False]

    with_two_processes(own_redis, scenario)


@pytest.fixture(params=[pytest.param("in Redis", marks=pytest.mark.process), "in the process"])
def redis_url(request):
    return request.getfixturevalue("own_redis").url if request.param == "in Redis" else ""


def with_limits(redis_url, scenario):
    async def run():
        counters = Counters(redis_url)
        try:
            await scenario(RateLimiter(counters))
        finally:
            await counters.close()

    asyncio.run(run())


def caller(key_id=1, organisation=(0, 0, 0), key=(0, 0, 0)):
    return SimpleNamespace(
        is_batch=False, key_id=key_id, organisation_id=1, organisation_rates=Rates(*organisation), key_rates=Rates(*key)
    )


def test_a_refused_request_takes_nothing(redis_url):
    async def scenario(limits):
        narrow, other = caller(1, (3, 0, 2), key=(0, 0, 1)), caller(2, (3, 0, 2))
        await limits.enter(narrow, "a")
        for name in "bcd":
            with pytest.raises(DraftlineError, match="This key is at its limit of 1 request at once"):
                await limits.enter(narrow, name)
        await limits.leave(narrow, "b")
        assert (await limits.enter(other, "e"))["x-ratelimit-remaining-requests"] == "1"
        with pytest.raises(DraftlineError, match="Your organisation is at its limit of 2 requests at once"):
            await limits.enter(other, "f")

    with_limits(redis_url, scenario)


def test_headers_describe_the_tighter_limit_and_a_refusal_the_longest_wait(redis_url):
    async def scenario(limits):
        asking = caller(organisation=(9, 10, 0), key=(1, 500, 0))
        assert await limits.enter(asking, "a") == {
            "x-ratelimit-limit-requests": "1",
            "x-ratelimit-remaining-requests": "0",
            "x-ratelimit-reset-requests": "60s",
            "x-ratelimit-limit-tokens": "10",
            "x-ratelimit-remaining-tokens": "10",
            "x-ratelimit-reset-tokens": "0s",
        }
        await limits.leave(asking, "a", tokens=39)
        with pytest.raises(DraftlineError, match="Your organisation is at its limit of 10 tokens") as refused:
            await limits.enter(asking, "b")
        assert 150 < int(refused.value.headers["retry-after"]) <= 180
        assert refused.value.headers["x-ratelimit-remaining-tokens"] == "0"

    with_limits(redis_url, scenario)


def test_a_request_cancelled_as_it_enters_leaves_no_slot_taken(redis_url):
    async def scenario(limits):
        asking = caller(organisation=(0, 0, 1))
        entering = asyncio.create_task(limits.enter(asking, "a"))
        await asyncio.sleep(0)
        entering.cancel()
        await limits.leave(asking, "a")
        await limits.enter(asking, "b")

    with_limits(redis_url, scenario)


def test_a_request_costs_two_calls_to_redis(own_redis):
    async def scenario(limits):
        asking = caller(organisation=(9, 99, 9), key=(9, 99, 9))
        await limits.enter(asking, "a")
        await limits.leave(asking, "a", tokens=5)
        with Redis.from_url(own_redis.url) as client:
            assert client.info("commandstats")["cmdstat_eval"]["calls"] == 2

    with_limits(own_redis.url, scenario)


def test_an_outage_shows_in_the_gauge_and_slots_are_put_back_after_it(own_redis, monkeypatch):
    def gauge():
        return RATE_LIMITS_LOCAL.collect()[0].samples[0].value

    async def scenario(first, second):
        assert await take_slot(first, "a", 2, "before")
        own_redis.stop()
        assert await take_slot(first, "a", 2, "during")
        assert gauge() == 1
        own_redis.start()
        await first.renew()
        assert gauge() == 0
        assert not await take_slot(second, "a", 2, "after")

    monkeypatch.setattr("draftline.gateway.redis_scripts.RETRY_SECONDS", 0)
    with_two_processes(own_redis, scenario)


def test_a_redis_that_hangs_is_given_up_and_its_late_reply_answers_nothing(own_redis, monkeypatch):
    async def scenario(first, second):
        await first.renew()
        assert await take_slot(second, "full", 1, "a")
        own_redis.process.send_signal(signal.SIGSTOP)
        with monkeypatch.context() as patch:
            patch.setattr("draftline.gateway.redis_scripts.TIMEOUT_SECONDS", 0.05)
            assert await take_slot(first, "free", 1, "b")
        own_redis.process.send_signal(signal.SIGCONT)
        assert not await take_slot(first, "full", 1, "c")

    monkeypatch.setattr("draftline.gateway.redis_scripts.RETRY_SECONDS", 0)
    with_two_processes(own_redis, scenario)


HOLD_A_SLOT = """
import asyncio, sys
from draftline.gateway import counters

async def hold():
    mine = counters.Counters(sys.argv[1])
    print((await mine.take([counters.Claim("a", 2)], "doomed")).taken, flush=True)
    counters.SLOT_LEASE_SECONDS = 2
    while True:
        await mine.renew()
        print("renewed", flush=True)
        await asyncio.sleep(0.1)

asyncio.run(hold())
"""


def test_the_slot_of_a_killed_process_comes_free(own_redis):
    async def scenario(alive, _):
        assert [await take_slot(alive, "a", 2, name) for name in ("kept", "next")] == [True, False]
        child.kill()
        async with asyncio.timeout(30):
            while not await take_slot(alive, "a", 2, "next"):
                await alive.renew()
                await asyncio.sleep(0.05)
        assert not await take_slot(alive, "a", 2, "one too many")

    with subprocess.Popen([sys.executable, "-c", HOLD_A_SLOT, own_redis.url], stdout=subprocess.PIPE) as child:
        try:
            assert [child.stdout.readline().strip() for _ in range(2)] == [b"True", b"renewed"]
            with_two_processes(own_redis, scenario)
        finally:
            child.kill()
