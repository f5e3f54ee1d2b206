"""What a gateway process knows of keys, models and workers: a moment's snapshot of SQL."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from django.db.models import Prefetch
from django.utils.crypto import salted_hmac

from draftline.accounts import keys
from draftline.errors import DraftlineError, model_not_found
from draftline.fleet import offers
from draftline.gateway.books import Books
from draftline_billing.prices import Price

# Changes must reach a running gateway within a second.
FRESH_SECONDS = 0.5

Value = TypeVar("Value")


@dataclass(frozen=True, slots=True)
class Caller:
    key_id: int
    organisation_id: int
    wallet_id: int
    requests_per_minute: int
    tokens_per_minute: int
    concurrent_requests: int
    allowed_models: tuple[str, ...]
    cache_salt: str  # keeps tenants from sharing, and so from timing, each other's cached prefixes


@dataclass(frozen=True, slots=True)
class Route:
    """One worker, as a way to reach one model."""

    url: str
    pool: str
    served_model: str
    max_concurrency: int


@dataclass(frozen=True, slots=True)
class Offer:
    name: str
    price: Price
    context_length: int
    routes: tuple[Route, ...]


class Catalogue:
    def __init__(self, books: Books) -> None:
        self._books = books
        self._recent: dict[str, asyncio.Task[Any]] = {}

    async def caller(self, headers: Mapping[str, str]) -> Caller:
        secret_hash = keys.hash_from_headers(headers)
        caller = await self._remembered(secret_hash, partial(_load_caller, secret_hash))
        if caller is None:
            raise keys.invalid_key()
        return caller

    async def offers(self) -> Mapping[str, Offer]:
        return await self._remembered("offers", _load_offers)

    async def offer(self, name: str) -> Offer:
        offer = (await self.offers()).get(name.lower())
        if offer is None:
            raise model_not_found(name)
        return offer

    async def offer_for(self, caller: Caller, name: str) -> Offer:
        offer = await self.offer(name)
        if not keys.allows(caller.allowed_models, offer.name):
            message = (
                f"This key may use only {', '.join(caller.allowed_models)}. Name one of those, or use another key."
            )
            raise DraftlineError(message, status=403, code="permission_denied", param="model")
        return offer

    async def _remembered(self, name: str, load: Callable[[], Value]) -> Value:
        """Requests that want the same thing at about the same time share one query."""
        if name not in self._recent:
            self._recent[name] = asyncio.create_task(self._books.run(load))
            self._recent[name].add_done_callback(partial(self._forget_soon, name))
        value: Value = await asyncio.shield(self._recent[name])
        return value

    def _forget_soon(self, name: str, query: asyncio.Task[Any]) -> None:
        if query.cancelled() or query.exception() or not query.result():
            del self._recent[name]
        else:
            query.get_loop().call_later(FRESH_SECONDS, self._recent.pop, name)


def _load_caller(secret_hash: str) -> Caller | None:
    key = keys.usable().select_related("organisation").filter(secret_hash=secret_hash).first()
    if key is None:
        return None
    organisation = key.organisation
    return Caller(
        key_id=key.pk,
        organisation_id=organisation.pk,
        wallet_id=organisation.wallet_id,
        requests_per_minute=organisation.requests_per_minute,
        tokens_per_minute=organisation.tokens_per_minute,
        concurrent_requests=organisation.concurrent_requests,
        allowed_models=tuple(key.allowed_models),
        cache_salt=salted_hmac("cache salt", str(organisation.pk), algorithm="sha256").hexdigest(),
    )


def _load_offers() -> dict[str, Offer]:
    models = offers.on_offer().prefetch_related(Prefetch("pools__workers", offers.live_workers()))
    return {
        model.name.lower(): Offer(
            model.name,
            model.price,
            model.context_length,
            tuple(
                Route(worker.url, pool.name, pool.served_model or model.name, worker.max_concurrency)
                for pool in model.pools.all()
                for worker in pool.workers.all()
            ),
        )
        for model in models
    }
