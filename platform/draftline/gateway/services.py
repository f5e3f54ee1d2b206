"""The long-lived parts of one gateway process, and its periodic tasks."""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from django.conf import settings

from draftline.core.errors import DraftlineError
from draftline.core.lanes import Lane
from draftline.core.turnstile import Turnstile
from draftline.fleet import load
from draftline.gateway.counters import SLOT_LEASE_SECONDS, Counters
from draftline.gateway.database import Queries, is_outage
from draftline.gateway.database_health import TICK_SECONDS, DatabaseHealth
from draftline.gateway.images.checking import Checker
from draftline.gateway.images.fetching import Fetcher
from draftline.gateway.large_work import LargeWork
from draftline.gateway.limits import RateLimiter
from draftline.gateway.lookups import LiveUpdates, Lookups
from draftline.gateway.lull import Lull
from draftline.gateway.metering.commits import Committer, LineCommitter
from draftline.gateway.metering.prefixes import Prefixes
from draftline.gateway.refusals import WRITE_SECONDS, RefusalLog
from draftline.gateway.routing.router import Router
from draftline.gateway.status_page import REMEMBER_SECONDS, StatusPage
from draftline.gateway.tracing import config as tracing
from draftline.protocol.worker.client import WorkerClient
from draftline.usage import settling

if TYPE_CHECKING:
    from draftline.gateway.tracing.tracer import Tracer

SWEEP_SECONDS = 5.0
WATCH_SECONDS = 1.0
LAST_SETTLING_SECONDS = 5

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Services:
    committer: Committer
    queries: Queries
    lookups: Lookups
    counters: Counters
    limits: RateLimiter
    prefixes: Prefixes
    live_updates: LiveUpdates
    refusals: RefusalLog
    router: Router
    workers: WorkerClient
    health: DatabaseHealth
    status_page: StatusPage
    tracer: "Tracer | None" = None
    line_committer: Committer = field(default_factory=LineCommitter)
    image_fetcher: Fetcher = field(default_factory=Fetcher)
    image_checker: Checker = field(default_factory=Checker)
    # Turns take the thread for queries one at a time, and organisations in turn.
    stored_turns: Lane = field(default_factory=lambda: Lane("stored responses", 1, sys.maxsize, wait_seconds=30))
    large_work: LargeWork = field(default_factory=LargeWork)
    lull: Lull = field(default_factory=Lull)
    turnstile: Turnstile = field(default_factory=Turnstile)
    running: set[asyncio.Task[Any]] = field(default_factory=set)
    # The models that have been seen to reason, each with its thinking switch as it was. Their traits may not say so.
    reasoners: set[tuple[int, bool | None]] = field(default_factory=set)


@asynccontextmanager
async def start_services() -> AsyncIterator[Services]:
    committer, queries, counters = Committer(), Queries(), Counters(settings.REDIS_URL)
    lookups = Lookups(queries)
    workers = WorkerClient(lookups.worker_keys)
    router = Router(queries, lookups, counters, workers)
    health = DatabaseHealth(committer, lookups)
    services = Services(
        committer=committer,
        queries=queries,
        lookups=lookups,
        counters=counters,
        limits=RateLimiter(counters),
        prefixes=Prefixes(counters.redis),
        live_updates=LiveUpdates(queries),
        refusals=RefusalLog(queries),
        router=router,
        workers=workers,
        health=health,
        status_page=StatusPage(health, queries),
        tracer=_start_tracer(),
    )
    async with AsyncExitStack() as stack:
        if services.tracer:
            stack.push_async_callback(services.tracer.close)
        threads = committer, services.line_committer, lookups, queries
        stack.push_async_callback(lambda: asyncio.gather(*(each.close() for each in threads)))
        stack.callback(services.large_work.close)
        stack.push_async_callback(services.image_checker.close)
        for close in (counters.close, workers.aclose, router.close, health.close):
            stack.push_async_callback(close)
        await health.start()
        for seconds, chore in (
            (TICK_SECONDS, health.tick),
            (REMEMBER_SECONDS, services.status_page.remember),
            (SWEEP_SECONDS, lambda: queries.run(settling.sweep, writes=True)),
            (SLOT_LEASE_SECONDS / 3, counters.renew),
            (WRITE_SECONDS, services.refusals.write),
            (WATCH_SECONDS, router.watch_workers),
            (load.REPORT_SECONDS, router.report_load),
        ):
            stack.callback(asyncio.create_task(_every(seconds, chore)).cancel)
        yield services
        if services.running:  # the server has cancelled these, and they are settling
            await asyncio.wait(services.running, timeout=LAST_SETTLING_SECONDS)
        with suppress(DraftlineError, TimeoutError):
            await asyncio.wait_for(services.refusals.write(), LAST_SETTLING_SECONDS)


def _start_tracer() -> "Tracer | None":
    if (config := tracing.read()) is None:
        return None
    from draftline.gateway.tracing.tracer import Tracer  # so that nothing of OpenTelemetry is loaded while it is off

    return Tracer(config)


async def _every(seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await chore()
        except Exception as error:
            if not is_outage(error):
                logger.exception("A chore failed. It runs again in %g s.", seconds)
        await asyncio.sleep(seconds)
