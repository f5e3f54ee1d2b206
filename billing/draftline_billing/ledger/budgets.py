"""Budgets: limits on what a spender or a wallet may spend in a period.

A budget is held and spent as a wallet is. A request counts in the period in which it was admitted.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from django.db import transaction
from django.db.models import OuterRef, Q, QuerySet, Subquery, Sum

from draftline_billing.database import Value, add_to_rows, database_now, execute, select_rows, snapshot, utc_today
from draftline_billing.errors import BillingError
from draftline_billing.models import WHOLE_WALLET, Budget, Hold, Spend, Wallet

_EVER = date(1970, 1, 1), date(9000, 1, 1)


@dataclass(frozen=True, slots=True)
class BudgetStatus:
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
        self._spenders = {WHOLE_WALLET, *spenders}
        budgets = select_rows(Budget, "wallet_id IN %s AND spender IN %s", wallet_ids, self._spenders)
        self._budgets = {(budget.wallet_id, budget.spender): budget for budget in budgets}
        self._stored: dict[tuple[int, date], BudgetStatus] = {}
        self._held: dict[tuple[int, str], dict[date, int]] = defaultdict(lambda: defaultdict(int))
        self._spent: dict[tuple[int, str], dict[date, int]] = defaultdict(lambda: defaultdict(int))

    def count(self, hold: Hold, *, held_nanos: int, spent_nanos: int = 0) -> None:
        for spender in {WHOLE_WALLET, hold.spender}:
            self._held[hold.wallet_id, spender][_day_of(hold.created_at)] += held_nanos
            self._spent[hold.wallet_id, spender][_day_of(hold.created_at)] += spent_nanos

    def statuses(self, hold: Hold) -> list[BudgetStatus]:
        """The budgets that limit this hold."""
        if hold.spender not in self._spenders:
            raise ValueError(f"the journal was not opened for the spender {hold.spender}")
        owners = [(hold.wallet_id, spender) for spender in sorted({WHOLE_WALLET, hold.spender})]
        return [self._status(self._budgets[o], _day_of(hold.created_at)) for o in owners if o in self._budgets]

    def write(self) -> None:
        additions = {
            (wallet_id, spender, day): {"spent_nanos": nanos}
            for (wallet_id, spender), days in self._spent.items()
            for day, nanos in days.items()
            if nanos
        }
        add_to_rows(Spend, ("wallet_id", "spender", "day"), ("spent_nanos",), additions)

    def _status(self, budget: Budget, day: date) -> BudgetStatus:
        first, after = span(budget.period, day)
        if (budget.pk, first) not in self._stored:
            self._stored[budget.pk, first] = _stored_status(budget, day)
        stored = self._stored[budget.pk, first]
        spent, held = (
            sum(nanos for on, nanos in changes[budget.wallet_id, budget.spender].items() if first <= on < after)
            for changes in (self._spent, self._held)
        )
        return BudgetStatus(budget, first, stored.resets_at, stored.spent_nanos + spent, stored.held_nanos + held)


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
    with snapshot():
        budget = Budget.objects.filter(wallet=wallet_id, spender=spender).first()
        return _stored_status(budget, _day_of(database_now())) if budget else None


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


def _stored_status(budget: Budget, day: date) -> BudgetStatus:
    first, after = span(budget.period, day)
    starts_at, ends_at = (datetime.combine(edge, time(), UTC) for edge in (first, after))
    days = "billing_spend WHERE wallet_id = %s AND spender = %s AND day >= %s AND day < %s"
    holds = "billing_hold WHERE wallet_id = %s AND NOT lapsed AND created_at >= %s AND created_at < %s"
    values: list[Value] = [budget.wallet_id, starts_at, ends_at]
    if budget.spender != WHOLE_WALLET:
        holds, values = f"{holds} AND spender = %s", [*values, budget.spender]
    sums = f"SELECT (SELECT sum(spent_nanos) FROM {days}), (SELECT sum(amount_nanos) FROM {holds})"
    [(spent_nanos, held_nanos)] = execute(sums, budget.wallet_id, budget.spender, first, after, *values)
    resets_at = None if budget.period == Budget.Period.TOTAL else ends_at
    return BudgetStatus(budget, first, resets_at, int(spent_nanos or 0), int(held_nanos or 0))


def _day_of(moment: datetime) -> date:
    return moment.astimezone(UTC).date()


def _within(period: str, today: date) -> Q:
    first, after = span(period, today)
    return Q(day__gte=first, day__lt=after)
