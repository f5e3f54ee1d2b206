"""Every Prometheus metric that a serving process keeps. docs/running/monitoring.md says what each is for.

No label names a tenant, so the number of series grows only with the models, pools and routes.
"""

import os
from functools import cache
from typing import Any

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess

# `serve --processes` sets this, and its processes then keep their figures in files that any of them can sum.
SHARED_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60)
_SERVED = ("model", "pool")

HTTP_RESPONSES = Counter("draftline_http_responses", "Responses of every route.", ["route", "status"])
IN_FLIGHT = Gauge("draftline_requests_in_flight", "Generating requests that are open.", multiprocess_mode="livesum")
REQUESTS = Counter("draftline_requests", "Settled requests. A deferred batch line is not one.", [*_SERVED, "outcome"])
TOKENS = Counter(
    "draftline_tokens", "Tokens of settled requests. Cached ones are also prompt ones.", [*_SERVED, "kind"]
)
CHARGED = Counter("draftline_charged_usd", "What requests were charged.", _SERVED)
WRITTEN_OFF = Counter("draftline_written_off_usd", "What failed and deferred requests would have cost.", _SERVED)
_TIERED = [*_SERVED, "service_tier"]
TIER_RECEIPTS = Counter("draftline_tier_receipts", "Receipts, with those of deferred lines.", [*_TIERED, "outcome"])
TIER_CHARGED = Counter("draftline_tier_charged_usd", "What each service tier was charged.", _TIERED)
TIER_SLOT_TIME = Counter("draftline_tier_slot_seconds", "Time on workers, times the slots taken.", _TIERED)
QUEUE_TIME = Histogram("draftline_queue_seconds", "From a request's arrival to its worker.", _SERVED, buckets=_SECONDS)
FIRST_TOKEN_TIME = Histogram(
    "draftline_first_token_seconds", "From a request's arrival to its first token.", _SERVED, buckets=_SECONDS
)
SPEED = Histogram(
    "draftline_tokens_per_second",
    "Each request's decoding speed.",
    _SERVED,
    buckets=(5, 10, 20, 35, 50, 75, 100, 150, 200, 300, 500, 1000),
)
_PROPOSED = [*_SERVED, "proposer"]
SPECULATION_STEPS = Counter("draftline_speculation_steps", "Verifying passes of requests that had drafts.", _PROPOSED)
DRAFTED = Counter("draftline_speculation_drafted_tokens", "Tokens that were proposed.", _PROPOSED)
ACCEPTED = Counter("draftline_speculation_accepted_tokens", "Proposed tokens that were kept.", _PROPOSED)
RETRIES = Counter("draftline_retries", "Requests that a worker failed, and that went to another.", ["pool"])
EJECTIONS = Counter("draftline_ejections", "Times that a process stopped sending to a worker.", ["pool"])
OVERLOADED = Counter("draftline_overloaded", "Requests that a queue turned away.", ["pool"])
NOT_QUEUED = Counter("draftline_not_queued", "Requests that got a 429 in place of a queue.", ["pool"])
FOLLOW_UP_TURNS = Counter(
    "draftline_follow_up_turns", "Turns that had a worker to go back to, by whether they did.", ["pool", "placed"]
)
COMMIT_TIME = Histogram(
    "draftline_commit_seconds",
    "The whole of each transaction that holds and settles.",
    buckets=(0.001, 0.0025, 0.005, *_SECONDS[:9]),
)
COMMITTED_CHANGES = Counter("draftline_committed_orders", "Holds, resizes and settlements in those transactions.")
SPANS = Counter("draftline_spans", "Spans of traces, by whether the collector got them.", ["outcome"])
DATABASE_DOWN = Gauge("draftline_database_down", "Processes that cannot use the database.", multiprocess_mode="livesum")
RATE_LIMITS_LOCAL = Gauge(
    "draftline_rate_limits_local",
    "Processes that cannot reach Redis, and so keep rate limits and worker slots by themselves.",
    multiprocess_mode="livesum",
)


@cache
def series(metric: Counter | Histogram, *labels: str | int) -> Any:
    """Like `metric.labels`, for what every request counts: that takes a lock, and checks the labels each time."""
    return metric.labels(*labels)


def exposition() -> bytes:
    """The figures of this `draftline serve`, summed over its processes."""
    if SHARED_FOLDER_VARIABLE not in os.environ:
        return generate_latest(REGISTRY)
    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return generate_latest(registry)
