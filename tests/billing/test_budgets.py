from datetime import UTC, date, datetime, timedelta

import pytest

from draftline_billing.ledger import budgets
from draftline_billing.models import WHOLE_WALLET

pytestmark = pytest.mark.postgres


@pytest.fixture
def clock(purse, monkeypatch):
    """Ten seconds before a month ends."""
    now = [datetime(2028, 2, 29, 23, 59, 50, tzinfo=UTC)]
    for name in ("ledger.journal.clock", "ledger.budgets.database_now"):
        monkeypatch.setattr(f"draftline_billing.{name}", lambda: now[0])
    purse.add(1000)
    return now


def spend(purse, name, nanos, spender="a"):
    return purse.take(name, nanos, spender=spender).held_nanos and purse.settle(name, nanos)


def test_a_budget_bounds_holds_and_counts_what_was_spent_before_it(purse, clock):
    spend(purse, "earlier", 30)
    budgets.set_budget(purse.id, "a", "daily", 100)
    assert [purse.take(name, 50, spender="a").held_nanos for name in "xyz"] == [50, 20, None]
    assert purse.resize("x", 60).held_nanos == 50
    assert purse.take("other", 500, spender="b").held_nanos == 500
    standing = purse.take("z", 1, spender="a").budget
    assert (standing.spent_nanos, standing.held_nanos, standing.remaining_nanos) == (30, 70, 70)


def test_a_cap_binds_every_spender(purse, clock):
    budgets.set_budget(purse.id, WHOLE_WALLET, "monthly", 100)
    assert [spend(purse, name, 60, spender=name) for name in "abc"] == [60, 40, None]
    assert budgets.read(purse.id, WHOLE_WALLET).resets_at == datetime(2028, 3, 1, tzinfo=UTC)


@pytest.mark.parametrize(("period", "next_day"), [("daily", 100), ("monthly", 100), ("total", 20)])
def test_a_request_counts_in_the_period_of_its_admission(purse, clock, period, next_day):
    budgets.set_budget(purse.id, "a", period, 100)
    purse.take("late", 80, spender="a")
    clock[0] += timedelta(seconds=20)
    assert purse.take("early", 500, spender="a").held_nanos == next_day
    purse.settle("late", 80)
    assert budgets.read(purse.id, "a").spent_nanos == 100 - next_day


def test_a_lapsed_lease_gives_its_budget_back(purse, clock):
    budgets.set_budget(purse.id, "a", "total", 100)
    purse.take("lost", 100, spender="a")
    clock[0] += timedelta(seconds=31)
    assert purse.take("next", 500, spender="a").held_nanos == 100


def test_lowering_a_budget_leaves_running_requests_what_they_hold(purse, clock):
    budgets.set_budget(purse.id, "a", "daily", 100)
    purse.take("running", 80, spender="a")
    budgets.set_budget(purse.id, "a", "daily", 10)
    assert (purse.resize("running", 90).held_nanos, purse.settle("running", 80)) == (80, 80)
    budgets.set_budget(purse.id, "a", "daily", None)
    assert spend(purse, "free again", 500) == 500


def test_december_ends_in_the_next_year():
    assert budgets.span("monthly", date(2026, 12, 31)) == (date(2026, 12, 1), date(2027, 1, 1))
