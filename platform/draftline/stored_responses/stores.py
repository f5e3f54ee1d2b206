"""An organisation's store: its switch, its quota, and adding and deleting its turns."""

from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet

from draftline.accounts import audit_log, roles
from draftline.accounts.models import Membership
from draftline.core.errors import DraftlineError
from draftline.core.sweeps import batches_of
from draftline.stored_responses.models import MAX_DAYS, Store, StoredTurn
from draftline_billing.database import database_now, total
from draftline_billing.sql import run_with_blobs

_COLUMNS = [field.attname for field in StoredTurn._meta.concrete_fields]
_INSERT = f"""
    INSERT INTO stored_responses_storedturn ({", ".join(_COLUMNS)}) VALUES ({", ".join(["%s"] * len(_COLUMNS))})
    ON CONFLICT DO NOTHING RETURNING request_id
"""


def of(organisation_id: int) -> Store:
    return Store.objects.filter(pk=organisation_id).first() or Store(organisation_id=organisation_id)


def quota_bytes() -> int:
    return int(settings.STORED_RESPONSES_MIB) << 20


def oldest_kept(store: Store) -> datetime:
    """The cut-off for an organisation's turns. Anything up to it counts as deleted, even before the sweep."""
    return max(filter(None, [store.kept_from, database_now() - timedelta(days=store.days or 0)]))


def kept(store: Store) -> QuerySet[StoredTurn]:
    return StoredTurn.objects.filter(organisation=store.pk, created_at__gt=oldest_kept(store))


def why_off(site: str) -> str:
    return f"Your organisation does not store responses. An owner can switch on “Store responses” at {site}/privacy/."


def why_full(site: str) -> str:
    return (
        f"Your organisation's stored responses have filled their {settings.STORED_RESPONSES_MIB:,} MiB. Delete some, "
        f"or have an owner shorten their time at {site}/privacy/. Send `store: false` where you do not need one again."
    )


def choose(by: Membership, days: int | None) -> None:
    """Set how long responses are stored. With no days none is, and all are deleted."""
    roles.require(by, roles.Ability.OWN)
    if days is not None and not 1 <= days <= MAX_DAYS:
        raise DraftlineError(f"Responses can be stored for 1 to {MAX_DAYS} days.", param="days")
    with transaction.atomic():
        if (store := _locked(by.organisation_id)).days != days:
            store.kept_from, store.days = oldest_kept(store), days  # more days must not bring back what has expired
            store.save()
            audit_log.record(by.user, "stored_responses.days_set", by.organisation, days=days)
    _erase(store)


def delete_all(by: Membership) -> None:
    """Delete an organisation's stored responses. Later ones are still stored."""
    roles.require(by, roles.Ability.OWN)
    with transaction.atomic():
        store = _locked(by.organisation_id)
        store.kept_from = database_now()
        store.save()
        audit_log.record(by.user, "stored_responses.deleted", by.organisation)
    _erase(store)


@transaction.atomic
def add(turn: StoredTurn) -> bool:
    """Store a turn, unless storing has been switched off since its request began. Safe to repeat.

    The quota is checked only as a request begins, so that no answer that was promised an id loses it.
    """
    if (store := _locked(turn.organisation_id)).days is None:
        return False
    if run_with_blobs(_INSERT, *(getattr(turn, name) for name in _COLUMNS)):
        store.size += turn.size
        store.save(update_fields=["size"])
    return True


@transaction.atomic
def delete(organisation_id: int, turns: QuerySet[StoredTurn]) -> None:
    store, its_own = _locked(organisation_id), turns.filter(organisation=organisation_id)
    store.size -= total(its_own, "size")
    its_own.delete()
    store.save(update_fields=["size"])


def delete_expired() -> None:
    now, own = database_now(), StoredTurn.objects.filter(organisation=OuterRef("pk"))
    in_use = Store.objects.filter(size__gt=0)
    for days in set(in_use.values_list("days", flat=True).distinct()):
        has_expired = Exists(own.filter(created_at__lte=now - timedelta(days=days or 0)))
        was_deleted = Exists(own.filter(created_at__lte=OuterRef("kept_from")))
        for store in in_use.filter(Q(has_expired) | Q(was_deleted), days=days):
            _erase(store)


def _erase(store: Store) -> None:
    for ids in batches_of(StoredTurn.objects.filter(organisation=store.pk, created_at__lte=oldest_kept(store))):
        delete(store.pk, StoredTurn.objects.filter(pk__in=ids))


def _locked(organisation_id: int) -> Store:
    return Store.objects.select_for_update().get_or_create(organisation_id=organisation_id)[0]
