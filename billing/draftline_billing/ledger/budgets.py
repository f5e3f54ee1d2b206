"""Budgets: limits on what a spender or a wallet may spend in a period.

A budget is held and spent as a wallet is. A request counts in the period in which it was admitted.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from typing import Any

from django.db import transaction
from django.db.models import OuterRef, Q, QuerySet, Subquery, Sum
from msgspec import Struct

from draftline_billing import sql
from draftline_billing.database import database_now, execute, utc_today
from draftline_billing.errors import BillingError
from draftline_billing.models import WHOLE_WALLET, Budget, Hold, Spend, Wallet
from draftline_billing.sql import Rows, Statement

_EVER = date(1970, 1, 1), date(9000, 1, 1)
_EDGE = "date(CASE period WHEN 'daily' THEN %s WHEN 'monthly' THEN %s ELSE %s END)"
# A date stands for its midnight in UTC, which is the time zone of Django's connections.
_STATUSES = f"""
    SELECT id, wallet_id, spender, period, limit_nanos,
        (SELECT CAST(sum(spent_nanos) AS bigint) FROM billing_spend
            WHERE wallet_id = budget.wallet_id AND spender = budget.spender AND day >= starts_on AND day < resets_on),
        (SELECT CAST(sum(amount_nanos) AS bigint) FROM billing_hold
            WHERE wallet_id = budget.wallet_id AND budget.spender IN ('{WHOLE_WALLET}', spender) AND NOT lapsed
            AND created_at >= starts_on AND created_at < resets_on)
    FROM (SELECT *, {_EDGE} AS starts_on, {_EDGE} AS resets_on FROM billing_budget) AS budget
    WHERE wallet_id IN %s AND spender IN %s"""

Owner = tuple[int, str]  # of a budget: a wallet's id and a spender


class BudgetStatus(Struct, frozen=True):  # several are made for each request, and a frozen dataclass is slow to make
    """What is spent and held of a budget in one of its periods."""

    budget: Budget
    starts_on: date
    resets_at: datetime | None
    spent_nanos: int
    held_nanos: int

    @property
    def remaining_nanos(self) -> int:
        return max(0, self.budget.limit_nanos - self.spent_nanos)

    @property
    def available_nanos(self) -> int:
        """What a new hold could take. Below zero if the limit was lowered under what is spent and held."""
        return self.budget.limit_nanos - self.spent_nanos - self.held_nanos


class BudgetTracker:
    """A journal's view of budgets: what is stored, plus what the journal has done and not yet written."""

    def __init__(self, wallet_ids: Collection[int], spenders: Collection[str]) -> None:
        self._wallet_ids, self._spenders = wallet_ids, set(spenders)
        self._stored: dict[date, dict[Owner, BudgetStatus]] = {}  # for the periods that hold each day
        self._held: dict[Owner, dict[date, int]] = defaultdict(lambda: defaultdict(int))
        self._spent: dict[Owner, dict[date, int]] = defaultdict(lambda: defaultdict(int))

    def read_ahead(self, moment: datetime) -> list[Statement]:
        """The statements that read what holds taken at about this time will need."""
        return [self._reading(_day_of(moment))] if self._spenders else []

    def count(self, hold: Hold, *, held_nanos: int, spent_nanos: int = 0) -> None:
        day = _day_of(hold.created_at)
        for owner in _owners_of(hold):
            self._held[owner][day] += held_nanos
            if spent_nanos:
                self._spent[owner][day] += spent_nanos

    def statuses(self, hold: Hold) -> list[BudgetStatus]:
        """The budgets that limit this hold."""
        if hold.spender not in self._spenders:
            self._spenders.add(hold.spender)
            self._stored.clear()
        if (day := _day_of(hold.created_at)) not in self._stored:
            sql.run_together([self._reading(day)])
        stored = self._stored[day]
        return [self._with_changes(owner, stored[owner]) for owner in _owners_of(hold) if owner in stored]

    def writes(self) -> list[Statement]:
        additions = {
            (*owner, day): {"spent_nanos": nanos} for owner, days in self._spent.items() for day, nanos in days.items()
        }
        return sql.add(Spend, ("wallet_id", "spender", "day"), ("spent_nanos",), additions)

    def _reading(self, day: date) -> Statement:
        def keep(rows: Rows) -> None:
            self._stored[day] = {(row[1], row[2]): _status_of(row, day) for row in rows}

        return Statement(_STATUSES, [*_edges(day), self._wallet_ids, {WHOLE_WALLET, *self._spenders}], keep)

    def _with_changes(self, owner: Owner, stored: BudgetStatus) -> BudgetStatus:
        budget, spent_nanos, held_nanos = stored.budget, stored.spent_nanos, stored.held_nanos
        for day, nanos in self._held[owner].items():  # a hold is released on each day that has a charge
            if span(budget.period, day)[0] == stored.starts_on:
                held_nanos += nanos
                spent_nanos += self._spent[owner].get(day, 0)
        return BudgetStatus(budget, stored.starts_on, stored.resets_at, spent_nanos, held_nanos)


@dataclass(frozen=True, slots=True)
class Spending:
    """What one spender has spent today, this month and ever, with its budget if it has one."""

    budget: Budget | None
    today: date
    nanos_by_period: dict[str, int]

    @property
    def spent_nanos(self) -> int | None:
        """What was spent in the budget's period. Like the next two, it is None where there is no budget."""
        return self.nanos_by_period[self.budget.period] if self.budget else None

    @property
    def remaining_nanos(self) -> int | None:
        return max(0, self.budget.limit_nanos - self.nanos_by_period[self.budget.period]) if self.budget else None

    @property
    def resets_at(self) -> datetime | None:
        if self.budget is None or self.budget.period == Budget.Period.TOTAL:
            return None
        return datetime.combine(span(self.budget.period, self.today)[1], time(), UTC)


@transaction.atomic
def set_budget(wallet_id: int, spender: str, period: Budget.Period, limit_nanos: int | None) -> None:
    """Set a budget, or with None remove it. It counts what was already spent in the period."""
    if limit_nanos is not None and limit_nanos < 0:
        raise BillingError("invalid_amount", "A budget cannot be negative.")
    wallet = Wallet.objects.select_for_update(no_key=True).get(pk=wallet_id)
    if limit_nanos is None:
        wallet.budgets.filter(spender=spender).delete()
    else:
        wallet.budgets.update_or_create(spender=spender, defaults={"period": period, "limit_nanos": limit_nanos})


def read(wallet_id: int, spender: str) -> BudgetStatus | None:
    """A budget's status now, or None if there is no such budget."""
    today = _day_of(database_now())
    rows = execute(_STATUSES, *_edges(today), [wallet_id], [spender])
    return _status_of(rows[0], today) if rows else None


@lru_cache
def span(period: str, day: date) -> tuple[date, date]:
    """The first day of the period that holds `day`, and the first day after it."""
    if period == Budget.Period.DAILY:
        return day, day + timedelta(days=1)
    if period == Budget.Period.MONTHLY:
        return day.replace(day=1), (day.replace(day=28) + timedelta(days=4)).replace(day=1)
    return _EVER


def spending_by_spender(wallet_id: int, spenders: Collection[str]) -> dict[str, Spending]:
    """Each spender's spending, in a fixed number of queries."""
    today = utc_today()
    budgets = {budget.spender: budget for budget in Budget.objects.filter(wallet=wallet_id, spender__in=spenders)}
    sums = {period: Sum("spent_nanos", filter=_within(period, today), default=0) for period in Budget.Period.values}
    spends = Spend.objects.filter(wallet=wallet_id, spender__in=spenders).values("spender").annotate(**sums)
    spent: dict[str, Any] = {row["spender"]: row for row in spends}
    return {
        spender: Spending(budgets.get(spender), today, {each: spent.get(spender, {}).get(each, 0) for each in sums})
        for spender in spenders
    }


def spending_of(wallet_id: int, spender: str) -> Spending:
    return spending_by_spender(wallet_id, [spender])[spender]


def with_spend(period: str, today: date) -> QuerySet[Any]:
    """Every wallet's budgets of one period, each with its `spent_nanos`, which is None if nothing was spent."""
    spends = Spend.objects.filter(_within(period, today), wallet=OuterRef("wallet"), spender=OuterRef("spender"))
    spent = Subquery(spends.values("wallet").annotate(nanos=Sum("spent_nanos")).values("nanos"))
    return Budget.objects.filter(period=period).annotate(spent_nanos=spent)


def _edges(day: date) -> list[date]:
    """The values for `_STATUSES` that say where each kind of period begins, and then where each ends."""
    return [span(period, day)[edge] for edge in (0, 1) for period in ("daily", "monthly", "total")]


def _status_of(row: tuple[Any, ...], day: date) -> BudgetStatus:
    pk, wallet_id, spender, period, limit_nanos, spent_nanos, held_nanos = row
    budget = sql.new_row(Budget, id=pk, wallet_id=wallet_id, spender=spender, period=period, limit_nanos=limit_nanos)
    return status_on(day, budget, spent_nanos or 0, held_nanos or 0)


def status_on(day: date, budget: Budget, spent_nanos: int, held_nanos: int = 0) -> BudgetStatus:
    first, after = span(budget.period, day)
    resets_at = None if (first, after) == _EVER else datetime.combine(after, time(), UTC)
    return BudgetStatus(budget, first, resets_at, spent_nanos, held_nanos)


def _owners_of(hold: Hold) -> list[Owner]:
    whole = hold.wallet_id, WHOLE_WALLET
    return [whole] if hold.spender == WHOLE_WALLET else [whole, (whole[0], hold.spender)]


def _day_of(moment: datetime) -> date:
    return moment.astimezone(UTC).date()


def _within(period: str, today: date) -> Q:
    first, after = span(period, today)
    return Q(day__gte=first, day__lt=after)
