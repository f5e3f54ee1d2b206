from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from draftline_billing.ledger.holds import Cover
from draftline_billing.models import LedgerEntry

pytestmark = pytest.mark.postgres


def test_a_hold_takes_what_is_wanted_or_what_is_left(purse):
    purse.add(100)
    assert purse.take("a", 70) == Cover(70, limit_nanos=100)
    assert purse.take("b", 70, least=31) == Cover(None, limit_nanos=100)
    assert purse.take("b", 70, least=30) == Cover(30, limit_nanos=100)
    assert purse.read() == (100, 100)


def test_a_hold_grows_into_what_another_gives_back(purse):
    purse.add(100)
    purse.take("a", 70)
    purse.take("b", 30)
    assert [purse.resize(*order).held_nanos for order in [("b", 90), ("a", 20), ("b", 90)]] == [30, 20, 80]


def test_a_charge_never_exceeds_its_hold(purse):
    purse.add(100)
    purse.take("a", 30)
    assert (purse.settle("a", 31), purse.read()) == (30, (70, 0))


def test_a_hold_closes_once(purse):
    purse.add(100)
    purse.take("a", 30)
    assert [purse.settle("a", 10), purse.settle("a", 10), purse.resize("a", 50).held_nanos] == [10, None, None]
    assert purse.read() == (90, 0)


def test_a_free_request_leaves_no_ledger_entry(purse):
    purse.add(100)
    purse.take("a", 30)
    assert (purse.settle("a", 0), LedgerEntry.objects.filter(kind="charge").count()) == (0, 0)


def test_a_lapsed_lease_frees_its_credit_and_cannot_come_back(purse):
    purse.add(100)
    purse.take("a", 100)
    purse.end_lease("a")
    assert purse.take("b", 60).held_nanos == 60
    assert (purse.resize("a", 10).held_nanos, purse.settle("a", 10), purse.read()) == (None, None, (100, 60))


def test_reading_a_balance_applies_a_lapsed_lease(purse):
    purse.add(100)
    purse.take("a", 100)
    purse.end_lease("a")
    assert purse.read() == (100, 0)


@pytest.mark.django_db(transaction=True)
def test_racing_connections_spend_exactly_what_there_is(purse):
    def spend(number):
        try:
            return purse.take(str(number), 7, least=7).held_nanos and purse.settle(str(number), 7)
        finally:
            connection.close()

    purse.add(100)
    with ThreadPoolExecutor(8) as threads:
        charges = list(threads.map(spend, range(40)))
    assert (charges.count(7), purse.read()) == (14, (2, 0))
