"""A worker's slots follow what its cache holds."""

import random
from statistics import fmean

import pytest

from draftline.catalogue.snapshot import load_fleet
from draftline.fleet import load, overview, slots
from draftline.fleet.models import Pool, Worker
from draftline.fleet.pools import gauges
from draftline.fleet.workers import uptime

PRESSED = {"running": 8, "waiting": 24, "cache_usage": 0.97}


def simulate(fit, stated, *, holds, demand, readings, chance):
    """A worker whose cache holds about `holds` requests, each of its own size. Returns its fit, and each reading."""
    history = []
    for _ in range(readings):
        sent = min(demand, slots.effective(stated, fit.limit) or demand)
        running = usage = 0
        while running < sent and usage + (size := chance.uniform(0.7, 1.3) / holds) <= 1:
            running, usage = running + 1, usage + size
        history.append({"running": running, "waiting": sent - running, "cache_usage": usage})
        fit = slots.adjust(fit, stated, history[-1])
    return fit, history


@pytest.mark.parametrize("stated", [64, 0])
@pytest.mark.parametrize("holds", [4, 16, 40])
@pytest.mark.parametrize("seed", range(3))
def test_waiting_leaves_the_worker_without_idling_it_and_slots_come_back(seed, holds, stated):
    chance = random.Random(seed)
    fit, history = simulate(slots.CacheLimit(), stated, holds=holds, demand=100, readings=200, chance=chance)
    assert history[0]["waiting"] > 20
    assert fmean(each["waiting"] for each in history[20:]) < 1
    assert fmean(each["running"] for each in history[20:]) > 0.75 * holds
    fit, _ = simulate(fit, stated, holds=2000, demand=100, readings=30, chance=chance)  # requests have become short
    assert slots.effective(stated, fit.limit) == stated


@pytest.mark.parametrize(
    "readings",
    [
        [PRESSED, PRESSED, {**PRESSED, "waiting": 0}] * 5,
        [{"running": 2, "waiting": 9, "cache_usage": 0.3}] * 15,
        [{"running": 0, "waiting": 1, "cache_usage": 0.95}] * 15,
        [{"running": 8, "waiting": 24}] * 15,
    ],
    ids=["for a moment", "behind a long prompt", "with nothing running", "no figure for the cache"],
)
def test_other_waiting_takes_no_slot_away(readings):
    fit = slots.CacheLimit()
    for figures in readings:
        fit = slots.adjust(fit, 32, figures)
        assert slots.effective(32, fit.limit) == 32


@pytest.mark.parametrize("stated", [32, 0])
def test_gateways_scaling_and_staff_all_use_the_slots_that_fit(db, stated):
    pool = Pool.objects.create(name="main", max_workers=9, target_load_percent=100, worker_concurrency=32)
    worker = Worker.objects.create(pool=pool, url="http://127.0.0.1:1", max_concurrency=stated)
    for _ in range(slots.READINGS_TO_SHRINK):
        worker = uptime.record(worker.pk, PRESSED)
    [listing] = load_fleet().pools[pool.pk][1]
    assert (listing.max_concurrency, worker.max_concurrency) == (8, stated)
    assert load.wanted_workers(pool, Worker.objects.all(), load.PoolLoad(demand=32)) == 4
    assert b'draftline_pool_slots{pool="main"} 8.0' in gauges.exposition()
    assert overview.of_workers([worker])[0].load_summary.startswith("0 of 8 ")
