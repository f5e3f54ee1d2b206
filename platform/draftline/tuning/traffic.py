"""Keeping a request with its answer, and reading back what is kept."""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import Any

import msgspec
from django.db import transaction
from django.db.models import Q, QuerySet

from draftline.fleet.models import Pool
from draftline.tuning import deletion
from draftline.tuning.models import Consent, Exchange
from draftline_billing.database import database_now

MAX_BYTES = 256 << 10  # of a request and its answer. A larger exchange is not kept
_PAGE_ROWS = 100


def keep(organisation_id: int, request_id: str, model_id: int, model: str, request: bytes, answer: bytes) -> None:
    """Store a request and its answer. Safe to repeat.

    The gateway's view of consent is a moment old, so it is checked again here, under its lock.
    """
    if (size := len(request) + len(answer)) > MAX_BYTES:
        return
    with transaction.atomic():
        if Consent.objects.select_for_update().filter(organisation=organisation_id, days__isnull=False).first():
            fields = {
                "request_id": request_id,
                "model_id": model_id,
                "model": model,
                "request": request,
                "answer": answer,
            }
            row = Exchange(organisation_id=organisation_id, size=size, created_at=database_now(), **fields)
            Exchange.objects.bulk_create([row], ignore_conflicts=True)


def kept(consents: Iterable[Consent], lasting: timedelta = timedelta()) -> QuerySet[Exchange]:
    """These organisations' exchanges that will last at least `lasting` longer."""
    wanted, now = Q(pk__in=[]), database_now()
    for consent in consents:
        if consent.days:
            since = max(deletion.oldest_kept(consent), now + lasting - timedelta(days=consent.days))
            wanted |= Q(organisation=consent.organisation_id, created_at__gt=since)
    return Exchange.objects.filter(wanted)


def consents_for(pool: Pool) -> QuerySet[Consent]:
    """The consents of those whose text may train a pool's drafter: its own organisation, or else all who share."""
    given = Consent.objects.filter(days__isnull=False).order_by("pk")
    return given.filter(organisation=pool.dedicated_to_id) if pool.dedicated_to_id else given.filter(shares=True)


def for_pool(pool: Pool, consents: Iterable[Consent], lasting: timedelta = timedelta()) -> QuerySet[Exchange]:
    return kept(consents, lasting).filter(model_id__in=list(pool.offered_models.values_list("pk", flat=True)))


def newest_first(exchanges: QuerySet[Exchange]) -> Iterator[Exchange]:
    """Iterate over exchanges a page at a time, with no cursor left open between pages."""
    rest = ordered = exchanges.order_by("-pk")
    while page := list(rest[:_PAGE_ROWS]):
        yield from page
        rest = ordered.filter(pk__lt=page[-1].pk)


def parts_of(exchange: Exchange) -> tuple[dict[str, Any], dict[str, Any]]:
    request, answer = (msgspec.json.decode(part) for part in (exchange.request, exchange.answer))
    return request, answer
