"""Which models a key may see, and which of their pools its requests may reach."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from draftline.accounts.models import ApiKey
from draftline.catalogue.models import Model, Pin
from draftline.fleet.models import Pool
from draftline_billing.database import execute


class AccessScope(NamedTuple):
    """The facts about a caller that decide which models and pools it reaches."""

    organisation_id: int
    key_pins: frozenset[int] = frozenset()  # pools' ids
    organisation_pins: frozenset[int] = frozenset()


Pins = dict[tuple[int, int | None], list[int]]  # pools' ids, by organisation and key
VISITOR = AccessScope(organisation_id=0)  # reaches only public models and shared pools


def scope_of(key: ApiKey) -> AccessScope:
    return scope_in(key.organisation_id, key.pk)


def scope_in(organisation_id: int, key_id: int = 0) -> AccessScope:
    """The scope of an organisation, or of one of its keys."""
    return scope_among(pins_of([organisation_id]), organisation_id, key_id)


def pins_of(organisation_ids: Collection[int]) -> Pins:
    pins: Pins = {}
    if organisation_ids:
        theirs = f"SELECT organisation_id, key_id, pool_id FROM {Pin._meta.db_table} WHERE organisation_id IN %s"
        for organisation_id, key_id, pool_id in execute(theirs, organisation_ids):
            pins.setdefault((organisation_id, key_id), []).append(pool_id)
    return pins


def scope_among(pins: Pins, organisation_id: int, key_id: int = 0) -> AccessScope:
    of_key, of_organisation = pins.get((organisation_id, key_id), ()), pins.get((organisation_id, None), ())
    return AccessScope(organisation_id, frozenset(of_key), frozenset(of_organisation))


def pools_for(pools: Iterable[Pool], scope: AccessScope) -> Sequence[Pool]:
    """The pools that a caller's requests may go to.

    They are the key's pins, or else its organisation's pins and dedicated pools, or else the shared pools.
    """
    allowed = [pool for pool in pools if pool.dedicated_to_id in (None, scope.organisation_id)]
    return (
        [pool for pool in allowed if pool.pk in scope.key_pins]
        or [pool for pool in allowed if pool.pk in scope.organisation_pins or pool.dedicated_to_id]
        or [pool for pool in allowed if pool.weight]
    )


def may_see(model: Model, organisation_id: int) -> bool:
    return not model.is_private or any(each.pk == organisation_id for each in model.private_to.all())


def without_drafter(pools: Iterable[Pool], scope: AccessScope) -> Sequence[Pool]:
    """The pools for a request with speculation off: each pool's twin, or else the pool itself."""
    chosen = (twin_for(pool, scope) or pool for pool in pools)
    return list(dict.fromkeys(chosen))


def twin_for(pool: Pool, scope: AccessScope) -> Pool | None:
    """A pool's twin, if this caller may use it. Traffic that has a dedicated pool never goes to a shared twin."""
    twin, owners = pool.twin, (pool.dedicated_to_id, scope.organisation_id)
    return twin if twin and twin.dedicated_to_id in owners and twin.may_stand_for(pool) else None


def allows(model_ids: Collection[int], model_id: int) -> bool:
    """Whether a key that is limited to `model_ids` may use a model. An empty list is no limit."""
    return not model_ids or model_id in model_ids
