"""How busy pools and workers are, over all gateway processes, and how many workers each pool wants."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta

from django.db.models import Q
from django.utils import timezone

from draftline.fleet.models import LoadReport, Pool, Worker
from draftline_billing.database import database_now

REPORT_SECONDS = 1.0
# A gateway may choose a drained worker until its catalogue is renewed, and that request shows only in its next report.
UNSEEN_FOR = timedelta(seconds=1.25 + REPORT_SECONDS)
# A process that has died carries nothing, whatever it last said.
_REPORT_EXPIRES_AFTER = timedelta(seconds=10)
_KEPT_FOR = timedelta(hours=1)

STATUSES = ("ready", "loading", "ejected", "silent", "draining", "drained")


@dataclass(slots=True)
class PoolLoad:
    running: int = 0
    queued: int = 0
    # Those, with the requests that another pool took for it. It is at least 1 if it has just had any.
    demand: int = 0
    spare: int = 0  # batch lines and flex requests that are running. They are in none of the figures above.
    backlog: int = 0  # the slots that batches need from now on, to meet their deadlines


@dataclass(slots=True)
class FleetLoad:
    """The load on every pool and worker, summed over the gateway processes."""

    pools: dict[str, PoolLoad] = field(default_factory=lambda: defaultdict(PoolLoad))  # by name
    running: Counter[str] = field(default_factory=Counter)  # by worker's address
    ejected: set[str] = field(default_factory=set)  # by at least one process

    def status(self, worker: Worker) -> str:
        """A worker's status, which is one of `STATUSES`."""
        if not worker.enabled or worker.state == Worker.State.LEAVING:
            is_stopping = worker.state == Worker.State.LEAVING and not worker.is_silent  # its record goes at the end
            may_be_chosen = worker.drained_at and worker.drained_at > timezone.now() - UNSEEN_FOR
            return "draining" if self.running[worker.url] or is_stopping or may_be_chosen else "drained"
        if worker.is_silent:
            return "silent"
        if worker.state == Worker.State.RESTARTING and self.running[worker.url]:
            return "draining"
        if worker.state != Worker.State.READY:
            return "loading"
        return "ejected" if worker.is_down or worker.url in self.ejected else "ready"


def report(
    process_id: str, pools: Mapping[str, Mapping[str, int]], workers: Mapping[str, int], ejected: Collection[str]
) -> None:
    """Store one process's load. `pools` has any of `PoolLoad`'s figures."""
    now = database_now()
    if pools or workers or ejected:
        LoadReport(process_id, now, pools, workers, list(ejected)).save()
    else:
        LoadReport.objects.filter(Q(pk=process_id) | Q(reported_at__lt=now - _KEPT_FOR)).delete()


def read() -> FleetLoad:
    """The present load. A request shows here within `REPORT_SECONDS` of reaching a worker or a queue."""
    load, in_use = FleetLoad(), set()
    for each in LoadReport.objects.filter(reported_at__gt=database_now() - _REPORT_EXPIRES_AFTER):
        for name, figures in each.pools.items():
            pool = load.pools[name]
            for figure, count in figures.items():
                setattr(pool, figure, getattr(pool, figure) + count)
            if "demand" in figures:
                in_use.add(name)
        load.running.update(each.workers)
        load.ejected.update(each.ejected)
    for name in in_use:
        load.pools[name].demand = max(1, load.pools[name].demand)
    return load


def wanted_workers(pool: Pool, workers: Iterable[Worker], load: PoolLoad) -> int:
    """How many workers a load needs, within the pool's bounds.

    Live demand should fill the target share of their slots. Batches may fill all the rest.
    """
    sizes = [worker.slots for worker in workers if worker.slots] or [pool.worker_concurrency]
    for_live = -(-100 * load.demand * len(sizes) // (sum(sizes) * pool.target_load_percent))
    with_backlog = -(-(load.demand + load.backlog) * len(sizes) // sum(sizes))
    return max(pool.min_workers, min(max(for_live, with_backlog), pool.max_workers))
