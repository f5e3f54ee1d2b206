from datetime import timedelta

import pytest
from django.db.models import F
from django.utils import timezone

from draftline.usage import audit, retention, rollups
from draftline.usage.models import Receipt, Rollup
from draftline_billing.models import LedgerEntry
from tests.support.past import on_day

pytestmark = pytest.mark.postgres


@pytest.fixture
def recent(owner, settings, monkeypatch):
    """The last of four receipts. The others are older than the retention period."""
    settings.RETENTION_DAYS = 30
    monkeypatch.setattr(retention, "BATCH_ROWS", 2)
    with on_day(1, timezone.now() - timedelta(days=91)):
        owner.give("1")
    for days in (90, 32, 32, 30):
        with on_day(1, timezone.now() - timedelta(days)):
            receipt = owner.spend()
    return receipt


def test_old_receipts_go_while_the_ledger_and_the_days_stay(recent, settings):
    rollups.roll_up()
    retention.delete_old_usage()
    assert list(Receipt.objects.all()) == [recent]
    assert sorted(Rollup.objects.values_list("period", flat=True)) == ["day", "day", "day", "hour", "minute"]
    assert (LedgerEntry.objects.count(), audit.check_books().faults) == (5, [])

    settings.RETENTION_DAYS = 400
    retention.delete_old_usage()
    assert audit.check_books().faults == []


def test_a_receipt_stays_until_it_has_been_rolled_up(recent):
    retention.delete_old_usage()
    assert (Receipt.objects.count(), audit.check_books().faults) == (4, [])


def test_the_audit_still_checks_the_cost_of_days_whose_receipts_are_gone(recent):
    rollups.roll_up()
    retention.delete_old_usage()
    Rollup.objects.filter(starts_at__lt=retention.kept_from()).update(cost_nanos=F("cost_nanos") + 1)
    assert "but usage sums to" in audit.check_books().faults[0]
