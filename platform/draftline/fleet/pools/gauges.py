"""The pools' Prometheus metrics. They are read from SQL, so every gateway gives the same."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from draftline.fleet import overview
from draftline.fleet.models import Worker

_GAUGES = {
    "wanted_workers": "What an autoscaler should run.",
    "slots": "Requests that its ready workers take at once.",
    "running": "Live requests on its workers.",
    "queued": "Requests that wait for one.",
    "spare": "Batch lines and flex requests on its workers.",
    "backlog": "Slots that batches need to meet their deadlines.",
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
        for each in overview.of_pools(overview.pools()):
            for status, count in each.counts.items():
                counts.add_metric([each.pool.name, status], count)
            ready = each.having("ready")
            values = {
                "wanted_workers": each.wanted_workers,
                "slots": sum(worker.slots for worker in ready),
                "running": each.running,
                "queued": each.queued,
                "spare": each.spare,
                "backlog": each.backlog,
                **_means(ready),
            }
            for name, value in values.items():
                gauges[name].add_metric([each.pool.name], value)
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
