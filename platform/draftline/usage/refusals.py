"""Requests that had a valid key and were refused before they had a hold, and so have no receipt."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from django.db import connection, transaction
from django.db.models import Window
from django.db.models.functions import RowNumber

from draftline.accounts.models import Organisation
from draftline.usage import receipts, totals
from draftline.usage.models import Receipt, Refusal, RefusalCount, Rollup
from draftline_billing.database import add_to_rows

KEPT = 100  # of each organisation's, the latest
_PERIODS = (Rollup.Period.MINUTE, Rollup.Period.HOUR)


class RefusalGroup(NamedTuple):
    starts_at: datetime
    organisation_id: int
    key_id: int
    model_id: int
    model: str


def store(latest: Sequence[Refusal], counts: Mapping[RefusalGroup, int]) -> None:
    """Store the latest refusals, and the counts by minute of all of them. It is safe to repeat."""
    additions: dict[tuple[Any, ...], Counter[str]] = defaultdict(Counter)
    moment = connection.ops.adapt_datetimefield_value
    for cell, count in counts.items():
        for period in _PERIODS:
            additions[period.value, moment(totals.period_start(cell.starts_at, period)), *cell[1:]]["count"] += count
    with transaction.atomic():
        if Refusal.objects.filter(request_id=latest[-1].request_id).exists():
            return
        # In one order, so that two gateways cannot each hold a row that the other waits for.
        add_to_rows(RefusalCount, ("period", *RefusalGroup._fields), ("count",), dict(sorted(additions.items())))
        for refusal in latest:
            refusal.pk = None  # an attempt that was rolled back may have given it one
        Refusal.objects.bulk_create(latest)
    theirs = Refusal.objects.filter(organisation__in={refusal.organisation_id for refusal in latest})
    ranked = theirs.annotate(rank=Window(RowNumber(), partition_by="organisation", order_by="-pk"))
    Refusal.objects.filter(pk__in=ranked.filter(rank__gt=KEPT).values("pk")).delete()


def find(organisation: Organisation, any_id: str) -> Refusal | None:
    request_id = receipts.request_id_in(any_id)
    return organisation.refusals.filter(request_id=request_id).first() if request_id else None


def as_receipt(refusal: Refusal) -> Receipt:
    """An unsaved receipt for a refusal, for programs that fetch a receipt for every request."""
    shared = ("request_id", "organisation_id", "key_id", "model_id", "model", "error_code")
    return Receipt(
        **{name: getattr(refusal, name) for name in shared},
        **dict.fromkeys(("input_price_nanos", "cached_input_price_nanos", "output_price_nanos"), 0),
        response_id=refusal.request_id,
        service_tier="",  # none served it
        outcome=Receipt.Outcome.FAILED if refusal.status >= 500 else Receipt.Outcome.REFUSED,
        admitted_at=refusal.refused_at,
        settled_at=refusal.refused_at,
    )
