"""The audit, which proves on a live system that the books balance, and the record of its runs.

The jobs run it daily, and when staff ask. All sums are the database's, so memory stays flat.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import zip_longest
from typing import Any

from django.db.models import Count, DateField, Exists, F, OuterRef, Q, Sum, Value
from django.db.models.functions import Concat, Substr, Trunc, TruncMonth

from draftline.accounts.models import Organisation
from draftline.usage import retention, totals
from draftline.usage.models import AuditRun, Rollup
from draftline_billing.database import database_now, exclusive_transaction, snapshot, total
from draftline_billing.ledger.holds import CHARGE_KEY_PREFIX
from draftline_billing.models import LedgerEntry, Wallet
from draftline_billing.money import format_usd
from draftline_billing.reports import statements
from draftline_billing.reports.audit import check_payments, check_wallet

MAX_FAULTS = 1000
# Floats summed in two orders need not agree to the last bit.
_EXACT_SUMS = [name for name in totals.SUMS if name != "decode_ms"]
RUN_EVERY = timedelta(days=1)
_ABANDONED_AFTER = timedelta(hours=1)  # its process has died
_KEPT_FOR = timedelta(days=90)


@dataclass
class AuditResult:
    wallets: int = 0
    faults: list[str] = field(default_factory=list)


def check_books() -> AuditResult:
    result = AuditResult()
    last_id = 0
    while len(result.faults) < MAX_FAULTS:
        with snapshot():
            wallet = Wallet.objects.filter(pk__gt=last_id).order_by("pk").first()
            if wallet is None:
                break
            organisation = Organisation.objects.filter(wallet=wallet).first()
            faults = [*check_wallet(wallet), *check_payments(wallet)]
            if organisation is not None:
                since = retention.kept_from()
                faults += _check_charges(organisation, since)
                faults += _check_rollups(organisation, since)
                faults += _check_all_time(organisation, wallet)
                faults += _check_months(organisation, since)
        result.faults += [f"{organisation or wallet}: {fault}" for fault in faults]
        result.wallets += 1
        last_id = wallet.pk
    return result


def latest_run() -> AuditRun | None:
    return AuditRun.objects.exclude(ended_at=None).order_by("ended_at").last()


def pending_run() -> AuditRun | None:
    return AuditRun.objects.filter(ended_at=None).first()


def request_run() -> AuditRun:
    with exclusive_transaction("audits"):
        return pending_run() or AuditRun.objects.create(asked_at=database_now())


def run_if_due() -> None:
    now, last = database_now(), latest_run()
    run = pending_run() if last and last.asked_at > now - RUN_EVERY else request_run()
    if run is None or (run.started_at and run.started_at > now - _ABANDONED_AFTER):
        return
    # Of two processes that found it, only one finds it unchanged.
    if AuditRun.objects.filter(pk=run.pk, started_at=run.started_at).update(started_at=now):
        record(check_books(), now, run)


def record(result: AuditResult, started_at: datetime, run: AuditRun | None = None) -> None:
    run = run or AuditRun(asked_at=started_at)
    run.started_at, run.ended_at = started_at, database_now()
    run.wallets, run.faults = result.wallets, result.faults
    run.save()
    AuditRun.objects.filter(ended_at__lt=started_at - _KEPT_FOR).delete()


def _check_charges(organisation: Organisation, since: datetime) -> Iterator[str]:
    charges = LedgerEntry.objects.filter(wallet=organisation.wallet_id, kind=LedgerEntry.Kind.CHARGE)
    charged = organisation.receipts.filter(cost_nanos__gt=0)

    its_charge = charges.filter(
        idempotency_key=Concat(Value(CHARGE_KEY_PREFIX), OuterRef("request_id")),
        amount_nanos=Value(0) - OuterRef("cost_nanos"),
    )
    if stray := charged.filter(~Exists(its_charge), settled_at__gte=since).values_list("request_id", flat=True)[:1]:
        yield f"request {stray[0]} has no charge equal to its cost"

    its_receipt = charged.filter(request_id=Substr(OuterRef("idempotency_key"), len(CHARGE_KEY_PREFIX) + 1))
    orphans = charges.filter(~Exists(its_receipt), created_at__gte=since)
    if orphan := orphans.values_list("idempotency_key", flat=True)[:1]:
        yield f"ledger entry {orphan[0]} has no charged request"


def _check_rollups(organisation: Organisation, since: datetime) -> Iterator[str]:
    # Summed over drafters: during an upgrade, a job of the release before them may roll up receipts that name one.
    cell = ["start", "key", "model", "pool"]
    sums: dict[str, Any] = {
        "requests": Count("pk"),
        "errors": Count("pk", filter=Q(outcome__in=totals.ERROR_OUTCOMES)),
        **{name: Sum(name) for name in totals.RECEIPT_SUMS},
    }
    for period in Rollup.Period:
        rolled_up = organisation.receipts.filter(rolled_up=True, settled_at__gte=since).annotate(
            start=Trunc("settled_at", period)
        )
        summed = rolled_up.values(*cell).annotate(**{f"sum_{name}": sums[name] for name in _EXACT_SUMS})
        stored = organisation.rollups.filter(period=period, starts_at__gte=since).annotate(start=F("starts_at"))
        found = stored.values(*cell).annotate(**{f"sum_{name}": Sum(name) for name in _EXACT_SUMS})
        columns = [*cell, *(f"sum_{name}" for name in _EXACT_SUMS)]
        both = (rows.order_by(*cell).values_list(*columns).iterator() for rows in (summed, found))
        for ours, theirs in zip_longest(*both):
            if ours != theirs:
                start = min(row[0] for row in (ours, theirs) if row)
                yield f"the roll-up of the {period} from {start:%Y-%m-%d %H:%M} differs from its requests"
                break


def _check_all_time(organisation: Organisation, wallet: Wallet) -> Iterator[str]:
    """Compare all usage with the total spent, which works even for the days whose receipts are gone."""
    days = organisation.rollups.filter(period=Rollup.Period.DAY)
    unrolled = organisation.receipts.filter(rolled_up=False)
    reported_nanos = total(days, "cost_nanos") + total(unrolled, "cost_nanos")
    if reported_nanos != wallet.spent_nanos:
        yield f"the total spent is {format_usd(wallet.spent_nanos)}, but usage sums to {format_usd(reported_nanos)}"


def _check_months(organisation: Organisation, since: datetime) -> Iterator[str]:
    """Compare the sums that statements are made from, and the issued statements, with the ledger."""
    issued = {
        month: rest for month, *rest in organisation.statements.values_list("month", "charges_nanos", "closing_nanos")
    }
    itemised = Counter(dict(organisation.monthly_charges.values_list("month").annotate(Sum("cost_nanos"))))
    receipts = organisation.receipts.filter(rolled_up=False)
    by_month = receipts.values_list(TruncMonth("settled_at", output_field=DateField()))
    itemised.update(dict(by_month.annotate(Sum("cost_nanos"))))
    for month in statements.months(organisation.wallet_id):
        stored = statements.read(organisation.wallet_id, month)
        charges_nanos = -stored.others_by_kind[LedgerEntry.Kind.CHARGE]
        # Receipts that were deleted before statements were itemised are in no line.
        is_whole = statements.start_of(month) >= since
        if itemised[month] > charges_nanos or (is_whole and itemised[month] < charges_nanos):
            yield f"the lines of {month:%Y-%m} sum to {format_usd(itemised[month])}, not {format_usd(charges_nanos)}"
        if month in issued and issued[month] != [charges_nanos, stored.closing_nanos]:
            yield f"the statement that was issued for {month:%Y-%m} differs from the ledger"
