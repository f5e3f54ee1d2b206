"""A heartbeat's figures, from the engine's /metrics."""

from collections import defaultdict
from contextlib import suppress

from prometheus_client.parser import text_string_to_metric_families

_GAUGES = {"running": "num_requests_running", "waiting": "num_requests_waiting"}


class MetricsReader:
    """Reads speed and acceptance over the time since its last reading. An idle engine keeps its last acceptance."""

    def __init__(self) -> None:
        self._totals: dict[str, float] = {}
        self._read_at = 0.0
        self._acceptance: dict[str, float] = {}

    def read(self, metrics: str, now: float) -> dict[str, float]:
        if not (samples := _samples(metrics)):
            return {}
        totals = {name: sum(values) for name, values in samples.items()}
        grown = {name: total - self._totals.get(name, 0) for name, total in totals.items()}
        figures = _load(samples)
        if shares := samples.get("kv_cache_usage_perc"):
            figures["cache_usage"] = min(1, sum(shares) / len(shares))
        if self._totals and now > self._read_at and (tokens := grown.get("generation_tokens_total", -1)) >= 0:
            figures["tokens_per_second"] = round(tokens / (now - self._read_at), 1)
        drafts = grown.get("spec_decode_num_drafts_total", 0)
        if drafts >= 1 and (accepted := grown.get("spec_decode_num_accepted_tokens_total", -1)) >= 0:
            self._acceptance = {"acceptance_length": round(1 + accepted / drafts, 3)}
        self._totals, self._read_at = totals, now
        return figures | self._acceptance


def load_in(metrics: str) -> dict[str, float]:
    """The requests running and waiting, if the engine says."""
    return _load(_samples(metrics))


def tokens_in(metrics: str) -> float:
    """The number of tokens that the engine has read and written since it started."""
    samples = _samples(metrics)
    return sum(samples["prompt_tokens_total"] + samples["generation_tokens_total"])


def _load(samples: dict[str, list[float]]) -> dict[str, float]:
    return {figure: int(sum(samples[name])) for figure, name in _GAUGES.items() if name in samples}


def _samples(metrics: str) -> dict[str, list[float]]:
    """Each of vLLM's metrics by name. With data parallelism, a name has a sample for each engine."""
    samples = defaultdict(list)
    with suppress(ValueError):  # it is not Prometheus's format
        for family in text_string_to_metric_families(metrics):
            for sample in family.samples:
                if sample.name.startswith("vllm:") and 0 <= sample.value < 1e15:
                    samples[sample.name.removeprefix("vllm:")].append(sample.value)
    return samples
