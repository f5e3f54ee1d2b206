"""Proof, on a live system, that the books balance. All sums are the database's, so memory stays flat."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import zip_longest
from typing import Any

from django.db.models import Count, Exists, F, OuterRef, Q, QuerySet, Sum, Value
from django.db.models.functions import Concat, Substr, Trunc

from draftline.accounts.models import Organisation
from draftline.usage import retention, totals
from draftline.usage.models import Rollup
from draftline_billing.audit import check_wallet
from draftline_billing.database import snapshot, total
from draftline_billing.holds import CHARGE_KEY_PREFIX
from draftline_billing.models import LedgerEntry, Wallet
from draftline_billing.money import format_usd
from draftline_billing.payments.audit import check_payments

MAX_FAULTS = 1000
# Floats summed in two orders need not agree to the last bit.
_EXACT_SUMS = [name for name in totals.SUMS if name != "decode_ms"]


@dataclass
class Findings:
    wallets: int = 0
    faults: list[str] = field(default_factory=list)


def run() -> Findings:
    findings = Findings()
    last_id = 0
    while len(findings.faults) < MAX_FAULTS:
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
        findings.faults += [f"{organisation or wallet}: {fault}" for fault in faults]
        findings.wallets += 1
        last_id = wallet.pk
    return findings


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
    if orphan := charges.filter(~Exists(its_receipt), created_at__gte=since).values_list("idempotency_key", flat=True)[
        :1
    ]:
        yield f"ledger entry {orphan[0]} has no charged request"


def _check_rollups(organisation: Organisation, since: datetime) -> Iterator[str]:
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
        expected = _rows(summed.order_by(*cell), *cell, *(f"sum_{name}" for name in _EXACT_SUMS))
        for ours, theirs in zip_longest(expected, _rows(stored.order_by(*cell), *cell, *_EXACT_SUMS)):
            if ours != theirs:
                start = min(row[0] for row in (ours, theirs) if row)
                yield f"the roll-up of the {period} from {start:%Y-%m-%d %H:%M} differs from its requests"
                break


def _check_all_time(organisation: Organisation, wallet: Wallet) -> Iterator[str]:
    """This much can be checked even of the days whose receipts are gone."""
    days, unrolled = (
        organisation.rollups.filter(period=Rollup.Period.DAY),
        organisation.receipts.filter(rolled_up=False),
    )
    reported_nanos = total(days, "cost_nanos") + total(unrolled, "cost_nanos")
    if reported_nanos != wallet.spent_nanos:
        yield f"the total spent is {format_usd(wallet.spent_nanos)}, but usage sums to {format_usd(reported_nanos)}"


def _rows(rows: QuerySet[Any, Any], *columns: str) -> Iterator[tuple[Any, ...]]:
    return rows.values_list(*columns).iterator()
