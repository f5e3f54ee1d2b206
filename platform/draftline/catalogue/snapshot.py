"""A snapshot of the models, pools and workers, from which a gateway finds the offer that a request names."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple, cast

from django.db.models import Q
from django.utils import timezone

from draftline.catalogue import access, aliases, contract_prices, price_history
from draftline.catalogue.models import Model, PriceChange
from draftline.core.errors import DraftlineError, model_not_found
from draftline.fleet import lookups, model_traits, slots
from draftline.fleet.model_traits import ModelTraits
from draftline.fleet.models import SILENT_AFTER, Pool, Worker
from draftline.fleet.pools import worker_keys
from draftline.fleet.traits import UNNAMED_DRAFTER, WorkerTraits
from draftline.protocol.worker.upstream import Upstream
from draftline.usage.models import Receipt
from draftline_billing.database import execute, select_rows
from draftline_billing.prices import Price

_LIST, _CONTRACT = Receipt.PriceBasis.LIST.value, Receipt.PriceBasis.CONTRACT.value


class ListedWorker(NamedTuple):
    """A worker that gateways may send requests to."""

    url: str
    max_concurrency: int  # its slots now, which may be fewer than it states
    has_joined: bool
    is_silent: bool
    traits: WorkerTraits = WorkerTraits(None, None, None, "")
    sealed_key: str = ""
    is_cache_tested: bool = True  # until then, its cache may hold the prompts of its pool's former users


@dataclass(frozen=True, slots=True)
class Offer:
    """A model as one caller gets it: its price now, and the pools that the caller reaches."""

    model_id: int
    name: str
    price: Price  # of tokens on a pool that the caller does not rent
    context_length: int
    traits: ModelTraits
    pools: Sequence[Pool]
    is_plain: bool = False  # for a request that has switched speculation off
    adapter: str = ""  # if its name is that of a LoRA adapter on any of its workers, all are asked for that
    discount_percent: int = 0  # for batch lines and flex requests
    has_contract: bool = False
    rented: Collection[str] = ()  # the names of those of its pools that the caller rents

    def price_on(self, pool: str = "") -> tuple[Price, str]:
        """The price on a pool, and its basis. With no pool, it is the most that any of them could charge."""
        if self.rented and (pool in self.rented if pool else len(self.rented) == len(self.pools)):
            return contract_prices.FREE, Receipt.PriceBasis.RENT.value
        return self.price, _CONTRACT if self.has_contract else _LIST

    def upstream(self, pool: Pool, worker: ListedWorker) -> Upstream:
        """What the worker client needs to send this model's request to one worker."""
        reported, drafter = worker.traits, worker.traits.drafter
        if drafter is None:
            drafter = "" if reported.drafts is False else pool.drafter or (UNNAMED_DRAFTER if reported.drafts else "")
        honours = pool.supported_parameters if reported.honours is None else reported.honours
        return Upstream(
            worker.url,
            pool.name,
            self.adapter or pool.served_model or self.name,
            self.context_length,
            pool.silence_seconds,
            drafter,
            worker_keys.unsealed(worker.sealed_key),
            pool.keeps_caches_apart or not (pool.share_cache or worker.is_cache_tested),
            model_traits.may_draft(pool, reported),
            "speculation" in honours,
            bool(reported.honours),
            model_traits.takes_predictions(pool, reported),
            pool.kind,
        )


@dataclass(frozen=True, slots=True)
class FleetSnapshot:
    """The models on offer, with their pools and workers, at one moment."""

    models: Mapping[str, tuple[Model, Sequence[Pool]]]  # by name in lower case
    pools: Mapping[int, tuple[Pool, Sequence[ListedWorker]]]  # by id
    restarting: Mapping[int, Sequence[str]]  # by pool, the workers that are away for a roll-out
    aliases: Mapping[str, str]  # by name, its model's; both in lower case
    audiences: Collection[tuple[int, int]]  # each private model with each of its organisations
    price_changes: Mapping[int, Sequence[PriceChange]]
    contracts: contract_prices.Contracts = field(default_factory=dict)
    _offers: dict[tuple[object, ...], Offer] = field(default_factory=dict)

    def has_free_input(self, organisation_id: int) -> bool:
        """Whether any model reads an organisation's prompts for nothing in some service tier, or is due to."""
        priced = chain((model for model, _ in self.models.values()), *self.price_changes.values())
        contracts = self.contracts.get(organisation_id, ())
        return (
            any(each.input_price_nanos == 0 or each.discount_percent == 100 for each in priced)
            or any(each.input_price_nanos == 0 or each.percent_off == 100 for each in contracts)
            or any(pool.rent_nanos and pool.dedicated_to_id == organisation_id for pool, _ in self.pools.values())
        )

    def offer(
        self, name: str, scope: access.AccessScope, is_plain: bool = False, allowed: Collection[int] = ()
    ) -> Offer:
        """The offer for a model's name or alias. Raises a 404 if this caller cannot use it."""
        model, pools = self.reach(self.aliases.get(name.lower(), name), scope)
        if model is None:
            raise model_not_found(name)
        if model.has_retired:
            raise self._retired(model, scope, allowed)
        changes, plain = self.price_changes.get(model.pk), access.without_drafter(pools, scope)
        terms = price_history.in_force(model, changes, timezone.now()) if changes else model
        contracts = self.contracts.get(scope.organisation_id)
        contract = contract_prices.in_force(contracts, model.pk, timezone.now()) if contracts else None
        cache_key = (model.pk, terms, contract, is_plain, *(pool.pk for pool in (*pools, *plain)))
        if cache_key not in self._offers:
            its_traits, reached = model_traits.of(pools, plain), plain if is_plain else pools
            listed = (name for pool in (*pools, *plain) for each in pool.worker_traits for name in each.adapters or ())
            adapter = next((name for name in listed if name.lower() == model.name.lower()), "")
            self._offers[cache_key] = Offer(
                model.pk,
                model.name,
                contract.price_for(terms.price) if contract else terms.price,
                model.context_length,
                its_traits,
                reached,
                is_plain,
                adapter,
                terms.discount_percent,
                contract is not None,
                [pool.name for pool in reached if pool.rent_nanos],
            )
        return self._offers[cache_key]

    def reach(self, name: str, scope: access.AccessScope) -> tuple[Model | None, Sequence[Pool]]:
        """A model and the pools of it that a caller reaches. The model is None if it is hidden from the caller."""
        model, all_pools = self.models.get(name.lower(), (None, ()))
        pools = access.pools_for(all_pools, scope)
        is_hidden = model and model.is_private and (model.pk, scope.organisation_id) not in self.audiences
        return (None, ()) if is_hidden or (all_pools and not pools) else (model, pools)

    def _retired(self, model: Model, scope: access.AccessScope, allowed: Collection[int]) -> DraftlineError:
        names, successor = {each.pk: each.name for each, _ in self.models.values()}, cast(Model | None, model)
        while successor and successor.has_retired:
            successor, _ = self.reach(names.get(successor.successor_id or 0, ""), scope)
        remedy = f"Use its successor, {successor}." if successor else "GET /v1/models lists the models on offer."
        if successor and not access.allows(allowed, successor.pk):
            remedy = f"This key is limited to other models: allow it the successor, {successor}, on the Keys page."
        message = f"{model} was retired on {model.retires_at:%Y-%m-%d}. {remedy}"
        return DraftlineError(message, status=404, code="model_not_found", param="model")


def load_fleet() -> FleetSnapshot:
    pools: dict[int, tuple[Pool, list[ListedWorker]]] = {pool.pk: (pool, []) for pool in select_rows(Pool, "TRUE")}
    # The heartbeats of `up`'s worker compete for SQLite's write lock, so a late one says nothing of its engine.
    is_silent = Q(secret_hash__isnull=False, embedded=False, last_seen_at__lt=timezone.now() - SILENT_AFTER)
    columns: Any = (
        *("pool", "state", "url", "max_concurrency", "cache_limit", Q(secret_hash__isnull=False), is_silent),
        *("embedded", "sealed_former_key", Q(cache_tested_at__isnull=False), *WorkerTraits._fields),
    )
    restarting: dict[int, list[str]] = {}
    worker_traits: dict[int, list[WorkerTraits]] = defaultdict(list)
    # In one query, or a worker that is just back could be missed as both.
    rows = lookups.live_workers(lookups.SERVING).order_by("pk").values_list(*columns)
    for pool_id, state, url, stated, limit, has_joined, silent, is_embedded, former_key, tested, *reported in rows:
        worker_traits[pool_id].append(its_traits := WorkerTraits(*reported))
        if state == Worker.State.RESTARTING:
            if not silent:
                restarting.setdefault(pool_id, []).append(url)
        elif pool_id in pools:  # or it was made between the two queries
            pool, listings = pools[pool_id]
            key = worker_keys.sealed_for(pool, former_key, is_embedded=is_embedded)
            listings.append(
                ListedWorker(url, slots.effective(stated, limit), has_joined, silent, its_traits, key, tested)
            )
    links = execute(f"SELECT model_id, pool_id FROM {Model.pools.through._meta.db_table} ORDER BY pool_id")
    pools_of: dict[int, list[Pool]] = defaultdict(list)
    for model_id, pool_id in links:
        if pool_id in pools:
            pools_of[model_id].append(pools[pool_id][0])
    for pool, _ in pools.values():
        pool.twin = pools[pool.twin_id][0] if pool.twin_id else None
        pool.worker_traits = worker_traits[pool.pk]
    price_changes = price_history.unapplied()  # before the models, or one that a job applied in between would be missed
    offered = {model.pk: model for model in select_rows(Model, "enabled")}
    return FleetSnapshot(
        {model.name.lower(): (model, pools_of[model.pk]) for model in offered.values()},
        pools,
        restarting,
        {name.lower(): offered[pk].name.lower() for name, pk in aliases.model_ids().items() if pk in offered},
        set(execute(f"SELECT model_id, organisation_id FROM {Model.private_to.through._meta.db_table}")),
        price_changes,
        contract_prices.unended(timezone.now()),
    )
