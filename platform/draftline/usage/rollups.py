"""Adds receipts to the roll-ups. It is safe to run twice at once, late or not at all."""

from collections import defaultdict
from datetime import datetime
from itertools import product
from typing import NamedTuple

from django.db.models import Q

from draftline.usage import itemising, totals
from draftline.usage.models import Receipt, Rollup
from draftline.usage.totals import Totals
from draftline_billing.database import exclusive_transaction, update_rows

# Small enough that settling on SQLite never waits long for the write lock.
BATCH_RECEIPTS = 500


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
    """Returns the number of receipts added."""
    added = 0
    while True:
        count = _roll_up_batch()
        added += count
        if count < BATCH_RECEIPTS:
            return added


def _roll_up_batch() -> int:
    with exclusive_transaction("roll-up"):
        # A mark on each row, because a watermark of ids or times would miss rows that commit out of order.
        receipts = list(Receipt.objects.filter(rolled_up=False).order_by("organisation", "settled_at")[:BATCH_RECEIPTS])
        if not receipts:
            return 0
        minutes: dict[_Cell, Totals] = defaultdict(Totals)
        for receipt in receipts:
            starts_at = totals.period_start(receipt.settled_at, Rollup.Period.MINUTE)
            cell = _Cell("", starts_at, *(getattr(receipt, name) for name in _Cell._fields[2:]))
            totals.add(minutes[cell], totals.of_receipt(receipt))
        additions: dict[_Cell, Totals] = defaultdict(Totals)
        for (cell, addition), period in product(minutes.items(), Rollup.Period):
            starts_at = totals.period_start(cell.starts_at, period)
            totals.add(additions[cell._replace(period=period, starts_at=starts_at)], addition)
        _add_to_rollups(additions)
        itemising.add(receipts)
        Receipt.objects.filter(pk__in=[receipt.pk for receipt in receipts]).update(rolled_up=True)
    return len(receipts)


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
    Rollup.objects.bulk_create(rollup for rollup in rollups if not rollup.pk)
