"""The jobs that mail an organisation about its credit: budgets, a low balance, expiring grants and payments."""

from datetime import timedelta

from django.db import transaction
from django.db.models import CharField, Exists, F, OuterRef, QuerySet, Value
from django.db.models.functions import Cast, Concat

from draftline.accounts import credentials
from draftline.accounts.models import ApiKey, Organisation
from draftline.core import links
from draftline.core.text import utc_time
from draftline.outbox import notices
from draftline.outbox.models import BudgetWatch, LowBalanceWatch, Notice
from draftline.usage.models import Receipt
from draftline_billing import database
from draftline_billing.database import database_now
from draftline_billing.ledger import budgets
from draftline_billing.ledger.budgets import BudgetStatus
from draftline_billing.models import WHOLE_WALLET, Budget, Grant, LedgerEntry
from draftline_billing.money import format_usd
from draftline_billing.payments.models import News
from draftline_billing.prices import Tokens

WARNING_PERCENT = 80
NEGLIGIBLE_PART = 1000  # a thousandth of a budget is as good as nothing
RECENT_REQUESTS = 20
WARNING_TIME = timedelta(days=7)
NEWS_A_TICK = 100


def budget_use() -> None:
    """Queue a notice at 80% of a budget or cap, and one when it is used up: once in each period, for each limit."""
    today = database.utc_today()
    for period in Budget.Period.values:
        unmoved = BudgetWatch.objects.filter(
            budget=OuterRef("pk"),
            starts_on=budgets.span(period, today)[0],
            limit_nanos=OuterRef("limit_nanos"),
            spent_nanos=OuterRef("spent_nanos"),
        )
        spent = budgets.with_spend(period, today)
        nearly_spent = spent.filter(spent_nanos__gte=F("limit_nanos") / 100 * WARNING_PERCENT)
        for budget in nearly_spent.filter(~Exists(unmoved)).select_related("wallet__organisation"):
            if status := budgets.read(budget.wallet_id, budget.spender):
                _check_budget(budget.wallet.organisation, status)


def _check_budget(organisation: Organisation, status: BudgetStatus) -> None:
    budget = status.budget
    is_cap = budget.spender == WHOLE_WALLET
    key = None if is_cap else credentials.usable().filter(pk=credentials.id_of_spender(budget.spender)).first()
    # A key that no longer works needs no warning.
    percent = _percent_reached(status, (key or organisation).receipts.all()) if is_cap or key else None
    seen = {"starts_on": status.starts_on, "limit_nanos": budget.limit_nanos, "spent_nanos": status.spent_nanos}
    with transaction.atomic():
        BudgetWatch.objects.update_or_create(budget_id=budget.pk, defaults=seen)
        if percent and not Notice.objects.filter(key=_notice_key(status, 100)).exists():
            _tell_of_budget(organisation, key, status, percent)


def _percent_reached(status: BudgetStatus, receipts: QuerySet[Receipt]) -> int | None:
    """The share of a budget to warn of: 80, 100 or None. It is used up once a recent prompt no longer fits."""
    limit_nanos, left_nanos = status.budget.limit_nanos, status.remaining_nanos
    if status.spent_nanos * 100 < limit_nanos * WARNING_PERCENT:
        return None
    charged = (receipt for receipt in receipts.order_by("-pk")[:RECENT_REQUESTS] if receipt.cost_nanos)
    least_holds = (receipt.price.hold_nanos(Tokens(receipt.prompt_tokens, completion=1)) for receipt in charged)
    is_used_up = left_nanos * NEGLIGIBLE_PART <= limit_nanos or left_nanos < min(least_holds, default=0)
    return 100 if is_used_up else WARNING_PERCENT


def _notice_key(status: BudgetStatus, percent: int) -> str:
    budget = status.budget
    whose = f"{budget.wallet_id}:{budget.spender}"
    return f"budget:{whose}:{budget.period}:{status.starts_on}:{budget.limit_nanos}:{percent}"


def _tell_of_budget(organisation: Organisation, key: ApiKey | None, status: BudgetStatus, percent: int) -> None:
    budget = status.budget
    name = f"The {budget.period} budget of the key “{key.name}”" if key else f"Your {budget.period} cap"
    reset = f"It resets on {utc_time(status.resets_at)}." if status.resets_at else "It does not reset."
    notices.queue(
        organisation,
        key=_notice_key(status, percent),
        subject=f"{name} is used up" if percent == 100 else f"{name} is {percent}% spent",
        body=(
            f"{name} is {format_usd(budget.limit_nanos)}, of which {organisation.name} has spent "
            f"{format_usd(status.spent_nanos)}. Requests that the {format_usd(status.remaining_nanos)} left "
            f"cannot pay for are refused. {reset}\n\n"
            f"Change it: {links.absolute(f'/keys/{key.pk}/' if key else '/limits/')}\n"
        ),
    )


def low_balances() -> None:
    """Queue a notice each time that a balance falls below its organisation's threshold."""
    unseen = LedgerEntry.objects.filter(wallet=OuterRef("organisation__wallet"), pk__gt=OuterRef("seen_entry_id"))
    for watch in LowBalanceWatch.objects.filter(Exists(unseen)).select_related("organisation"):
        _check_balance(watch)


def _check_balance(watch: LowBalanceWatch) -> None:
    """Look for a fall in the ledger, which shows one even when a top-up came between two sweeps."""
    unseen = LedgerEntry.objects.filter(wallet=watch.organisation.wallet_id, pk__gt=watch.seen_entry_id)
    newest = unseen.latest("pk")
    falls = unseen.alias(balance_before_nanos=F("balance_after_nanos") - F("amount_nanos")).filter(
        pk__lte=newest.pk,
        balance_before_nanos__gte=watch.threshold_nanos,
        balance_after_nanos__lt=watch.threshold_nanos,
    )
    fall = falls.order_by("pk").last()
    as_read = LowBalanceWatch.objects.filter(
        pk=watch.pk, threshold_nanos=watch.threshold_nanos, seen_entry_id=watch.seen_entry_id
    )
    with transaction.atomic():
        if as_read.update(seen_entry_id=newest.pk) and fall:
            _tell_of_fall(watch, fall, newest.balance_after_nanos)


def _tell_of_fall(watch: LowBalanceWatch, fall: LedgerEntry, balance_nanos: int) -> None:
    threshold = format_usd(watch.threshold_nanos)
    notices.queue(
        watch.organisation,
        key=f"low-balance:{fall.pk}",
        subject=f"Your balance fell below {threshold}",
        body=(
            f"The balance of {watch.organisation.name} fell below {threshold} on {utc_time(fall.created_at)}. "
            f"It is now {format_usd(balance_nanos)}. Requests are refused once it cannot pay for them.\n\n"
            f"Add credit: {links.absolute('/credits/')}\nChange the threshold: {links.absolute('/limits/')}\n"
        ),
    )


def expiring_grants() -> None:
    """Queue a notice a week before a grant that still has credit expires."""
    now = database_now()
    untold = (
        Grant.objects.filter(remaining_nanos__gt=0, revoked_at=None)
        .filter(expires_at__gt=now, expires_at__lte=now + WARNING_TIME)
        .annotate(occasion=Concat(Value("grant-expiry:"), Cast("pk", CharField())))
        .filter(~Exists(Notice.objects.filter(key=OuterRef("occasion"))))
    )
    for grant in untold.select_related("wallet__organisation"):
        assert grant.expires_at
        organisation, left = grant.wallet.organisation, format_usd(grant.remaining_nanos)
        notices.queue(
            organisation,
            key=grant.occasion,
            subject=f"{left} of your credit expires on {grant.expires_at:%Y-%m-%d}",
            body=(
                f"{organisation.name} has {left} left of a grant of {format_usd(grant.amount_nanos)}. What is not "
                f"spent by {utc_time(grant.expires_at)} expires. Requests spend the credit that expires "
                f"soonest first.\n\nSee your credit: {links.absolute('/credits/')}\n"
            ),
        )


def payment_news() -> None:
    """Turn billing's news of payments into notices. Billing knows wallets, but no people."""
    for news in list(News.objects.select_related("customer").order_by("pk")[:NEWS_A_TICK]):
        organisation = Organisation.objects.get(wallet=news.customer.wallet_id)
        body = f"{news.body}\n\nCredits of {organisation.name}: {links.absolute('/credits/')}\n"
        with transaction.atomic():
            notices.queue(organisation, key=f"payments:{news.key}", subject=news.subject, body=body)
            news.delete()
