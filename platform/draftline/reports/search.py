"""Finding receipts among millions. Each filter but `tag` has an index that gives its matches newest first."""

from dataclasses import dataclass
from datetime import datetime

from django.db.models import Q, QuerySet

from draftline.accounts.models import Organisation
from draftline.reports import model_names
from draftline.usage import labels, receipts
from draftline.usage.models import (
    HAS_CLIENT_ID,
    HAS_USER,
    IS_IN_BATCH,
    IS_SPARE,
    IS_UNUSUAL,
    Receipt,
    Refusal,
    newest_with,
)

_NONE = Q(pk__in=[])


@dataclass(frozen=True, slots=True)
class Search:
    text: str = ""  # a request's, response's or batch's id, or the whole of a `user` or of a client's own request id
    key: int | None = None
    model: str = ""
    tag: str = ""
    outcome: str = ""
    service_tier: str = ""
    batch_id: str = ""
    start: datetime | None = None
    end: datetime | None = None  # the first moment after it


def matching(organisation: Organisation, search: Search) -> QuerySet[Receipt]:
    wanted, is_spare = Q(organisation=organisation), search.service_tier not in ("", Receipt.Tier.DEFAULT)
    if search.key is not None:
        if not organisation.keys.filter(pk=search.key).exists():
            return Receipt.objects.none()
        # Given both, SQLite would take the organisation's index, and read every other key's receipts too.
        is_narrower = (
            search.text or search.batch_id or is_spare or search.outcome not in ("", Receipt.Outcome.COMPLETED)
        )
        wanted = Q(key=search.key) & (wanted if is_narrower else Q())
    if found := search.text and receipts.find(organisation, search.text):
        wanted &= Q(pk=found.pk)
    elif search.text.startswith("batch_") and (of_batch := _having(organisation, "batch_id", search.text)) != _NONE:
        wanted &= of_batch
    elif search.text:
        text = labels.stored_user(search.text)
        by_user, by_client_id = HAS_USER & Q(user=text), HAS_CLIENT_ID & Q(client_request_id=text)
        # With both in one query, neither index gives its matches in order, and a user can have millions.
        is_client_id = newest_with(organisation.receipts.filter(HAS_CLIENT_ID), "client_request_id", text).exists()
        wanted &= by_client_id | by_user if is_client_id else by_user
    if search.tag:
        wanted &= Q(tag=search.tag)
    if search.model:
        wanted &= (named := model_names.find(organisation, search.model)).rows
        if search.key is not None and len(ids := [*named.present_ids, *named.removed_ids]) == 1:
            # Each may be common, and the pair rare.
            pairs = newest_with(Receipt.objects.filter(key=search.key), "model_id", ids[0]).values_list("pk", flat=True)
            wanted &= Q(pk__range=(pairs.last(), newest)) if (newest := pairs.first()) else _NONE
    if search.outcome:
        wanted &= Q(outcome=search.outcome) & (Q() if search.outcome == Receipt.Outcome.COMPLETED else IS_UNUSUAL)
    if search.service_tier:
        wanted &= _having(organisation, "service_tier", search.service_tier) if is_spare else ~IS_SPARE
    if search.batch_id:
        wanted &= _having(organisation, "batch_id", search.batch_id)
    # An organisation's requests settle in turn, under its wallet's lock, so their ids follow their times.
    by_time = organisation.receipts.order_by("settled_at", "pk").values_list("pk", flat=True)
    if search.start:
        first = by_time.filter(settled_at__gte=search.start).first()
        wanted &= Q(pk__gte=first) if first else _NONE
    if search.end and (after := by_time.filter(settled_at__gte=search.end).first()):
        wanted &= Q(pk__lt=after)
    return Receipt.objects.filter(wanted)


def _having(organisation: Organisation, column: str, value: str) -> Q:
    """A filter for the receipts of one batch or spare tier, or `_NONE` if there are none.

    It bounds their ids too. If there are many, PostgreSQL looks from the newest receipt back, however old they are.
    """
    indexed = IS_IN_BATCH if column == "batch_id" else IS_SPARE
    ids = newest_with(organisation.receipts.filter(indexed), column, value).values_list("pk", flat=True)
    newest = ids.first() if value.isprintable() else None
    return indexed & Q(**{column: value}, pk__range=(ids.last(), newest)) if newest else _NONE


def matching_refusals(organisation: Organisation, search: Search) -> QuerySet[Refusal]:
    """The refusals that match. They keep no `user`, tag, service tier or batch, so a search for one finds none."""
    if search.tag or search.service_tier or search.batch_id or search.outcome not in ("", Receipt.Outcome.REFUSED):
        return Refusal.objects.none()
    wanted = {
        "request_id": (receipts.request_id_in(search.text) or "") if search.text else None,
        "key": search.key,
        "refused_at__gte": search.start,
        "refused_at__lt": search.end,
    }
    found = organisation.refusals.filter(**{name: value for name, value in wanted.items() if value is not None})
    return found.filter(model_names.find(organisation, search.model).rows) if search.model else found
