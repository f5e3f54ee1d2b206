"""The slots that each pool must give to batches if they are to meet their deadlines. Scaling reads it."""

import math
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import F

from draftline.batches.batches import WINDOW
from draftline.batches.models import Batch
from draftline.catalogue import access
from draftline.catalogue.snapshot import Offer, load_fleet
from draftline.core.errors import DraftlineError
from draftline.fleet import load
from draftline.fleet.models import LoadReport
from draftline_billing.database import database_now
from draftline_billing.prices import Tokens

REPORTER = "batches"
MARGIN = timedelta(minutes=30)  # before the deadline, for workers to start and for a pace that falls
GUESSED_SLOT_SECONDS, GUESSED_TOKENS = 5, Tokens(250, 250)  # for each line, until one has completed


class Work(NamedTuple):
    time_left: timedelta
    slot_seconds: float
    lines: int


def report() -> None:
    backlog = _by_pool(database_now())
    pools = {name: {"backlog": slots} for name, work in backlog.items() if (slots := slots_needed(work))}
    if pools or LoadReport.objects.filter(pk=REPORTER).exists():
        load.report(REPORTER, pools, {}, ())


def slots_needed(backlog: Iterable[Work]) -> int:
    """The fewest slots that finish each batch in time, with those that are due before it.

    Less than one slot is none until half of the time has gone, as live traffic may yet start a worker.
    """
    needed, slot_seconds, lines, is_pressing = 0.0, 0.0, 0, False
    for work in sorted(backlog):
        slot_seconds, lines = slot_seconds + work.slot_seconds, lines + work.lines
        needed = max(needed, min(lines, slot_seconds / max(60, (work.time_left - MARGIN).total_seconds())))
        is_pressing |= work.time_left < WINDOW / 2
    return math.ceil(needed) if needed >= 1 or is_pressing else 0


def _by_pool(now: datetime) -> dict[str, list[Work]]:
    """The work that is left and can be paid for. A model's pools share it by their weights, as they do its requests."""
    backlog: dict[str, list[Work]] = defaultdict(list)
    running = Batch.objects.filter(status=Batch.Status.IN_PROGRESS, waiting_code="")
    if not (batches := list(running.order_by("pk"))):
        return backlog
    spendable = F("organisation__wallet__balance_nanos") + F("organisation__wallet__credit_line_nanos")
    credit_nanos = dict(running.values_list("organisation", spendable).distinct())
    fleet, pins = load_fleet(), access.pins_of(credit_nanos)
    for batch in batches:
        try:
            offer = fleet.offer(batch.model, access.scope_among(pins, batch.organisation_id, batch.key_id))
        except DraftlineError:  # its model has gone
            continue
        slot_seconds, cost_nanos = _a_line(batch, offer)
        left = batch.total - batch.done
        if cost_nanos:
            left = min(left, math.ceil(max(0, credit_nanos.get(batch.organisation_id, 0)) / cost_nanos))
            credit_nanos[batch.organisation_id] = credit_nanos.get(batch.organisation_id, 0) - left * cost_nanos
        first = [pool for pool in offer.pools if not pool.is_fallback] or offer.pools
        for pool in first:
            share = (pool.weight or 1) / sum(each.weight or 1 for each in first)
            backlog[pool.name].append(Work(batch.expires_at - now, left * slot_seconds * share, left))
    return backlog


def _a_line(batch: Batch, offer: Offer) -> tuple[float, int]:
    """The slot seconds that one of a batch's lines takes, and its cost."""
    if batch.completed:
        return max(batch.slot_ms, 1) / 1000 / batch.completed, batch.cost_nanos // batch.completed
    return GUESSED_SLOT_SECONDS, offer.price_on()[0].less(offer.discount_percent).cost_nanos(GUESSED_TOKENS)
