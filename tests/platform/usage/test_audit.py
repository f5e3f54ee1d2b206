import pytest
from django.db.models import F
from django.utils import timezone

from draftline.statements.models import Issued
from draftline.usage import audit, rollups
from draftline.usage.models import MonthlyCharge, Receipt, Rollup
from draftline_billing.models import Grant, Hold, LedgerEntry, Spend, Wallet
from tests.support.database import recorded_sql
from tests.support.ledger import unguarded_ledger
from tests.support.people import person

pytestmark = pytest.mark.postgres


def bump(rows, field):
    rows.update(**{field: F(field) + 1})


def stray_hold(wallet):
    now = timezone.now()
    Hold.objects.create(id="stray", wallet=wallet, amount_nanos=5, created_at=now, lease_ends_at=now)


def wrong_statement(wallet):
    now = timezone.now()
    month = now.date().replace(day=1)
    figures = {"charges_nanos": wallet.spent_nanos, "closing_nanos": wallet.balance_nanos + 1}
    Issued.objects.create(organisation=wallet.organisation, month=month, issued_at=now, **figures)


def empty_rollup(wallet):
    cell = Rollup.objects.filter(period="minute").values("period", "starts_at", "organisation_id", "key_id")[0]
    Rollup.objects.create(**cell, model="stray")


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
    "differs from its requests": empty_rollup,
    "roll-up of the hour": lambda wallet: Rollup.objects.filter(period="hour").delete(),
    "roll-up of the day": lambda wallet: Receipt.objects.update(rolled_up=False),
    "but usage sums to": lambda wallet: bump(Rollup.objects.filter(period="day"), "cost_nanos"),
    "the lines of": lambda wallet: bump(MonthlyCharge.objects, "cost_nanos"),
    "the statement that was issued": wrong_statement,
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


@pytest.mark.parametrize(
    ("wallets", "entries", "batches"), [(500, 1000, 1), (1, 1000, 4), (2, 1000, 2), (500, 0, 4), (500, 4, 2)]
)
def test_a_fault_names_its_own_organisation_in_any_batch(busy, stranger, wallets, entries, batches, monkeypatch):
    monkeypatch.setattr(audit, "BATCH_WALLETS", wallets)
    monkeypatch.setattr(audit, "BATCH_ENTRIES", entries)
    last = person("last@example.net")
    for each in (stranger, last):
        each.give("1")
        each.spend()
    rollups.roll_up()
    # One too many here and one too few there: a sum over the batch would not show it.
    stranger.organisation.rollups.filter(period="hour").update(requests=2)
    last.organisation.rollups.filter(period="hour").update(requests=0)
    Wallet.objects.create(spent_nanos=0, balance_nanos=1)
    with recorded_sql() as statements:
        result = audit.check_books()
    assert sum("usage_retention" in each for each in statements) == batches  # it is read once a batch
    named = [fault.split(": ")[0] for fault in result.faults]
    assert named == [stranger.organisation.slug, last.organisation.slug, *[str(Wallet.objects.latest("pk"))] * 2]
    assert f"the hour from {last.organisation.rollups.get(period='hour').starts_at:%Y-%m-%d %H:%M} " in result.faults[1]
    assert result.wallets == 4


def test_more_wallets_take_no_more_queries(busy):
    with recorded_sql() as few:
        audit.check_books()
    for number in range(5):
        person(f"person{number}@example.net").give("1")
    with recorded_sql() as many:
        assert audit.check_books() == audit.AuditResult(wallets=7)
    assert len(many) == len(few)
