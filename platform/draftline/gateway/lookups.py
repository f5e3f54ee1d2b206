"""The gateway's reads from SQL, cached so that their cost does not grow with the number of requests."""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, cast

from draftline.accounts import credentials
from draftline.catalogue import access
from draftline.catalogue.snapshot import FleetSnapshot, Offer, load_fleet
from draftline.core.errors import DraftlineError, forbidden
from draftline.fleet.pools import worker_keys
from draftline.gateway import callers
from draftline.gateway.callers import Caller
from draftline.gateway.database import DatabaseThread, Queries, Work
from draftline.protocol.worker.upstream import Upstream
from draftline.usage import live_updates

# Changes must reach a running gateway within a second.
FRESH_SECONDS = 0.5
LIVE_UPDATE_SECONDS = 0.2
_WATCHED_SECONDS = 2.0  # after a page last asked

Value = TypeVar("Value")
Load = Callable[[Collection[str]], Mapping[str, Value]]  # from names to the value of each


@dataclass(slots=True)
class _Lookup(Work):
    load: Load[Any]
    name: str


class Lookups(DatabaseThread[_Lookup]):
    """Keys and the fleet, each cached for up to half a second.

    Every request waits for these, so they have a thread that never waits for a lock. Keys that are wanted together
    are looked up together, so a flood of wrong ones costs few statements.
    """

    max_batch = 256

    def __init__(self, queries: Queries) -> None:
        super().__init__()
        self._queries = queries
        self._recent: dict[str, Any] = {}
        self._forgot_at = 0.0

    async def caller(self, secret_hash: str) -> Caller:
        caller = await self._cached(secret_hash, callers.load)
        if isinstance(caller, str):
            raise credentials.invalid_key(caller)
        return caller

    async def fleet(self) -> FleetSnapshot:
        return await self._cached("fleet", _fleet_for)

    async def offer_for(self, caller: Caller, name: str, is_plain: bool = False) -> Offer:
        return offer_in(await self.fleet(), caller.scope, caller.allowed_models.values(), name, is_plain)

    async def worker_keys(self, upstream: Upstream) -> list[str]:
        """The keys that a worker may take now. This is never cached, as it is asked when the cached key has failed."""
        with suppress(DraftlineError):
            return await self._queries.run(partial(worker_keys.at, upstream.url, upstream.pool))
        return []

    async def _cached(self, name: str, load: Load[Value]) -> Value:
        # All is forgotten at once, so that the busy keys are looked up again in one batch.
        if (now := time.monotonic()) >= self._forgot_at + FRESH_SECONDS:
            self._recent, self._forgot_at = {}, now
        value: Value | None = self._recent.get(name)
        if value is None:
            self._refuse_when_full()
            value = await self._submit(_Lookup(load, name))
        return cast(Value, value)

    def _do(self, batch: Sequence[_Lookup]) -> list[Any]:
        recent, loaded = self._recent, dict[str, Any]()  # if it is forgotten meanwhile, so is what this adds
        wanted = [lookup for lookup in batch if lookup.name not in recent]
        for load in {lookup.load for lookup in wanted}:
            loaded |= load({lookup.name for lookup in wanted if lookup.load is load})
        recent |= {name: value for name, value in loaded.items() if _may_be_cached(value)}
        return [loaded.get(lookup.name) or recent[lookup.name] for lookup in batch]


def offer_in(
    fleet: FleetSnapshot, scope: access.AccessScope, allowed: Collection[int], name: str, is_plain: bool
) -> Offer:
    """The offer that a key names. It raises unless that is one of its `allowed` models."""
    offer = fleet.offer(name, scope, is_plain, allowed)
    if not access.allows(allowed, offer.model_id):
        usable = [model.name for model, _ in fleet.models.values() if model.pk in allowed and not model.has_retired]
        message = (
            f"This key may use only {', '.join(sorted(usable))}. Name one of those, or use another key."
            if usable
            else "This key is limited to models that are no longer on offer. Change its limits on the Keys page."
        )
        raise forbidden(message, param="model")
    return offer


def _fleet_for(names: Collection[str]) -> dict[str, FleetSnapshot]:
    return dict.fromkeys(names, load_fleet())


def _may_be_cached(value: object) -> bool:
    """Refusals and empty wallets are never cached, so that new credit or a later expiry works at once."""
    return not (isinstance(value, str) or (isinstance(value, Caller) and value.is_out_of_credit))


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
