"""Usage over time. A report reads the roll-ups and the receipts not yet in them at one instant, so it never lags."""

from dataclasses import dataclass
from datetime import datetime

from draftline.accounts.models import Organisation
from draftline.errors import DraftlineError
from draftline.usage import totals
from draftline.usage.models import Rollup
from draftline.usage.totals import Totals
from draftline_billing.database import snapshot

MAX_BUCKETS = 1500


@dataclass(frozen=True)
class Report:
    period: Rollup.Period
    buckets: dict[datetime, Totals]  # by the start of each period, oldest first, empty ones too
    total: Totals


def usage(
    organisation: Organisation,
    period: Rollup.Period,
    start: datetime,
    end: datetime,
    *,
    key_id: int | None = None,
    model: str | None = None,
) -> Report:
    """Usage in each whole period from the one that holds `start` to the one that holds `end`."""
    if end < start:
        raise DraftlineError("The range ends before it starts. Swap `start` and `end`.", param="end")
    length = totals.PERIOD_LENGTHS[period]
    first = totals.period_start(start, period)
    count = (end - first) // length + 1
    if count > MAX_BUCKETS:
        raise DraftlineError(
            f"That range has more than {MAX_BUCKETS} {period}s. Shorten it, or choose a longer period.", param="period"
        )
    buckets = {first + index * length: Totals() for index in range(count)}
    after = first + count * length
    filters = {name: value for name, value in (("key", key_id), ("model", model)) if value is not None}
    rollups = organisation.rollups.filter(period=period, starts_at__gte=first, starts_at__lt=after, **filters)
    receipts = organisation.receipts.filter(rolled_up=False, settled_at__gte=first, settled_at__lt=after, **filters)
    with snapshot():
        for rollup in rollups.iterator():
            totals.add(buckets[rollup.starts_at], rollup)
        for receipt in receipts.iterator():
            totals.add(buckets[totals.period_start(receipt.settled_at, period)], totals.of_receipt(receipt))
    total = Totals()
    for bucket in buckets.values():
        totals.add(total, bucket)
    return Report(period, buckets, total)
