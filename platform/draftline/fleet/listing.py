"""The models on offer, as one caller sees them."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache

from django.db.models import Prefetch

from draftline.drafters import progress
from draftline.fleet import access, aliases, offers, price_history, traits
from draftline.fleet.models import Model, Pool
from draftline.fleet.traits import Traits

A_VISITOR = access.Standing(organisation_id=0)
_POOLS = Prefetch("pools", Pool.objects.select_related("twin"))


@dataclass(frozen=True, slots=True)
class Listed:
    model: Model
    pools: tuple[Pool, ...]  # those that the caller reaches
    traits: Traits


def for_caller(standing: access.Standing) -> list[Listed]:
    """One that is private to others, or whose pools are all for others, is left out."""
    drafters_of, listed = cache(progress.drafters_in_force), []
    every = list(offers.on_offer().prefetch_related(_POOLS, "private_to"))
    conduct = defaultdict(list)
    for pool_id, *fields in offers.live_workers(offers.SERVING).values_list("pool", *traits.Conduct._fields):
        conduct[pool_id].append(traits.Conduct(*fields))
    for model in every:
        for pool in model.pools.all():
            for each in filter(None, [pool, pool.twin]):
                each.conduct = conduct[each.pk]
        pools = tuple(access.pools_for(model.pools.all(), standing))
        if access.may_see(model, standing.organisation_id) and (pools or not model.pools.all()):
            its_traits = traits.of(pools, access.without_drafter(pools, standing))
            listed.append(Listed(model, pools, replace(its_traits, drafter=drafters_of(pools))))
    seen = {each.model.pk: each.model for each in listed}
    for model in seen.values():
        model.successor = seen.get(model.successor_id or 0)  # one that the caller may not see is not named
    aliases.attach(seen.values())
    price_history.bring_up_to_date(seen.values())
    return listed
