from datetime import timedelta

import pytest
from django.core.management.color import no_style
from django.db import IntegrityError, connection, transaction
from django.utils import timezone

from draftline_billing.errors import BillingError
from draftline_billing.ledger import grants, wallets
from draftline_billing.models import LedgerEntry, Wallet

pytestmark = pytest.mark.postgres


def test_spending_takes_the_soonest_expiry_then_free_credit_then_paid(purse):
    paid, free = purse.add(10, "purchase"), purse.add(10, "promo")
    later, sooner = (purse.add(10, "purchase", expires_at=timezone.now() + timedelta(days)) for days in (9, 2))
    assert wallets.read(purse.id).grants == [sooner, later, free, paid]
    purse.take("a", 35)
    purse.settle("a", 35)
    shares = LedgerEntry.objects.get(kind="charge").grant_shares
    assert shares == [[sooner.pk, -10], [later.pk, -10], [free.pk, -10], [paid.pk, -5]]


def test_a_grant_is_made_once_for_each_key(purse):
    first, again = (grants.add(purse.id, 10, "admin", key="once") for _ in range(2))
    assert (first[1], again, purse.read()) == (True, (first[0], False), (10, 0))
    with pytest.raises(BillingError, match="different grant"):
        grants.add(purse.id, 11, "admin", key="once")


@pytest.mark.parametrize("nanos", [0, -1, 10**18])
def test_an_absurd_grant_is_refused(purse, nanos):
    with pytest.raises(BillingError):
        purse.add(nanos)


def test_reading_a_balance_applies_a_due_expiry(purse):
    purse.add(5)
    purse.expire(purse.add(10))
    assert purse.read() == (5, 0)
    assert LedgerEntry.objects.get(kind="expiry").amount_nanos == -10


def test_the_sweep_expires_credit_that_nobody_reads(purse):
    purse.expire(purse.add(10))
    wallets.apply_what_is_due()
    assert Wallet.objects.get(pk=purse.id).balance_nanos == 0


def test_expiry_leaves_held_credit_until_its_hold_closes(purse):
    grant = purse.add(100)
    purse.take("a", 30)
    purse.expire(grant)
    assert purse.read() == (30, 30)
    assert purse.resize("a", 40).held_nanos == 30
    assert purse.take("b", 1).held_nanos is None
    assert (purse.settle("a", 12), purse.read()) == (12, (0, 0))


@pytest.mark.parametrize("end", ["expiry", "revocation"])
def test_ended_credit_pays_for_the_requests_that_were_running_and_no_others(purse, end):
    ending, lasting = purse.add(100, expires_at=timezone.now() + timedelta(1)), purse.add(100)
    purse.take("earlier", 30)
    (purse.expire if end == "expiry" else grants.revoke)(ending)
    purse.take("later", 50)
    assert purse.read() == (130, 80)
    purse.settle("later", 7)
    purse.settle("earlier", 12)
    assert [(grant, grant.remaining_nanos) for grant in wallets.read(purse.id).grants] == [(lasting, 93)]
    assert [entry.amount_nanos for entry in LedgerEntry.objects.filter(kind=end).order_by("pk")] == [-70, -18]


@pytest.mark.parametrize(
    "statement", ["UPDATE billing_ledgerentry SET amount_nanos = 1", "DELETE FROM billing_ledgerentry", "TRUNCATE"]
)
def test_the_database_refuses_to_change_the_ledger(purse, statement):
    purse.add(10)
    connection.check_constraints()
    if statement == "TRUNCATE":  # which SQLite spells as a DELETE
        statement = connection.ops.sql_flush(no_style(), ["billing_ledgerentry"], allow_cascade=True)[0]
    with pytest.raises(IntegrityError, match="append-only"), transaction.atomic():
        connection.cursor().execute(statement)


def test_the_database_refuses_to_reserve_more_than_the_balance(purse):
    with pytest.raises(IntegrityError), transaction.atomic():
        Wallet.objects.update(reserved_nanos=1)
