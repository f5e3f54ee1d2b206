from datetime import UTC, date, datetime, timedelta

import pytest

from draftline.credit import adjustments
from draftline.fleet.models import Uptime
from draftline.fleet.pools import pools
from draftline.reports import margins
from draftline.reports.margins import Earnings
from draftline.usage import rollups
from draftline.usage.models import Receipt
from tests.support.service_tiers import DEFERRED, FLEX, LINE

DAY = date(2026, 3, 2)
MIDNIGHT = datetime(2026, 3, 2, tzinfo=UTC)
TICK = timedelta(microseconds=1)


@pytest.fixture
def spend(owner):
    owner.give("1")

    def spend(when=MIDNIGHT, **facts):
        Receipt.objects.filter(pk=owner.spend(**facts).pk).update(settled_at=when)

    return spend


def of_the_day():
    return margins.report(start=DAY, end=DAY)


def test_a_pools_margin_is_its_charges_less_its_gpus_whether_or_not_they_are_rolled_up(spend):
    spend()
    rollups.roll_up()
    spend()
    spend(outcome="failed")
    for url in ("a", "b"):
        Uptime.objects.create(day=DAY, pool="main", url=url, gpu_seconds=2700, cost_nanos=45_000)
    before = of_the_day()
    [main] = before.pools
    assert main == Earnings(
        "main", 400_000, written_off_nanos=200_000, tokens=450, gpu_seconds=5400, gpu_cost_nanos=90_000
    )
    assert (main.gpu_hours, main.margin_nanos, main.margin_share) == (1.5, 310_000, 0.775)
    assert main.cost_per_million_tokens_nanos == 200_000_000
    rollups.roll_up()
    assert of_the_day() == before


def test_a_refunded_request_is_no_revenue_of_its_day(spend):
    for when in (MIDNIGHT, MIDNIGHT, MIDNIGHT - TICK):
        spend(when)
    for receipt in Receipt.objects.order_by("pk")[1:]:
        adjustments.refund(receipt, None, reason="Sorry")
    for _ in range(2):
        assert of_the_day().pools == [Earnings("main", 200_000, tokens=300)]
        rollups.roll_up()


def test_a_day_runs_from_midnight_to_midnight_in_utc(spend):
    for moment in (MIDNIGHT, MIDNIGHT + timedelta(days=1)):
        spend(moment - TICK)
        spend(moment)
    for days in (-1, 0, 1):
        Uptime.objects.create(day=DAY + timedelta(days), pool="main", url="a", cost_nanos=7)
    for _ in range(2):
        total = of_the_day().total
        assert (total.revenue_nanos, total.gpu_cost_nanos) == (400_000, 7)
        rollups.roll_up()


def test_idle_pools_and_removed_ones_are_listed_and_add_up(spend):
    pools.named("idle")
    spend(pool="removed")
    spend(pool="", outcome="refused", prompt_tokens=0, completion_tokens=0)
    Uptime.objects.create(day=DAY, pool="wasted", url="a", gpu_seconds=1, cost_nanos=300_000)
    report = of_the_day()
    assert [(each.pool, each.margin_nanos, each.margin_share) for each in report.pools] == [
        ("idle", 0, None),
        ("removed", 200_000, 1),
        ("wasted", -300_000, None),
    ]
    assert (report.total.margin_share, report.pools[2].cost_per_million_tokens_nanos) == (-0.5, None)


def test_a_number_of_days_ends_with_today(db, monkeypatch):
    monkeypatch.setattr(margins, "database_now", lambda: MIDNIGHT)
    assert (margins.report(days=1).start, margins.report(days=1).end) == (DAY, DAY)
    assert margins.report().start == DAY - timedelta(days=29)


@pytest.mark.postgres
def test_use_is_split_into_live_batch_and_idle_and_batches_add_their_revenue_less_their_workers(spend):
    spend(slot_ms=20_000)
    spend(**LINE, slot_ms=30_000)
    rollups.roll_up()
    spend(outcome="failed", slot_ms=10_000)
    for facts in (DEFERRED, FLEX, FLEX):
        spend(**facts, slot_ms=5000)
    adjustments.refund(Receipt.objects.latest("pk"), None, reason="Sorry")
    Uptime.objects.create(day=DAY, pool="main", url="a", slot_seconds=100, cost_nanos=90_000, backlog_cost_nanos=30_000)
    for _ in range(2):
        for margin in (of_the_day().total, *of_the_day().pools):
            assert margin.use == (0.3, 0.45, 0.25)
            assert (margin.batch_revenue_nanos, margin.batch_margin_nanos) == (200_000, 170_000)
            assert (margin.margin_nanos, margin.written_off_nanos, margin.tokens) == (310_000, 300_000, 750)
        rollups.roll_up()


@pytest.mark.postgres
def test_a_day_whose_slots_were_not_recorded_is_neither_idle_nor_busy(spend):
    next_day = DAY + timedelta(days=1)
    spend(slot_ms=9000)
    Uptime.objects.create(day=DAY, pool="main", url="a", gpu_seconds=86_400)
    spend(MIDNIGHT + timedelta(days=1), slot_ms=1000)
    Uptime.objects.create(day=next_day, pool="main", url="a", gpu_seconds=1, slot_seconds=4)
    for _ in range(2):
        assert of_the_day().total.use is None
        assert margins.report(start=DAY, end=next_day).total.use == (0.25, 0, 0.75)
        rollups.roll_up()


def test_a_pool_that_ran_more_than_its_slots_was_never_idle():
    assert Earnings(slot_seconds=1, live_slot_ms=3000, batch_slot_ms=1000).use == (0.75, 0.25, 0)
