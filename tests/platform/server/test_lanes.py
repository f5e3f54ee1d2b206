import asyncio
import random
from collections import Counter

import pytest
from django.urls import reverse

from draftline.core.errors import DraftlineError
from draftline.core.lanes import Lane, Stranger
from draftline.server.lanes import Lanes


def outcomes(lane, callers):
    """All ask at once. Returns those that ran, in order, and those that were refused."""
    ran, refused = [], []

    async def ask(caller):
        try:
            async with lane.slot(caller):
                ran.append(caller)
                await asyncio.sleep(0)
        except DraftlineError as error:
            assert (error.status, "retry-after" in error.headers) == (503, True)
            refused.append(caller)

    async def story():
        await asyncio.gather(*map(ask, callers))

    asyncio.run(story())
    return ran, refused


def test_callers_take_turns_and_a_full_queue_cuts_the_longest_line():
    assert outcomes(Lane("pages", 1, most_waiting=5), "aaaaaaaabc") == (list("aabcaa"), list("aaaa"))


def test_strangers_cannot_keep_out_a_known_caller():
    strangers = [Stranger(str(number)) for number in range(9)]
    ran, _ = outcomes(Lane("pages", 1, most_waiting=3), [*strangers[:6], "known", *strangers[6:]])
    assert ran == [*strangers[:3], "known"]


def test_one_caller_leaves_half_of_the_slots_and_gives_up_after_its_wait():
    async def story():
        lane = Lane("exports", 4, most_waiting=4, wait_seconds=0.01)
        async with lane.slot("a"), lane.slot("a"):
            with pytest.raises(DraftlineError, match="too many exports"):
                await lane.slot("a").__aenter__()
            async with lane.slot("b"), lane.slot("b"):
                return lane._waiting

    assert asyncio.run(story()) == 0


@pytest.mark.parametrize("seed", range(5))
def test_no_slot_is_lost_or_overbooked_whenever_a_request_is_cancelled(seed):
    lane, rng, running, peaks = Lane("pages", 4, most_waiting=6), random.Random(seed), Counter(), set()

    async def ask(caller):
        async with lane.slot(caller):
            running[caller] += 1
            peaks.add((running.total(), running[caller]))
            try:
                for _ in range(rng.randrange(12)):
                    await asyncio.sleep(0)
            finally:
                running[caller] -= 1

    async def story():
        tasks = []
        for _ in range(500):
            tasks.append(asyncio.create_task(ask(rng.choice("aabcd"))))
            if rng.random() < 0.4:
                rng.choice(tasks[-10:]).cancel()
            await asyncio.sleep(0)
        return {type(each) for each in await asyncio.gather(*tasks, return_exceptions=True)}

    assert asyncio.run(story()) <= {type(None), DraftlineError, asyncio.CancelledError}
    assert max(peaks) == (4, 2) and max(own for _, own in peaks) == 2
    assert (lane._running, lane._lines, lane._waiting) == ({}, {}, 0)


def test_each_kind_of_request_has_its_lane():
    lanes = Lanes()
    kinds = {
        lanes.heartbeats: ["POST /api/v1/fleet/heartbeat"],
        lanes.workers: ["POST /api/v1/fleet/join", "GET /api/v1/fleet/drafters/1/config.json/0"],
        lanes.reads: ["GET /v1/models", "GET /v1/models/a.json", "POST /v1/credits/redeem"],
        lanes.files: ["POST /v1/files", "DELETE /v1/files/a", "POST /batches/", "POST /batches/files/a/delete/"],
        lanes.passwords: [f"POST {reverse(name)}" for name in ("account_login", "account_signup", "admin:login")],
        lanes.providers: [
            f"GET {reverse('sso_callback', args=['acme'])}",
            *(f"POST {reverse(name)}" for name in ("sso", "set_provider")),
            *(f"POST {reverse(name, args=[1])}" for name in ("sso_start", "prove_domain")),
        ],
        lanes.pages: ["GET /", "GET /accounts/login/", "POST /api/v1/keys", "GET /static/a.json"],
        lanes.exports: [
            *(f"GET /api/v1/{path}" for path in ("export", "requests.csv", "requests.json", "traffic/requests")),
            *(f"GET /{path}" for path in ("privacy/export/", "privacy/export-all/", "spend/export.csv")),
            *(f"GET /{path}" for path in ("requests/export.json", "statements/2026-01.pdf", "api/v1/usage.csv")),
        ],
    }
    assert [each for lane, its in kinds.items() for each in its if lanes.for_request(*each.split()) is not lane] == []


@pytest.mark.parametrize(("alone_seconds", "order"), [(60, "aabb"), (0.001, "abba")])
def test_a_request_starts_beside_another_only_once_that_has_had_its_head_start(alone_seconds, order):
    lane, seen = Lane("pages", 4, most_waiting=0, alone_seconds=alone_seconds), []

    async def ask(caller, seconds):
        async with lane.slot(caller):
            seen.append(caller)
            await asyncio.sleep(seconds)
            seen.append(caller)

    async def story():
        await asyncio.gather(ask("a", 0.3), ask("b", 0))

    asyncio.run(story())
    assert "".join(seen) == order
