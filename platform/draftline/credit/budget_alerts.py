"""A notice at 80% of a budget or cap, and one when it is used up: once in each period, for each limit it is given."""

from django.db import transaction
from django.db.models import Exists, F, OuterRef, QuerySet

from draftline.accounts import credentials
from draftline.accounts.models import ApiKey, Organisation
from draftline.core import links
from draftline.core.text import utc_time
from draftline.outbox import notices
from draftline.outbox.models import BudgetWatch, Notice
from draftline.usage.models import Receipt
from draftline_billing import budgets, spending
from draftline_billing.budgets import Standing
from draftline_billing.models import WHOLE_WALLET, Budget
from draftline_billing.money import format_usd
from draftline_billing.prices import Tokens

WARNING_PERCENT = 80
CRUMBS_PER_BUDGET = 1000  # a thousandth of a budget is as good as nothing
RECENT_REQUESTS = 20


def sweep() -> None:
    today = spending.utc_today()
    for period in Budget.Period.values:
        unmoved = BudgetWatch.objects.filter(
            budget=OuterRef("pk"),
            starts_on=budgets.span(period, today)[0],
            limit_nanos=OuterRef("limit_nanos"),
            spent_nanos=OuterRef("spent_nanos"),
        )
        spent = spending.budgets_with_spend(period, today)
        nearly_spent = spent.filter(spent_nanos__gte=F("limit_nanos") / 100 * WARNING_PERCENT)
        for budget in nearly_spent.filter(~Exists(unmoved)).select_related("wallet__organisation"):
            if standing := budgets.read(budget.wallet_id, budget.spender):
                _look_at(budget.wallet.organisation, standing)


def _look_at(organisation: Organisation, standing: Standing) -> None:
    budget = standing.budget
    is_cap = budget.spender == WHOLE_WALLET
    key = None if is_cap else credentials.usable().filter(pk=credentials.id_of_spender(budget.spender)).first()
    # A key that no longer works needs no warning.
    percent = _mark_reached(standing, (key or organisation).receipts.all()) if is_cap or key else None
    seen = {"starts_on": standing.starts_on, "limit_nanos": budget.limit_nanos, "spent_nanos": standing.spent_nanos}
    with transaction.atomic():
        BudgetWatch.objects.update_or_create(budget_id=budget.pk, defaults=seen)
        if percent and not Notice.objects.filter(key=_occasion(standing, 100)).exists():
            _tell(organisation, key, standing, percent)


def _mark_reached(standing: Standing, receipts: QuerySet[Receipt]) -> int | None:
    """A budget seldom reaches its limit exactly: it ends when the next prompt and one token no longer fit."""
    limit_nanos, left_nanos = standing.budget.limit_nanos, standing.remaining_nanos
    if standing.spent_nanos * 100 < limit_nanos * WARNING_PERCENT:
        return None
    charged = (receipt for receipt in receipts.order_by("-pk")[:RECENT_REQUESTS] if receipt.cost_nanos)
    least_holds = (receipt.price.hold_nanos(Tokens(receipt.prompt_tokens, completion=1)) for receipt in charged)
    is_used_up = left_nanos * CRUMBS_PER_BUDGET <= limit_nanos or left_nanos < min(least_holds, default=0)
    return 100 if is_used_up else WARNING_PERCENT


def _occasion(standing: Standing, percent: int) -> str:
    budget = standing.budget
    whose = f"{budget.wallet_id}:{budget.spender}"
    return f"budget:{whose}:{budget.period}:{standing.starts_on}:{budget.limit_nanos}:{percent}"


def _tell(organisation: Organisation, key: ApiKey | None, standing: Standing, percent: int) -> None:
    budget = standing.budget
    name = f"The {budget.period} budget of the key “{key.name}”" if key else f"Your {budget.period} cap"
    reset = f"It resets on {utc_time(standing.resets_at)}." if standing.resets_at else "It does not reset."
    notices.queue(
        organisation,
        key=_occasion(standing, percent),
        subject=f"{name} is used up" if percent == 100 else f"{name} is {percent}% spent",
        body=(
            f"{name} is {format_usd(budget.limit_nanos)}, of which {organisation.name} has spent "
            f"{format_usd(standing.spent_nanos)}. Requests that the {format_usd(standing.remaining_nanos)} left "
            f"cannot pay for are refused. {reset}\n\n"
            f"Change it: {links.absolute(f'/keys/{key.pk}/' if key else '/limits/')}\n"
        ),
    )
