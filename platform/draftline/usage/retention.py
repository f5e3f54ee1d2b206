"""Deletes old receipts, and the sums that are fine or name users.

The ledger, the daily roll-ups and what statements read are kept for good.
"""

from datetime import UTC, datetime, timedelta
from typing import Any

from django.conf import settings
from django.db.models import QuerySet

from draftline.usage import totals
from draftline.usage.models import Attribution, Labels, Receipt, RefusalCount, Retention, Rollup
from draftline_billing.database import database_now, exclusive_transaction

BATCH_ROWS = 2000


def kept_from() -> datetime:
    """The moment from which receipts and roll-ups are complete."""
    return Retention.objects.values_list("kept_from", flat=True).first() or datetime(1970, 1, 1, tzinfo=UTC)


def delete_old_usage() -> None:
    cutoff = totals.period_start(database_now() - timedelta(days=settings.RETENTION_DAYS), Rollup.Period.DAY)
    # The mark moves before anything goes, and never back, so an audit never looks at a half-deleted day.
    with exclusive_transaction("retention"):
        if cutoff > kept_from():
            Retention.objects.update_or_create(pk=1, defaults={"kept_from": cutoff})

    # Ids follow time closely enough that the oldest receipts are found without an index on it.
    oldest = Receipt.objects.filter(rolled_up=True).order_by("pk").values_list("pk", "settled_at")
    while old := [pk for pk, settled_at in oldest[:BATCH_ROWS] if settled_at < cutoff]:
        Receipt.objects.filter(pk__in=old).delete()
    fine = Rollup.objects.filter(period__in=[Rollup.Period.MINUTE, Rollup.Period.HOUR], starts_at__lt=cutoff)
    month = cutoff.date().replace(day=1)  # a month's sums stay whole until all of it is past
    refused = RefusalCount.objects.filter(period=Rollup.Period.MINUTE, starts_at__lt=cutoff)
    monthly = Attribution.objects.filter(starts_on__lt=month), Labels.objects.filter(month__lt=month)
    expired: tuple[QuerySet[Any], ...] = (fine, refused, *monthly)
    for rows in expired:
        while old := list(rows.values_list("pk", flat=True)[:BATCH_ROWS]):
            rows.model.objects.filter(pk__in=old).delete()
