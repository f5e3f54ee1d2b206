"""Adds receipts to the roll-ups and to the sums for statements. It is safe to run twice at once, late or never."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import product
from typing import Any, NamedTuple

from django.db.models import Q

from draftline.usage import labels, totals
from draftline.usage.models import Attribution, MonthlyCharge, PoolUse, Receipt, Rollup
from draftline.usage.settling import CHARGED_OUTCOMES
from draftline.usage.totals import Totals
from draftline_billing import sql
from draftline_billing.database import add_to_rows, exclusive_transaction, update_rows

# Small enough that settling on SQLite never waits long for the write lock.
BATCH_RECEIPTS = 500
PRICED_BY = (
    *("key_id", "model", "service_tier", "discount_percent"),
    *("input_price_nanos", "cached_input_price_nanos", "output_price_nanos"),
)
ATTRIBUTED_SUMS = ("prompt_tokens", "cached_tokens", "completion_tokens", "cost_nanos")
CHARGE_SUMS = (*ATTRIBUTED_SUMS, "written_off_nanos")
_ATTRIBUTED_BY = ("organisation_id", "period", "starts_on", "key_id", "model_id", "model", "user", "tag")


class _Cell(NamedTuple):
    period: str
    starts_at: datetime
    organisation_id: int
    key_id: int
    model_id: int
    model: str
    pool: str
    drafter: str


def roll_up() -> int:
    """Roll up every receipt that is waiting, and return how many there were."""
    added = 0
    while True:
        count = _roll_up_batch()
        added += count
        if count < BATCH_RECEIPTS:
            return added


def itemise(receipts: Sequence[Receipt]) -> None:
    """Add receipts to the monthly charges and attributions. The caller holds the roll-ups' lock."""
    charges: dict[tuple[Any, ...], Counter[str]] = defaultdict(Counter)
    shares: dict[tuple[Any, ...], Counter[str]] = defaultdict(Counter)
    limiter, labelled = labels.LabelLimiter(), [receipt for receipt in receipts if receipt.user or receipt.tag]
    limiter.load({(it.organisation_id, it.settled_at.astimezone(UTC).date().replace(day=1)) for it in labelled})
    for receipt in receipts:
        whose, day = receipt.organisation_id, receipt.settled_at.astimezone(UTC).date()
        month, sums = day.replace(day=1), {name: getattr(receipt, name) for name in CHARGE_SUMS} | {"requests": 1}
        if receipt.outcome in CHARGED_OUTCOMES:
            charges[whose, month, *(getattr(receipt, name) for name in PRICED_BY)].update(sums)
        user, tag = (limiter.label_for(whose, month, kind, getattr(receipt, kind)) for kind in ("user", "tag"))
        for period, starts_on in (("day", day), ("month", month)):
            shares[whose, period, starts_on, receipt.key_id, receipt.model_id, receipt.model, user, tag].update(sums)
    add_to_rows(MonthlyCharge, ("organisation_id", "month", *PRICED_BY), ("requests", *CHARGE_SUMS), charges)
    add_to_rows(Attribution, _ATTRIBUTED_BY, ("requests", *ATTRIBUTED_SUMS), shares)
    limiter.save()


def _roll_up_batch() -> int:
    with exclusive_transaction("roll-up"):
        # A mark on each row, because a watermark of ids or times would miss rows that commit out of order.
        receipts = list(Receipt.objects.filter(rolled_up=False).order_by("organisation", "settled_at")[:BATCH_RECEIPTS])
        if not receipts:
            return 0
        requests = [receipt for receipt in receipts if not receipt.is_deferred]
        minutes: dict[_Cell, Totals] = defaultdict(Totals)
        for receipt in requests:
            starts_at = totals.period_start(receipt.settled_at, Rollup.Period.MINUTE)
            cell = _Cell("", starts_at, *(getattr(receipt, name) for name in _Cell._fields[2:]))
            totals.add(minutes[cell], totals.of_receipt(receipt))
        additions: dict[_Cell, Totals] = defaultdict(Totals)
        for (cell, addition), period in product(minutes.items(), Rollup.Period):
            starts_at = totals.period_start(cell.starts_at, period)
            totals.add(additions[cell._replace(period=period, starts_at=starts_at)], addition)
        _add_to_rollups(additions)
        itemise(requests)
        _add_to_pools(receipts)
        Receipt.objects.filter(pk__in=[receipt.pk for receipt in receipts]).update(rolled_up=True)
    return len(receipts)


def _add_to_pools(receipts: Sequence[Receipt]) -> None:
    uses: dict[tuple[Any, ...], Counter[str]] = defaultdict(Counter)
    for receipt in receipts:
        uses[receipt.settled_at.astimezone(UTC).date(), receipt.pool, receipt.service_tier].update(
            slot_ms=receipt.slot_ms,
            cost_nanos=receipt.cost_nanos,
            deferred_nanos=receipt.written_off_nanos if receipt.is_deferred else 0,
        )
    add_to_rows(PoolUse, ("day", "pool", "service_tier"), ("slot_ms", "cost_nanos", "deferred_nanos"), uses)


def _add_to_rollups(additions: dict[_Cell, Totals]) -> None:
    moments = Q()
    for period in Rollup.Period:
        moments |= Q(period=period, starts_at__in={cell.starts_at for cell in additions if cell.period == period})
    nearby = Rollup.objects.filter(
        moments,
        organisation__in={cell.organisation_id for cell in additions},
        key__in={cell.key_id for cell in additions},
    )
    stored = {_Cell(*(getattr(rollup, name) for name in _Cell._fields)): rollup for rollup in nearby}
    rollups = []
    for cell, addition in additions.items():
        rollups.append(stored.get(cell) or Rollup(**cell._asdict()))
        totals.add(rollups[-1], addition)
    update_rows([rollup for rollup in rollups if rollup.pk], totals.SUMS + totals.HISTOGRAMS)
    sql.run_together(sql.insert([rollup for rollup in rollups if not rollup.pk]))
