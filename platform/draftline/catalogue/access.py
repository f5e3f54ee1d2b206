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


VISITOR = AccessScope(organisation_id=0)  # reaches only public models and shared pools


def scope_of(key: ApiKey) -> AccessScope:
    return scope_in(key.organisation_id, key.pk)


def scope_in(organisation_id: int, key_id: int = 0) -> AccessScope:
    """The scope of an organisation, or of one of its keys. Gateways ask this twice a second for each active key."""
    mine = "organisation_id = %s AND (key_id IS NULL OR key_id = %s)"
    pins = execute(f"SELECT pool_id, key_id FROM {Pin._meta.db_table} WHERE {mine}", organisation_id, key_id)
    return AccessScope(
        organisation_id,
        frozenset(pool for pool, of_key in pins if of_key),
        frozenset(pool for pool, of_key in pins if not of_key),
    )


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
