"""What many spenders have spent against their budgets, in a fixed number of queries."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from typing import Any

from django.db.models import OuterRef, Q, QuerySet, Subquery, Sum

from draftline_billing.budgets import span
from draftline_billing.database import database_now
from draftline_billing.models import Budget, Spend

Period = Budget.Period


@dataclass(frozen=True, slots=True)
class Spending:
    budget: Budget | None
    today: date
    nanos_by_period: dict[str, int]

    @property
    def spent_nanos(self) -> int | None:
        """In the budget's period. Like the two below, it is None where there is no budget."""
        return self.nanos_by_period[self.budget.period] if self.budget else None

    @property
    def remaining_nanos(self) -> int | None:
        return max(0, self.budget.limit_nanos - self.nanos_by_period[self.budget.period]) if self.budget else None

    @property
    def resets_at(self) -> datetime | None:
        if self.budget is None or self.budget.period == Period.TOTAL:
            return None
        return datetime.combine(span(self.budget.period, self.today)[1], time(), UTC)


def of_spenders(wallet_id: int, spenders: Collection[str]) -> dict[str, Spending]:
    today = utc_today()
    budgets = {budget.spender: budget for budget in Budget.objects.filter(wallet=wallet_id, spender__in=spenders)}
    sums = {period: Sum("spent_nanos", filter=_within(period, today), default=0) for period in Period.values}
    spends = Spend.objects.filter(wallet=wallet_id, spender__in=spenders).values("spender").annotate(**sums)
    spent: dict[str, Any] = {row["spender"]: row for row in spends}
    return {
        spender: Spending(budgets.get(spender), today, {each: spent.get(spender, {}).get(each, 0) for each in sums})
        for spender in spenders
    }


def of_spender(wallet_id: int, spender: str) -> Spending:
    return of_spenders(wallet_id, [spender])[spender]


def budgets_with_spend(period: str, today: date) -> QuerySet[Any]:
    """Every wallet's budgets of one period, each with its `spent_nanos`, which is None if nothing was spent."""
    spends = Spend.objects.filter(_within(period, today), wallet=OuterRef("wallet"), spender=OuterRef("spender"))
    spent = Subquery(spends.values("wallet").annotate(nanos=Sum("spent_nanos")).values("nanos"))
    return Budget.objects.filter(period=period).annotate(spent_nanos=spent)


def utc_today() -> date:
    return database_now().astimezone(UTC).date()


def _within(period: str, today: date) -> Q:
    first, after = span(period, today)
    return Q(day__gte=first, day__lt=after)
