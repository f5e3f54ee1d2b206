"""The router's CPU for each request, with its real catalogue and Redis. `routing.py` runs it inside an installation.

No request is sent, so no worker is contacted. A steady 100 requests hold slots, and half of all are follow-up turns.
"""

import asyncio
import json
import statistics
import time

import uvloop
from django.conf import settings
from django.utils import timezone

from draftline.accounts import organisations
from draftline.catalogue import offers
from draftline.catalogue.snapshot import load_fleet
from draftline.fleet.models import Pool, Worker
from draftline.gateway.counters import Counters
from draftline.gateway.database import Queries
from draftline.gateway.lookups import Lookups
from draftline.gateway.routing.affinity import Conversation
from draftline.gateway.routing.pool_queue import Ticket
from draftline.gateway.routing.router import Router
from tests.support.people import caller_of

SIZES = (10, 100, 1000)
AT_ONCE, REQUESTS_EACH, ROUNDS = 100, 100, 5


def main():
    offers.offer_model("tiny", "main", None, input_price_nanos=1, output_price_nanos=1, context_length=99)
    caller, routing, reloading = caller_of(organisations.create("router")), {size: [] for size in SIZES}, {}
    for size in SIZES * ROUNDS:
        Worker.objects.all().delete()
        facts = {"pool": Pool.objects.get(), "max_concurrency": 32, "last_seen_at": timezone.now()}
        Worker.objects.bulk_create(
            Worker(url=f"http://worker-{n}.invalid", secret_hash=n, **facts) for n in range(size)
        )
        routing[size].append(uvloop.run(cpu_seconds_a_request(caller)))
        started = time.process_time()
        for _ in range(20):
            load_fleet()
        reloading[size] = (time.process_time() - started) / 20
    figures = {
        size: {"microseconds_a_request": 1e6 * statistics.median(routing[size]), "catalogue_ms": 1000 * reloading[size]}
        for size in SIZES
    }
    print(json.dumps(figures))


async def cpu_seconds_a_request(caller):
    """Reloading the catalogue twice a second is counted in."""
    queries, counters = Queries(), Counters(settings.REDIS_URL)
    lookups = Lookups(queries)
    router, offer = Router(queries, lookups, counters, workers=None), await lookups.offer_for(caller, "tiny")

    async def client(number):
        for turn in range(REQUESTS_EACH):
            async with router.worker_for(Ticket(caller), offer, Conversation(f"{number} {turn // 2}", bool(turn % 2))):
                await asyncio.sleep(0)

    started = time.process_time()
    await asyncio.gather(*map(client, range(AT_ONCE)))
    seconds = time.process_time() - started
    await counters.close()
    await queries.close()
    return seconds / (AT_ONCE * REQUESTS_EACH)
