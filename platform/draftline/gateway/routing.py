"""Chooses a worker: the one with the fewest of this process's requests. When all are full, requests queue in order."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from draftline.errors import unavailable
from draftline.gateway.catalogue import Catalogue, Offer, Route
from draftline.gateway.counters import Counters

MAX_QUEUED = 1000
MAX_WAIT_SECONDS = 50  # under the 60 s after which common proxies give up on a silent response
POLL_SECONDS = 0.05  # for slots that other processes free


class Router:
    def __init__(self, catalogue: Catalogue, counters: Counters) -> None:
        self._catalogue = catalogue
        self._counters = counters
        self._outstanding: Counter[str] = Counter()
        self._queued: Counter[str] = Counter()
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)  # these wake their waiters in order
        self._slot_freed = asyncio.Event()

    def by_load(self, offer: Offer) -> list[Route]:
        if not offer.routes:
            raise unavailable(f"No worker is serving {offer.name} right now.", retry_after_seconds=10)
        return sorted(offer.routes, key=lambda route: self._outstanding[route.url])

    @asynccontextmanager
    async def worker_for(self, offer: Offer, request_id: str) -> AsyncIterator[Route]:
        holder = f"{request_id}:worker"
        try:
            route = await self._wait_for_slot(offer, holder)
            self._outstanding[route.url] += 1
            try:
                yield route
            finally:
                self._outstanding[route.url] -= 1
        finally:
            await asyncio.shield(self._counters.release(holder))
            self._slot_freed.set()

    async def _wait_for_slot(self, offer: Offer, holder: str) -> Route:
        overloaded = f"Every worker for {offer.name} is busy."
        if self._queued[offer.name] >= MAX_QUEUED:
            raise unavailable(overloaded)
        self._queued[offer.name] += 1
        try:
            async with asyncio.timeout(MAX_WAIT_SECONDS), self._turns[offer.name]:
                while True:
                    self._slot_freed.clear()
                    # Asked again each time, as workers come and go while a request waits.
                    for route in self.by_load(await self._catalogue.offer(offer.name)):
                        if await self._has_room(route, holder):
                            return route
                    with suppress(TimeoutError):
                        async with asyncio.timeout(POLL_SECONDS):
                            await self._slot_freed.wait()
        except TimeoutError:
            raise unavailable(overloaded) from None
        finally:
            self._queued[offer.name] -= 1

    async def _has_room(self, route: Route, holder: str) -> bool:
        limit = route.max_concurrency
        return not limit or await self._counters.take_slot(f"worker:{route.url}", limit, holder)
