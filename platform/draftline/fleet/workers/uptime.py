"""Records each heartbeat or probe of a worker: its figures, and its GPU time, cost and rent since the last one."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, date, timedelta

from django.db import transaction
from django.db.models import F

from draftline.fleet import load, slots
from draftline.fleet.models import Pool, Uptime, Worker
from draftline.fleet.rent import hours
from draftline_billing.database import database_now

# After a longer gap between probes we cannot say that it ran all along. A heartbeat's secret shows that it did.
LONGEST_GAP = timedelta(seconds=60)


@transaction.atomic
def record(worker_id: int, figures: Mapping[str, float]) -> Worker | None:
    """Record that a worker is alive. Returns its updated record, or None if it has been removed."""
    # The clock is read under the lock, so two heartbeats at once never count the same second.
    worker = Worker.objects.select_for_update(of=["self"]).select_related("pool").filter(pk=worker_id).first()
    if worker is None:
        return None
    now = database_now()
    gap = now - (worker.last_seen_at or now)
    if gap > timedelta(0) and (worker.secret_hash or gap <= LONGEST_GAP):
        _add_uptime(worker, now.astimezone(UTC).date(), gap.total_seconds())
        hours.count(worker, gap, now, figures)
    worker.last_seen_at, worker.figures = now, dict(figures)
    limit = slots.CacheLimit(worker.cache_limit, worker.pressed_readings)
    worker.cache_limit, worker.pressed_readings = slots.adjust(limit, worker.max_concurrency, figures)
    worker.save(update_fields=["last_seen_at", "figures", "cache_limit", "pressed_readings"])
    return worker


def _add_uptime(worker: Worker, day: date, seconds: float) -> None:
    pool = worker.pool
    gpu_seconds = seconds * (pool.gpus_per_worker if worker.gpus is None else worker.gpus)
    cost_nanos = round(gpu_seconds * pool.gpu_hour_cost_nanos / 3600)
    # An engine that is loading costs money, but has no slot that could be idle.
    its_slots = 0 if worker.state == Worker.State.LOADING else worker.slots or pool.worker_concurrency
    row, _ = Uptime.objects.get_or_create(day=day, pool=pool.name, url=worker.url)
    Uptime.objects.filter(pk=row.pk).update(
        gpu_seconds=F("gpu_seconds") + gpu_seconds,
        cost_nanos=F("cost_nanos") + cost_nanos,
        backlog_cost_nanos=F("backlog_cost_nanos") + round(cost_nanos * _backlog_share(pool)),
        slot_seconds=F("slot_seconds") + seconds * its_slots,
    )


def _backlog_share(pool: Pool) -> float:
    """The share of a pool's workers that it wants only for the deadlines of batches."""
    if pool.min_workers == pool.max_workers or not (now := load.read().pools[pool.name]).backlog:
        return 0
    workers = [worker for worker in pool.workers.all() if not worker.is_silent]
    with_backlog, without = (load.wanted_workers(pool, workers, each) for each in (now, replace(now, backlog=0)))
    return max(0, min(with_backlog, len(workers)) - without) / max(1, len(workers))
