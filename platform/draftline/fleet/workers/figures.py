"""A probed worker's figures, from its /metrics. A joined worker works out the same for itself."""

from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

_GAUGES = {"running": "num_requests_running", "waiting": "num_requests_waiting"}
_COUNTERS = ("generation_tokens_total", "spec_decode_num_drafts_total", "spec_decode_num_accepted_tokens_total")
_LONGEST_LINE = 2000
_WANTED = tuple(f"vllm:{name}" for name in (*_GAUGES.values(), *_COUNTERS, "kv_cache_usage_perc"))


class Reading(NamedTuple):
    at: float  # in seconds
    counters: dict[str, float]
    figures: dict[str, float]


def read(metrics: str, now: float, last: Reading | None) -> Reading:
    """Parse a worker's /metrics.

    Speed and acceptance are since `last`, and an idle worker keeps its last acceptance.
    """
    samples = _samples(metrics)
    counters = {name: sum(samples[name]) for name in _COUNTERS if name in samples}
    figures: dict[str, float] = {figure: int(sum(samples[name])) for figure, name in _GAUGES.items() if name in samples}
    if shares := samples.get("kv_cache_usage_perc"):
        figures["cache_usage"] = min(1, sum(shares) / len(shares))
    # A counter that is missing, or that fell at a restart, says nothing.
    before = last.counters if last else {}
    tokens, drafts, accepted = (counters.get(name, -1) - before.get(name, 0) for name in _COUNTERS)
    if last and before and tokens >= 0 and now > last.at:
        figures["tokens_per_second"] = round(tokens / (now - last.at), 1)
    if drafts >= 1 and accepted >= 0:
        figures["acceptance_length"] = round(1 + accepted / drafts, 3)
    elif last and counters and "acceptance_length" in last.figures:
        figures["acceptance_length"] = last.figures["acceptance_length"]
    return Reading(now, counters, figures)


def _samples(metrics: str) -> dict[str, list[float]]:
    """The values of the metrics that we read, by name. With data parallelism, a name has one for each engine."""
    samples = defaultdict(list)
    for line in metrics.splitlines():
        # Line by line, so that one that is malformed costs no other.
        if line.startswith(_WANTED) and len(line) <= _LONGEST_LINE:
            with suppress(ValueError, IndexError):
                [family] = text_string_to_metric_families(line)
                if 0 <= (value := family.samples[0].value) < 1e15:
                    samples[family.samples[0].name.removeprefix("vllm:")].append(value)
    return samples
