from datetime import UTC, date, datetime, timedelta

import pytest

from draftline_billing.ledger import grants, statements

pytestmark = pytest.mark.postgres

NEW_YEAR = datetime(2028, 1, 1, tzinfo=UTC)
INSTANT = timedelta(microseconds=1)


@pytest.fixture
def clock(monkeypatch):
    now = [NEW_YEAR - INSTANT]
    for name in ("ledger.journal.clock", "database.database_now", "ledger.wallets.database_now"):
        monkeypatch.setattr(f"draftline_billing.{name}", lambda: now[0])
    return now


def read_all(purse):
    """Oldest first, each checked against itself and the one before."""
    purse.read()  # applies due expiries
    found, balance = [statements.read(purse.id, month) for month in reversed(statements.months(purse.id))], 0
    for each in found:
        assert each.opening_nanos == balance
        balance += sum(each.credits_by_source.values()) + sum(each.others_by_kind.values())
        assert each.closing_nanos == balance
    assert balance == purse.read()[0]
    return found


def test_every_kind_of_movement_lands_in_its_month_and_adds_up(purse, clock):
    bought = purse.add(1000, "purchase")
    purse.add(300, "promo", expires_at=NEW_YEAR + timedelta(days=40))
    clock[0] = NEW_YEAR
    purse.take("request", 7)
    purse.settle("request", 7)
    grants.revoke(purse.add(50))
    grants.take_back(bought, refunded_nanos=100, disputed_nanos=200)
    grants.take_back(bought, refunded_nanos=100, disputed_nanos=30)
    clock[0] = datetime(2028, 3, 5, tzinfo=UTC)

    december, january, february, march = read_all(purse)
    assert december.credits_by_source == {"promo": 300, "purchase": 1000, "admin": 0}
    assert january.credits_by_source == {"promo": 0, "purchase": 0, "admin": 50}
    moved = {"charge": -7, "expiry": 0, "revocation": -50, "refund": -100, "dispute": -30, "rent": 0, "rounding": 0}
    assert january.others_by_kind == moved
    assert february.opening_nanos == february.closing_nanos == 1163
    assert march.others_by_kind["expiry"] == -293
    assert [each.is_open for each in (december, january, february, march)] == [False, False, False, True]
    [summary] = statements.summaries(purse.id, [january.month])
    assert (summary.opening_nanos, summary.closing_nanos) == (1300, 1163)


def test_credit_that_pays_a_debt_counts_in_full(purse, clock):
    bought = purse.add(100, "purchase")
    purse.take("request", 100)
    purse.settle("request", 100)
    grants.take_back(bought, refunded_nanos=100, disputed_nanos=0)
    clock[0] = NEW_YEAR
    purse.add(60, "promo")
    january = read_all(purse)[-1]
    assert (january.opening_nanos, january.credits_by_source["promo"], january.closing_nanos) == (-100, 60, -40)


def test_a_clock_that_steps_back_over_midnight_loses_nothing(purse, clock):
    for nanos, moment in [(1, NEW_YEAR), (20, NEW_YEAR - INSTANT), (300, NEW_YEAR + INSTANT)]:
        clock[0] = moment
        purse.add(nanos)
    assert [each.closing_nanos for each in read_all(purse)] == [21, 321]


def test_a_new_wallet_has_one_empty_statement(purse, clock):
    assert [(each.month, each.closing_nanos) for each in read_all(purse)] == [(date(2027, 12, 1), 0)]
