import pytest
from django.db.models import F
from django.utils import timezone

from draftline.usage import audit, rollups
from draftline.usage.models import Receipt, Rollup
from draftline_billing.models import Grant, Hold, LedgerEntry, Spend, Wallet
from tests.support.ledger import unguarded_ledger

pytestmark = pytest.mark.postgres


def bump(rows, field):
    rows.update(**{field: F(field) + 1})


def stray_hold(wallet):
    now = timezone.now()
    Hold.objects.create(id="stray", wallet=wallet, amount_nanos=5, created_at=now, lease_ends_at=now)


unrolled = Receipt.objects.filter(rolled_up=False)
CORRUPTIONS = {
    "the ledger sums": lambda wallet: bump(Wallet.objects.filter(pk=wallet.pk), "balance_nanos"),
    "the grants sum": lambda wallet: bump(Grant.objects, "remaining_nanos"),
    "the open holds sum": stray_hold,
    "the charges sum": lambda wallet: bump(Wallet.objects.filter(pk=wallet.pk), "spent_nanos"),
    "less any debt": lambda wallet: bump(Wallet.objects.filter(pk=wallet.pk), "debt_nanos"),
    "the days that budgets count": lambda wallet: bump(Spend.objects, "spent_nanos"),
    "the refunds and disputes sum": lambda wallet: bump(Grant.objects, "refunded_nanos"),
    "does not follow from": lambda wallet: bump(LedgerEntry.objects.filter(kind="grant"), "balance_after_nanos"),
    "has no charge equal to its cost": lambda wallet: bump(unrolled.all(), "cost_nanos"),
    "has no charged request": lambda wallet: unrolled.all().delete(),
    "roll-up of the minute": lambda wallet: bump(Rollup.objects.filter(period="minute"), "completion_tokens"),
    "roll-up of the hour": lambda wallet: Rollup.objects.filter(period="hour").delete(),
    "roll-up of the day": lambda wallet: Receipt.objects.update(rolled_up=False),
}


@pytest.fixture
def busy(owner, stranger):
    owner.give("1")
    for outcome in ("completed", "hung_up", "failed"):
        owner.spend(outcome=outcome)
    rollups.roll_up()
    owner.spend()
    return owner.organisation


def test_sound_books_pass(busy):
    assert audit.check_books() == audit.AuditResult(wallets=2, faults=[])


@pytest.mark.parametrize("fault", CORRUPTIONS)
def test_each_kind_of_corruption_is_caught_and_named(busy, fault):
    with unguarded_ledger():
        CORRUPTIONS[fault](busy.wallet)
    faults = audit.check_books().faults
    assert any(fault in found for found in faults), faults
    assert all(found.startswith(f"{busy.slug}: ") for found in faults)
