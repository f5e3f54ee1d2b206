"""The models on offer, as one caller sees them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache

from django.db.models import Prefetch, QuerySet

from draftline.catalogue import access, aliases, contract_prices, offers, price_history
from draftline.catalogue.models import Model
from draftline.catalogue.snapshot import load_fleet
from draftline.core.text import utc_time
from draftline.fleet import model_traits
from draftline.fleet.drafters import progress
from draftline.fleet.model_traits import ModelTraits
from draftline.fleet.models import Pool


@dataclass(frozen=True, slots=True)
class ListedModel:
    """A model with the pools and traits that it has for one caller."""

    model: Model
    pools: tuple[Pool, ...]  # those that the caller reaches
    traits: ModelTraits


def for_caller(scope: access.AccessScope) -> list[ListedModel]:
    """The models that a caller can use, at its own prices. Others' private models and pools are left out."""
    fleet, drafters_of, listed = load_fleet(), cache(progress.drafters_in_force), []
    for name in offers.on_offer().values_list("name", flat=True):
        model, reached = fleet.reach(name, scope)
        if model:
            pools = tuple(reached)
            its_traits = model_traits.of(pools, access.without_drafter(pools, scope))
            listed.append(ListedModel(model, pools, replace(its_traits, drafter=drafters_of(pools))))
    visible = {each.model.pk: each.model for each in listed}
    for model in visible.values():
        model.successor = visible.get(model.successor_id or 0)  # one that the caller may not see is not named
    with_aliases_and_prices(visible.values())
    for each in listed:
        contract_prices.apply_to(each.model, fleet.contracts.get(scope.organisation_id, ()), each.pools)
    return listed


def every_model() -> QuerySet[Model]:
    """Every model, for staff."""
    by_name = Prefetch("pools", Pool.objects.order_by("name"))
    return Model.objects.select_related("successor").prefetch_related(by_name, "private_to").order_by("name")


def with_aliases_and_prices(listed: Iterable[Model]) -> list[Model]:
    """The models, each with its `alias_names`, its current prices and its `coming_prices`."""
    shown, named = list(listed), sorted(aliases.model_ids().items())
    for model in shown:
        model.alias_names = [name for name, model_id in named if model_id == model.pk]
    price_history.bring_up_to_date(shown)
    return shown


def availability(model: Model) -> str:
    """Who can use a model and when it retires, as a phrase for staff."""
    audience = ", ".join(sorted(map(str, model.private_to.all()))) or "nobody"
    words = "not published" if not model.enabled else f"private to {audience}" if model.is_private else "public"
    if model.retires_at:
        words += f"; {'retired' if model.has_retired else 'retires'} on {utc_time(model.retires_at)}"
    return words + (f", for {model.successor}" if model.retires_at and model.successor else "")
