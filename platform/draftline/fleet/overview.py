"""Pools and workers with their present load, for staff. A list costs the same few queries at any length."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from django.db.models import QuerySet
from django.utils import timezone
from django.utils.timesince import timesince

from draftline.fleet import load, lookups
from draftline.fleet.models import Pool, Worker

_FIGURES = (
    "{tokens_per_second:,.0f} tokens/s",
    "acceptance {acceptance_length:.2f}",
    "{waiting:.0f} waiting",
    "cache {cache_usage:.0%}",
    "GPU {gpu_utilization:.0%}",
    "{gpu_memory_used_gib:.0f} of {gpu_memory_total_gib:.0f} GiB",
)


@dataclass(frozen=True, slots=True)
class WorkerOverview:
    """A worker with its present status and load."""

    worker: Worker
    status: str
    running: int  # as the gateways count

    @property
    def load_summary(self) -> str:
        slots, stated = self.worker.slots, self.worker.max_concurrency
        why = "" if slots == stated else f" (cut from {stated or 'no limit'})"
        return f"{self.running} of {slots}{why}" if slots else str(self.running)

    @property
    def remark(self) -> str:
        worker = self.worker
        about_its_key = "It is still on its former key." if worker.is_on_former_key else ""
        return worker.problem or worker.drafter_problem or about_its_key

    @property
    def last_seen_ago(self) -> str:
        if (seen := self.worker.last_seen_at) is None:
            return "never"
        seconds = max(0, int((timezone.now() - seen).total_seconds()))
        return f"{seconds} s ago" if seconds < 120 else f"{timesince(seen, depth=1)} ago"

    @property
    def figures_summary(self) -> str:
        figures = {name: value for name, value in self.worker.figures.items() if value is not None}
        figures |= {name.replace("_bytes", "_gib"): figures[name] / 2**30 for name in figures if "_bytes" in name}
        phrases = []
        for phrase in _FIGURES:
            with suppress(KeyError):  # each engine gives only some
                phrases.append(phrase.format_map(figures))
        return ", ".join(phrases)


@dataclass(frozen=True, slots=True)
class PoolOverview:
    """A pool with its present load."""

    pool: Pool
    running: int  # live requests
    queued: int
    spare: int  # batch lines and flex requests that are running
    backlog: int  # the slots that batches need to meet their deadlines
    wanted_workers: int
    workers: list[WorkerOverview]  # in order of address

    @property
    def counts(self) -> dict[str, int]:
        """The number of its workers that have each status."""
        return {status: len(self.having(status)) for status in load.STATUSES}

    def having(self, *statuses: str) -> list[Worker]:
        return [each.worker for each in self.workers if each.status in statuses]

    @property
    def models(self) -> list[str]:
        return sorted(model.name for model in self.pool.offered_models.all())

    @property
    def workers_summary(self) -> str:
        return ", ".join(f"{count} {status}" for status, count in self.counts.items() if count) or "none"

    @property
    def scaling_summary(self) -> str:
        pool = self.pool
        return f"{self.wanted_workers} ({pool.min_workers} to {pool.max_workers})" if pool.max_workers else "not scaled"

    @property
    def routing_summary(self) -> str:
        fallback = ", fallback" if self.pool.is_fallback else ""
        owner = f", only {self.pool.dedicated_to}" if self.pool.dedicated_to else ""
        twin = f", twin {self.pool.twin}" if self.pool.twin else ""
        return f"weight {self.pool.weight}{fallback}{owner}{twin}"


def pools() -> QuerySet[Pool]:
    return (
        Pool.objects.select_related("dedicated_to", "twin")
        .prefetch_related("workers", "offered_models")
        .order_by("name")
    )


def workers(*, pool: str | None = None) -> QuerySet[Worker]:
    every = Worker.objects.select_related("pool").order_by("pool__name", "url")
    return every if pool is None else every.filter(pool=lookups.find_pool(pool))


def of_pools(listed: Iterable[Pool]) -> list[PoolOverview]:
    now = load.read()
    return [_of_pool(pool, now) for pool in listed]


def of_workers(listed: Iterable[Worker], now: load.FleetLoad | None = None) -> list[WorkerOverview]:
    now = now or load.read()
    return [WorkerOverview(worker, now.status(worker), now.running[worker.url]) for worker in listed]


def _of_pool(pool: Pool, now: load.FleetLoad) -> PoolOverview:
    members, carried = sorted(pool.workers.all(), key=str), now.pools[pool.name]
    wanted = load.wanted_workers(pool, members, carried)
    figures = carried.running, carried.queued, carried.spare, carried.backlog
    return PoolOverview(pool, *figures, wanted, of_workers(members, now))
