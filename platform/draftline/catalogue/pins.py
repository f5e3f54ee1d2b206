"""Pinning an organisation, or one of its keys, to a pool."""

from django.db import transaction
from django.db.models import QuerySet

from draftline.accounts import audit_log, organisations
from draftline.accounts.audit_log import Actor
from draftline.accounts.models import Organisation
from draftline.catalogue.models import Pin
from draftline.core import rows
from draftline.core.errors import DraftlineError, conflict, not_found
from draftline.core.staff_actions import Action, Field, Kind
from draftline.fleet import lookups
from draftline.fleet.models import Pool
from draftline.fleet.pools.pools import POOL_BY_NAME


@transaction.atomic
def add(organisation: Organisation, pool: Pool, actor: Actor, key: int | None = None) -> tuple[Pin, bool]:
    """Pin an organisation, or its key of this id, to a pool. Returns the pin, and whether it is new."""
    _check_key(organisation, key)
    rows.lock(pool, no_key=False)  # or it could be dedicated to another between the check and the pin
    if pool.dedicated_to_id not in (None, organisation.pk):
        message = f"The pool {pool} is dedicated to {pool.dedicated_to}. Choose another pool, or make this one shared."
        raise conflict(message, param="pool", code="pool_in_use")
    pin, is_new = Pin.objects.get_or_create(organisation=organisation, pool=pool, key_id=key)
    if is_new:
        audit_log.record(actor, "pin.added", organisation, pool=pool.name, key=key)
    return pin, is_new


@transaction.atomic
def remove(pin: Pin, actor: Actor) -> None:
    audit_log.record(actor, "pin.removed", pin.organisation, pool=pin.pool.name, key=pin.key_id)
    pin.delete()


def find(organisation: Organisation, pool: Pool, key: int | None) -> Pin:
    _check_key(organisation, key)
    if pin := listed().filter(organisation=organisation, pool=pool, key=key).first():
        return pin
    who = f"The key {key}" if key else f"The organisation {organisation.slug}"
    raise not_found(f"{who} is not pinned to {pool}. list-pins shows the pins.")


def listed(*, organisation: str | None = None, pool: str | None = None) -> QuerySet[Pin]:
    pins = Pin.objects.select_related("organisation", "pool", "key").order_by("organisation__slug", "pk")
    if organisation is not None:
        pins = pins.filter(organisation=organisations.find(organisation))
    return pins if pool is None else pins.filter(pool=lookups.find_pool(pool))


def _check_key(organisation: Organisation, key: int | None) -> None:
    if key is not None and not organisation.keys.filter(pk=key).exists():
        latest = organisation.keys.filter(revoked_at=None).order_by("-pk")[:10]
        known = ", ".join(f"{each.pk} ({each.name})" for each in latest) or "none"
        raise DraftlineError(f"The key {key} is not one of {organisation.slug}'s. Its keys are: {known}.", param="key")


ADD_PIN = Action(
    "NewPin",
    "fleet.add_pin",
    add,
    (
        POOL_BY_NAME,
        Field(
            "key", Kind.WHOLE, "Key", "The id of one of its keys. Empty: all of them.", clearable=True, most=2**63 - 1
        ),
    ),
)
