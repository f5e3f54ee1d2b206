"""The models on offer, as one caller sees them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache

from django.db.models import Prefetch, QuerySet

from draftline.catalogue import access, aliases, offers, price_history
from draftline.catalogue.models import Model
from draftline.core.text import utc_time
from draftline.fleet import lookups, traits
from draftline.fleet.drafters import progress
from draftline.fleet.models import Pool
from draftline.fleet.traits import ModelTraits

A_VISITOR = access.AccessScope(organisation_id=0)
_POOLS = Prefetch("pools", Pool.objects.select_related("twin"))


@dataclass(frozen=True, slots=True)
class Listed:
    model: Model
    pools: tuple[Pool, ...]  # those that the caller reaches
    traits: ModelTraits


def for_caller(scope: access.AccessScope) -> list[Listed]:
    """One that is private to others, or whose pools are all for others, is left out."""
    drafters_of, listed = cache(progress.drafters_in_force), []
    every = list(offers.on_offer().prefetch_related(_POOLS, "private_to"))
    worker_traits = defaultdict(list)
    for pool_id, *fields in lookups.live_workers(lookups.SERVING).values_list("pool", *traits.WorkerTraits._fields):
        worker_traits[pool_id].append(traits.WorkerTraits(*fields))
    for model in every:
        for pool in model.pools.all():
            for each in filter(None, [pool, pool.twin]):
                each.worker_traits = worker_traits[each.pk]
        pools = tuple(access.pools_for(model.pools.all(), scope))
        if access.may_see(model, scope.organisation_id) and (pools or not model.pools.all()):
            its_traits = traits.of(pools, access.without_drafter(pools, scope))
            listed.append(Listed(model, pools, replace(its_traits, drafter=drafters_of(pools))))
    seen = {each.model.pk: each.model for each in listed}
    for model in seen.values():
        model.successor = seen.get(model.successor_id or 0)  # one that the caller may not see is not named
    aliases.attach(seen.values())
    price_history.bring_up_to_date(seen.values())
    return listed


def every_model() -> QuerySet[Model]:
    by_name = Prefetch("pools", Pool.objects.order_by("name"))
    return Model.objects.select_related("successor").prefetch_related(by_name, "private_to").order_by("name")


def with_aliases_and_prices(listed: Iterable[Model]) -> list[Model]:
    aliases.attach(shown := list(listed))
    price_history.bring_up_to_date(shown)
    return shown


def life_in_words(model: Model) -> str:
    audience = ", ".join(sorted(map(str, model.private_to.all()))) or "nobody"
    words = "not published" if not model.enabled else f"private to {audience}" if model.is_private else "public"
    if model.retires_at:
        words += f"; {'retired' if model.has_retired else 'retires'} on {utc_time(model.retires_at)}"
    return words + (f", for {model.successor}" if model.retires_at and model.successor else "")
