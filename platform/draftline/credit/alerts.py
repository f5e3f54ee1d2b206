"""The jobs that tell an organisation about its credit: budgets, a low balance, expiring grants and payments."""

from collections.abc import Collection
from datetime import timedelta

from django.db import transaction
from django.db.models import CharField, Exists, F, Max, OuterRef, Subquery, Value
from django.db.models.functions import Cast, Concat

from draftline.accounts import credentials
from draftline.accounts.models import ApiKey, Organisation
from draftline.core import links
from draftline.core.sweeps import batches_of
from draftline.core.text import utc_time
from draftline.outbox import notices
from draftline.outbox.models import BudgetWatch, LowBalanceWatch, Notice
from draftline.outbox.notices import Draft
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
_EXPIRY = "grant-expiry:"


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
        for ids in batches_of(nearly_spent.filter(~Exists(unmoved))):
            batch = spent.filter(pk__in=ids).select_related("wallet__organisation")
            _check_budgets([budgets.status_on(today, budget, budget.spent_nanos or 0) for budget in batch])


def _check_budgets(statuses: list[BudgetStatus]) -> None:
    key_ids = {credentials.id_of_spender(it.budget.spender) for it in statuses if it.budget.spender != WHOLE_WALLET}
    keys = {credentials.spender(key.pk): key for key in credentials.usable().filter(pk__in=key_ids)}
    capped = [it.budget.wallet.organisation.pk for it in statuses if it.budget.spender == WHOLE_WALLET]
    of_keys = _least_holds("accounts_apikey", "key_id", key_ids)
    of_caps = _least_holds("accounts_organisation", "organisation_id", capped)
    told = set(Notice.objects.filter(key__in=[_notice_key(it, 100) for it in statuses]).values_list("key", flat=True))
    drafts, watches = [], []
    for status in statuses:
        budget, organisation = status.budget, status.budget.wallet.organisation
        seen = {"starts_on": status.starts_on, "limit_nanos": budget.limit_nanos, "spent_nanos": status.spent_nanos}
        watches.append(BudgetWatch(budget_id=budget.pk, **seen))
        if (key := keys.get(budget.spender)) or budget.spender == WHOLE_WALLET:  # a dead key needs no warning
            percent = _percent_reached(status, of_keys.get(key.pk, 0) if key else of_caps.get(organisation.pk, 0))
            if percent and _notice_key(status, 100) not in told:
                drafts.append(_budget_notice(organisation, key, status, percent))
    with transaction.atomic():
        fields = ["starts_on", "limit_nanos", "spent_nanos"]
        BudgetWatch.objects.bulk_create(watches, update_conflicts=True, unique_fields=["budget"], update_fields=fields)
        notices.queue_all(drafts)


def _least_holds(table: str, column: str, ids: Collection[int]) -> dict[int, int]:
    """For each of these keys or organisations, the least that one of its recent requests needed to start."""
    # The range makes PostgreSQL use the column's index, as in `usage.models.newest_with`.
    cheapest = f"""
        SELECT (
            SELECT id FROM (
                SELECT id, cost_nanos, 1.0 * prompt_tokens * input_price_nanos + output_price_nanos AS least
                FROM usage_receipt WHERE {column} BETWEEN owner.id AND owner.id ORDER BY {column} DESC, id DESC LIMIT %s
            ) AS recent WHERE cost_nanos > 0 ORDER BY least LIMIT 1
        ) FROM {table} AS owner WHERE id IN %s
    """
    receipts = Receipt.objects.filter(pk__in=[pk for (pk,) in database.execute(cheapest, RECENT_REQUESTS, ids) if pk])
    return {getattr(it, column): it.price.hold_nanos(Tokens(it.prompt_tokens, completion=1)) for it in receipts}


def _percent_reached(status: BudgetStatus, least_hold_nanos: int) -> int | None:
    """The share of a budget to warn of: 80, 100 or None. It is used up once a recent prompt no longer fits."""
    limit_nanos, left_nanos = status.budget.limit_nanos, status.remaining_nanos
    if status.spent_nanos * 100 < limit_nanos * WARNING_PERCENT:
        return None
    return 100 if left_nanos * NEGLIGIBLE_PART <= limit_nanos or left_nanos < least_hold_nanos else WARNING_PERCENT


def _notice_key(status: BudgetStatus, percent: int) -> str:
    budget = status.budget
    whose = f"{budget.wallet_id}:{budget.spender}"
    return f"budget:{whose}:{budget.period}:{status.starts_on}:{budget.limit_nanos}:{percent}"


def _budget_notice(organisation: Organisation, key: ApiKey | None, status: BudgetStatus, percent: int) -> Draft:
    budget = status.budget
    name = f"The {budget.period} budget of the key “{key.name}”" if key else f"Your {budget.period} cap"
    reset = f"It resets on {utc_time(status.resets_at)}." if status.resets_at else "It does not reset."
    data = {"key_id": key and key.pk, "key_name": key and key.name, "period": budget.period}
    amounts = {"limit_nanos": budget.limit_nanos, "spent_nanos": status.spent_nanos}
    left = {"remaining_nanos": status.remaining_nanos, "resets_at": status.resets_at}
    return notices.draft(
        organisation.pk,
        key=_notice_key(status, percent),
        subject=f"{name} is used up" if percent == 100 else f"{name} is {percent}% spent",
        body=(
            f"{name} is {format_usd(budget.limit_nanos)}, of which {organisation.name} has spent "
            f"{format_usd(status.spent_nanos)}. Requests that the {format_usd(status.remaining_nanos)} left "
            f"cannot pay for are refused. {reset}\n\n"
            f"Change it: {links.absolute(f'/keys/{key.pk}/' if key else '/limits/')}\n"
        ),
        events={"budget.exhausted" if percent == 100 else "budget.warning": {**data, **amounts, **left}},
    )


def low_balances() -> None:
    """Queue a notice each time that a balance falls below its organisation's threshold."""
    wallet, threshold = OuterRef("organisation__wallet"), OuterRef("threshold_nanos")
    newest = Subquery(
        LedgerEntry.objects.filter(wallet__gte=wallet, wallet__lte=wallet).order_by("-wallet", "-pk").values("pk")[:1]
    )
    # A fall is looked for in the ledger, which shows one even when a top-up came between two sweeps.
    falls = LedgerEntry.objects.filter(
        wallet=wallet,
        pk__gt=OuterRef("seen_entry_id"),
        balance_after_nanos__lt=threshold,
        balance_after_nanos__gte=threshold + F("amount_nanos"),
    )
    fall = Subquery(falls.values("wallet").annotate(last=Max("pk")).values("last"))
    for ids in batches_of(LowBalanceWatch.objects.filter(seen_entry_id__lt=newest)):
        with transaction.atomic():
            list(LowBalanceWatch.objects.filter(pk__in=ids).order_by("pk").select_for_update().values_list("pk"))
            watches = LowBalanceWatch.objects.filter(pk__in=ids).annotate(newest_id=newest, fall_id=fall)
            moved = list(watches.select_related("organisation"))
            fallen = [watch for watch in moved if watch.fall_id]
            entries = LedgerEntry.objects.in_bulk({pk for it in fallen for pk in (it.fall_id, it.newest_id)})
            notices.queue_all(
                _fall_notice(it, entries[it.fall_id], entries[it.newest_id].balance_after_nanos) for it in fallen
            )
            for watch in moved:
                watch.seen_entry_id = watch.newest_id
            database.update_rows(moved, ["seen_entry_id"])


def _fall_notice(watch: LowBalanceWatch, fall: LedgerEntry, balance_nanos: int) -> Draft:
    threshold = format_usd(watch.threshold_nanos)
    data = {"threshold_nanos": watch.threshold_nanos, "balance_nanos": balance_nanos, "fell_at": fall.created_at}
    return notices.draft(
        watch.organisation_id,
        key=f"low-balance:{fall.pk}",
        subject=f"Your balance fell below {threshold}",
        body=(
            f"The balance of {watch.organisation.name} fell below {threshold} on {utc_time(fall.created_at)}. "
            f"It is now {format_usd(balance_nanos)}. Requests are refused once it cannot pay for them.\n\n"
            f"Add credit: {links.absolute('/credits/')}\nChange the threshold: {links.absolute('/limits/')}\n"
        ),
        events={"balance.low": data},
    )


def expiring_grants() -> None:
    """Queue a notice a week before a grant that still has credit expires."""
    now = database_now()
    untold = (
        Grant.objects.filter(remaining_nanos__gt=0, revoked_at=None)
        .filter(expires_at__gt=now, expires_at__lte=now + WARNING_TIME)
        .annotate(occasion=Concat(Value(_EXPIRY), Cast("pk", CharField())))
        .filter(~Exists(Notice.objects.filter(key=OuterRef("occasion"))))
    )
    for ids in batches_of(untold):
        notices.queue_all(map(_expiry_notice, Grant.objects.filter(pk__in=ids).select_related("wallet__organisation")))


def _expiry_notice(grant: Grant) -> Draft:
    assert grant.expires_at
    organisation, left = grant.wallet.organisation, format_usd(grant.remaining_nanos)
    amounts = {"amount_nanos": grant.amount_nanos, "remaining_nanos": grant.remaining_nanos}
    return notices.draft(
        organisation.pk,
        key=f"{_EXPIRY}{grant.pk}",
        subject=f"{left} of your credit expires on {grant.expires_at:%Y-%m-%d}",
        body=(
            f"{organisation.name} has {left} left of a grant of {format_usd(grant.amount_nanos)}. What is not "
            f"spent by {utc_time(grant.expires_at)} expires. Requests spend the credit that expires "
            f"soonest first.\n\nSee your credit: {links.absolute('/credits/')}\n"
        ),
        events={"grant.expiring": {"id": grant.pk, **amounts, "expires_at": grant.expires_at}},
    )


def payment_news() -> None:
    """Turn billing's news of payments into notices. Billing knows wallets, but no people."""
    for ids in batches_of(News.objects.order_by("pk")):
        batch, drafts = News.objects.filter(pk__in=ids), []
        for news in batch.select_related("customer__wallet__organisation").order_by("pk"):
            organisation = news.customer.wallet.organisation
            body = f"{news.body}\n\nCredits of {organisation.name}: {links.absolute('/credits/')}\n"
            key = f"payments:{news.key}"
            drafts.append(notices.draft(organisation.pk, key=key, subject=news.subject, body=body, events=news.events))
        with transaction.atomic():
            notices.queue_all(drafts)
            batch.delete()
