"""Pinning an organisation, or one of its keys, to a pool."""

from django.db import transaction
from django.db.models import QuerySet

from draftline.accounts import audit_log, organisations
from draftline.accounts.audit_log import Actor
from draftline.accounts.models import ApiKey, Organisation
from draftline.catalogue.models import Pin
from draftline.core import rows
from draftline.core.errors import DraftlineError, conflict, not_found
from draftline.core.staff_actions import Action, Field, Kind
from draftline.fleet import lookups
from draftline.fleet.models import Pool
from draftline.fleet.pools.pools import POOL_BY_NAME


@transaction.atomic
def add(organisation: Organisation, pool: Pool, actor: Actor, *, key: ApiKey | None = None) -> tuple[Pin, bool]:
    """Pin an organisation or a key to a pool. Returns the pin, and whether it is new."""
    rows.lock(pool, no_key=False)  # or it could be dedicated to another between the check and the pin
    _check(organisation, pool, key)
    pin, is_new = Pin.objects.get_or_create(organisation=organisation, pool=pool, key=key)
    if is_new:
        audit_log.record(actor, "pin.added", organisation, pool=pool.name, key=pin.key_id)
    return pin, is_new


def add_by_key_id(organisation: Organisation, pool: Pool, actor: Actor, key: int | None = None) -> tuple[Pin, bool]:
    return add(organisation, pool, actor, key=find_key(organisation, key))


def _check(organisation: Organisation, pool: Pool, key: ApiKey | None) -> None:
    if key and key.organisation_id != organisation.pk:
        raise _no_key(organisation, key.pk)
    if pool.dedicated_to_id not in (None, organisation.pk):
        raise conflict(
            f"The pool {pool} is dedicated to {pool.dedicated_to}. Choose another pool, or make this one shared.",
            param="pool",
            code="pool_in_use",
        )


@transaction.atomic
def remove(pin: Pin, actor: Actor) -> None:
    audit_log.record(actor, "pin.removed", pin.organisation, pool=pin.pool.name, key=pin.key_id)
    pin.delete()


def find(organisation: Organisation, pool: Pool, key: ApiKey | None) -> Pin:
    if pin := listed().filter(organisation=organisation, pool=pool, key=key).first():
        return pin
    who = f"The key {key.pk}" if key else f"The organisation {organisation.slug}"
    raise not_found(f"{who} is not pinned to {pool}. list-pins shows the pins.")


def find_key(organisation: Organisation, key_id: int | None) -> ApiKey | None:
    if key_id is None:
        return None
    if key := organisation.keys.filter(pk=key_id).first():
        return key
    raise _no_key(organisation, key_id)


def listed(*, organisation: str | None = None, pool: str | None = None) -> QuerySet[Pin]:
    pins = Pin.objects.select_related("organisation", "pool", "key").order_by("organisation__slug", "pk")
    if organisation is not None:
        pins = pins.filter(organisation=organisations.find(organisation))
    return pins if pool is None else pins.filter(pool=lookups.find_pool(pool))


def _no_key(organisation: Organisation, key_id: int) -> DraftlineError:
    keys = organisation.keys.filter(revoked_at=None).order_by("-pk")[:10]
    known = ", ".join(f"{key.pk} ({key.name})" for key in keys) or "none"
    return DraftlineError(f"The key {key_id} is not one of {organisation.slug}'s. Its keys are: {known}.", param="key")


ADD_PIN = Action(
    "NewPin",
    "fleet.add_pin",
    add_by_key_id,
    (
        POOL_BY_NAME,
        Field(
            "key", Kind.WHOLE, "Key", "The id of one of its keys. Empty: all of them.", clearable=True, most=2**63 - 1
        ),
    ),
)
