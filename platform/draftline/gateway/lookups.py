"""The gateway's reads from SQL, cached so that their cost does not grow with the number of requests."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from django.utils.crypto import salted_hmac

from draftline.accounts import credentials, tiers
from draftline.accounts.rates import Rates
from draftline.catalogue import access
from draftline.catalogue.snapshot import FleetSnapshot, Offer, load_fleet
from draftline.core.errors import DraftlineError, forbidden
from draftline.fleet.pools import worker_keys
from draftline.gateway.database import Queries
from draftline.protocol.worker.upstream import Upstream
from draftline.usage import live_updates
from draftline_billing.ledger import purchases

# Changes must reach a running gateway within a second.
FRESH_SECONDS = 0.5
LIVE_UPDATE_SECONDS = 0.2
_WATCHED_SECONDS = 2.0  # after a page last asked

Value = TypeVar("Value")


@dataclass(frozen=True, slots=True)
class Caller:
    """An API key and its organisation."""

    key_id: int
    organisation_id: int
    wallet_id: int
    organisation_rates: Rates
    key_rates: Rates
    allowed_models: Mapping[str, int]  # as `ApiKey` has them
    scope: access.AccessScope
    is_paying: bool
    cache_salt: str  # keeps tenants from sharing, and so from timing, each other's cached prefixes
    keeps_traffic: bool = False
    suspended_for: str = ""


def load_caller(secret_hash: str) -> Caller | str:
    """The caller whose key this secret opens, or a message that says why it opens none."""
    key = credentials.authenticate(secret_hash, "organisation__consent")
    if isinstance(key, str):
        return key
    organisation = key.organisation
    return Caller(
        key_id=key.pk,
        organisation_id=organisation.pk,
        wallet_id=organisation.wallet_id,
        organisation_rates=tiers.rates_in_force(organisation),
        key_rates=key.rates,
        allowed_models=key.allowed_models,
        scope=access.scope_of(key),
        is_paying=not purchases.has_only_promo_credit(organisation.wallet_id),
        cache_salt=salted_hmac("cache salt", str(organisation.pk), algorithm="sha256").hexdigest(),
        keeps_traffic=hasattr(organisation, "consent") and organisation.consent.days is not None,
        suspended_for=organisation.suspended_for,
    )


class Lookups:
    """Keys and the fleet, each cached for half a second."""

    def __init__(self, queries: Queries) -> None:
        self._queries = queries
        self._recent: dict[str, asyncio.Task[Any]] = {}

    async def caller(self, secret_hash: str) -> Caller:
        caller = await self._cached(secret_hash, partial(load_caller, secret_hash))
        if isinstance(caller, str):
            raise credentials.invalid_key(caller)
        return caller

    async def fleet(self) -> FleetSnapshot:
        return await self._cached("fleet", load_fleet)

    async def offer_for(self, caller: Caller, name: str, is_plain: bool = False) -> Offer:
        fleet, allowed = await self.fleet(), caller.allowed_models.values()
        offer = fleet.offer(name, caller.scope, is_plain, allowed)
        if not access.allows(allowed, offer.model_id):
            usable = [model.name for model, _ in fleet.models.values() if model.pk in allowed and not model.has_retired]
            message = (
                f"This key may use only {', '.join(sorted(usable))}. Name one of those, or use another key."
                if usable
                else "This key is limited to models that are no longer on offer. Change its limits on the Keys page."
            )
            raise forbidden(message, param="model")
        return offer

    async def worker_keys(self, upstream: Upstream) -> list[str]:
        """The keys that a worker may take now. This is never cached, as it is asked when the cached key has failed."""
        with suppress(DraftlineError):
            return await self._queries.run(partial(worker_keys.at, upstream.url, upstream.pool))
        return []

    async def _cached(self, name: str, load: Callable[[], Value]) -> Value:
        """The cached result of `load`. Requests that want the same thing at about the same time share one query."""
        if name not in self._recent:
            self._recent[name] = asyncio.create_task(self._queries.run(load))
            self._recent[name].add_done_callback(partial(self._forget_soon, name))
        value: Value = await asyncio.shield(self._recent[name])
        return value

    def _forget_soon(self, name: str, query: asyncio.Task[Any]) -> None:
        if query.cancelled() or query.exception() or isinstance(query.result(), str):
            del self._recent[name]
        else:
            query.get_loop().call_later(FRESH_SECONDS, self._recent.pop, name)


class LiveUpdates:
    """Answers open pages that ask whether anything has changed. One query serves all that ask at about one time."""

    def __init__(self, queries: Queries) -> None:
        self._queries = queries
        self._asked_at: dict[int, float] = {}
        self._known: dict[int, str] = {}
        self._read_at = 0.0
        self._turn = asyncio.Lock()

    async def of(self, organisation_id: int) -> str | None:
        now = self._asked_at[organisation_id] = time.monotonic()
        async with self._turn:
            if self._read_at < now - LIVE_UPDATE_SECONDS or organisation_id not in self._known:
                self._asked_at = {pk: at for pk, at in self._asked_at.items() if at > now - _WATCHED_SECONDS}
                started = time.monotonic()
                self._known = await self._queries.run(partial(live_updates.fingerprints, list(self._asked_at)))
                self._read_at = started
        return self._known.get(organisation_id)
