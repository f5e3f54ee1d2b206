"""More gateways on the benchmark's installation: another checkout's, and one that traces. And how they compare."""

import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import requests

from tests.support.cluster import ROOT
from tests.support.scraping import scrape
from tests.support.waiting import free_port

BATCH_SPANS = 512
# The figures that are judged, each at its concurrency.
JUDGED = {"gateway_cpu_ms": 20, "latency_median_ms": 1}


class Pair(NamedTuple):
    target: str
    base: str
    most_percent: int  # that it may be slower by


PAIRS = (Pair("draftline", "before", 3), Pair("traced", "draftline", 15))


def of_checkout(cluster, checkout=ROOT, **variables):
    """A gateway that runs this checkout's code, whatever is installed."""
    path = os.pathsep.join(str(checkout / root) for root in ("platform", "billing", "inference", "web"))
    variables = {"PYTHONPATH": path, "OTEL_SDK_DISABLED": "true", **variables}
    command = [sys.executable, "-P", "-c", "import draftline; print(draftline.__file__)"]
    imported = subprocess.check_output(command, env=cluster.environment | variables, text=True)
    assert Path(imported.strip()).is_relative_to(checkout / "platform"), f"{imported} is not in {checkout}"
    return cluster.gateway(**variables)


def traced(cluster):
    """A gateway that traces every request, to a receiver in another process."""
    port = free_port()
    receiver = cluster.start([sys.executable, "-m", "tests.support.collector", port], f"http://127.0.0.1:{port}/health")
    gateway = of_checkout(
        cluster,
        OTEL_SDK_DISABLED="false",
        OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=f"{receiver.url}/v1/traces",
        OTEL_TRACES_SAMPLER="always_on",
        OTEL_BSP_MAX_EXPORT_BATCH_SIZE=str(BATCH_SPANS),
        OTEL_BSP_SCHEDULE_DELAY="600000",  # or some would be sent between its rounds, when its CPU is not counted
    )
    gateway.receiver = receiver
    return gateway


def spans_lost(gateway, request_count):
    """The figures count only if the traces arrived, but for the last batch."""
    arrived = requests.get(gateway.receiver.health).json().get("first_token", 0)
    dropped = scrape(gateway.url)("draftline_spans_total", outcome="dropped")
    if dropped or arrived < request_count - BATCH_SPANS // 6:
        yield f"{arrived} traces arrived for {request_count} requests, and {dropped:.0f} spans were dropped"


def compared(by_concurrency):
    """How much slower each is than its base, in percent: the mean over the rounds, and its standard error."""
    for pair in PAIRS:
        for concurrency, figures in by_concurrency.items():
            for figure in JUDGED if {pair.target, pair.base} <= figures.keys() else ():
                ours, base = (figures[name][f"{figure}_by_round"] for name in (pair.target, pair.base))
                mean = statistics.mean(base) or float("nan")  # a very short run may not move the CPU's clock
                more = [100 * (one - other) / mean for one, other in zip(ours, base, strict=True)]
                yield pair._asdict() | {
                    "concurrency": concurrency,
                    "figure": figure,
                    "percent": statistics.mean(more),
                    "error_percent": statistics.stdev(more) / len(more) ** 0.5 if len(more) > 1 and mean > 0 else 0,
                    "is_judged": JUDGED[figure] == concurrency,
                }
