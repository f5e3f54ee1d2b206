from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from django.db import connection
from django.utils import timezone

from draftline.reports import over_time
from draftline.usage import audit, histograms, rollups, settling
from draftline.usage.models import Receipt, Rollup
from draftline_billing.ledger import holds
from draftline_billing.ledger.journal import open_journal
from draftline_billing.models import Hold

pytestmark = pytest.mark.postgres

MIDNIGHT = datetime(2026, 3, 1, tzinfo=UTC)


def spend_at(person, moment, **facts):
    Receipt.objects.filter(pk=person.spend(**facts).pk).update(settled_at=moment)


def report(person, period, **filters):
    minute = timedelta(minutes=1)
    edges = over_time.edges_of(Rollup.Period(period), MIDNIGHT - minute, MIDNIGHT + minute)
    return over_time.between(person.organisation, edges, over_time.Group(**filters))


@pytest.mark.parametrize(("period", "requests"), [("minute", [1, 2, 0]), ("hour", [1, 2]), ("day", [1, 2])])
def test_a_report_is_the_same_before_and_after_rolling_up(owner, stranger, period, requests):
    for person in (owner, stranger):
        person.give("1")
        spend_at(person, MIDNIGHT - timedelta(microseconds=1), steps=10, accepted=20, first_token_ms=40)
        spend_at(person, MIDNIGHT, decode_ms=500, decode_tokens=49, model="other")
        spend_at(person, MIDNIGHT, outcome="failed")
    before = report(owner, period)
    assert [bucket.requests for bucket in before.buckets.values()] == requests
    total = before.total
    assert (total.errors, total.cost_nanos, total.written_off_nanos) == (1, 400_000, 200_000)
    assert (total.acceptance_length, total.tokens_per_second) == (3, 98)
    assert [rollups.roll_up(), rollups.roll_up()] == [6, 0]
    assert report(owner, period) == before
    assert report(owner, period, model="other").total.requests == 1
    assert report(owner, period, key=stranger.key.pk).total.requests == 0


def test_a_receipt_that_commits_late_is_still_added(owner):
    owner.give("1")
    spend_at(owner, MIDNIGHT + timedelta(seconds=30))
    rollups.roll_up()
    spend_at(owner, MIDNIGHT)
    Receipt.objects.filter(rolled_up=False).update(id=0)  # older by id as well as by time
    rollups.roll_up()
    assert list(Rollup.objects.values_list("requests", flat=True)) == [2, 2, 2]


def test_roll_ups_that_run_at_once_add_each_receipt_once(transactional_db, owner, monkeypatch):
    def roll_up(_):
        try:
            return rollups.roll_up()
        finally:
            connection.close()

    monkeypatch.setattr(rollups, "BATCH_RECEIPTS", 3)
    owner.give("1")
    for _ in range(30):
        owner.spend()
    with ThreadPoolExecutor(4) as threads:
        assert sum(threads.map(roll_up, range(4))) == 30
    assert audit.check_books().faults == []


def test_a_quantile_is_within_five_percent():
    histogram = {}
    for value in range(1, 1001):
        histograms.add(histogram, histograms.of(value))
    assert [histograms.quantile(histogram, share) for share in (0.1, 0.5)] == pytest.approx([100, 500], rel=0.05)


def test_the_sweep_writes_off_a_request_whose_gateway_died(owner):
    owner.give("1")
    wallet_id, facts = owner.organisation.wallet_id, owner.facts()
    with open_journal([wallet_id]) as journal:
        holds.take(journal, wallet_id, facts["request_id"], least_nanos=1, wanted_nanos=10**6, notes=facts)
    settling.sweep()
    assert not Receipt.objects.exists()
    Hold.objects.update(lease_ends_at=timezone.now())
    settling.sweep()
    receipt = Receipt.objects.get()
    assert (receipt.outcome, receipt.cost_nanos, receipt.written_off_nanos) == ("failed", 0, 200_000)
    assert (owner.balance().balance_nanos, owner.balance().reserved_nanos, Hold.objects.count()) == (10**9, 0, 0)
