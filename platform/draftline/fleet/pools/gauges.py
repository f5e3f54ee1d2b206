"""The pools' Prometheus metrics. They are read from SQL, so every gateway gives the same."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from draftline.fleet import load
from draftline.fleet.models import Pool, Worker

_GAUGES = {
    "wanted_workers": "What an autoscaler should run.",
    "slots": "Requests that its ready workers take at once.",
    "running": "Requests on its workers.",
    "queued": "Requests that wait for one.",
    "cache_usage_ratio": "The mean over its workers.",
    "gpu_utilization_ratio": "The mean over its workers.",
    "gpu_memory_ratio": "The mean over its workers.",
}


class _Pools(Collector):
    def collect(self) -> Iterator[GaugeMetricFamily]:
        gauges = {
            name: GaugeMetricFamily(f"draftline_pool_{name}", text, labels=["pool"]) for name, text in _GAUGES.items()
        }
        counts = GaugeMetricFamily("draftline_pool_workers", "Its workers.", labels=["pool", "status"])
        now, workers_of = load.read(), defaultdict[int, list[Worker]](list)
        for worker in Worker.objects.all():
            workers_of[worker.pool_id].append(worker)
        for pool in Pool.objects.order_by("name"):
            workers = workers_of[pool.pk]
            statuses = Counter(map(now.status, workers))
            for status in load.STATUSES:
                counts.add_metric([pool.name, status], statuses[status])
            ready, busy = [worker for worker in workers if now.status(worker) == "ready"], now.pools[pool.name]
            values = {
                "wanted_workers": load.wanted_workers(pool, workers, busy.demand),
                "slots": sum(worker.slots for worker in ready),
                "running": busy.running,
                "queued": busy.queued,
                **_means(ready),
            }
            for name, value in values.items():
                gauges[name].add_metric([pool.name], value)
        yield counts
        yield from gauges.values()


def exposition() -> bytes:
    return generate_latest(_Pools())


def _means(workers: Sequence[Worker]) -> dict[str, float]:
    ratios = defaultdict(list)
    for figures in (worker.figures for worker in workers):
        for name in ("cache_usage", "gpu_utilization"):
            if figures.get(name) is not None:
                ratios[f"{name}_ratio"].append(figures[name])
        if figures.get("gpu_memory_total_bytes") and figures.get("gpu_memory_used_bytes") is not None:
            ratios["gpu_memory_ratio"].append(figures["gpu_memory_used_bytes"] / figures["gpu_memory_total_bytes"])
    return {name: fmean(values) for name, values in ratios.items()}
