"""The gateway's reads from SQL, cached so that their cost does not grow with the number of requests."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from draftline.accounts import credentials
from draftline.catalogue import access
from draftline.catalogue.snapshot import FleetSnapshot, Offer, load_fleet
from draftline.core.errors import DraftlineError
from draftline.fleet.pools import worker_keys
from draftline.gateway.callers import Caller, load_caller
from draftline.gateway.database import Queries
from draftline.protocol.worker.upstream import Upstream
from draftline.usage import pulse

# Changes must reach a running gateway within a second.
FRESH_SECONDS = 0.5
LIVE_UPDATE_SECONDS = 0.2
_WATCHED_SECONDS = 2.0  # after a page last asked

Value = TypeVar("Value")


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
        offer = fleet.offer(name, caller.standing, is_plain, allowed)
        if not access.allows(allowed, offer.model_id):
            usable = [model.name for model, _ in fleet.models.values() if model.pk in allowed and not model.has_retired]
            message = (
                f"This key may use only {', '.join(sorted(usable))}. Name one of those, or use another key."
                if usable
                else "This key is limited to models that are no longer on offer. Change its limits on the Keys page."
            )
            raise DraftlineError(message, status=403, code="permission_denied", param="model")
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
    """Open pages ask whether anything has changed. One query answers all that ask at about the same time."""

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
                self._known = await self._queries.run(partial(pulse.of, list(self._asked_at)))
                self._read_at = started
        return self._known.get(organisation_id)
