"""The torch worker's /metrics agrees with what it tells each request."""

from draftline_inference.hosting.metrics import MetricsReader
from tests.inference.serving import ASK, METERED
from tests.support.waiting import wait_until


def test_a_heartbeats_figures_are_those_of_the_requests_since_the_last(worker):
    meter = MetricsReader()
    worker.wait_for_load(0, 0)
    meter.read(worker.get("/metrics").text, 0)
    *_, totals = worker.events(ASK | METERED)
    wait_until(lambda: MetricsReader().read(worker.get("/metrics").text, 0)["running"] == 0)
    figures = meter.read(worker.get("/metrics").text, 2)
    speculation = totals["metrics"]["speculative_decoding"]
    assert (figures["tokens_per_second"], figures["cache_usage"]) == (totals["usage"]["completion_tokens"] / 2, 0)
    # A last pass that has room for only one token drafts nothing, and vLLM's counters leave such a pass out.
    passes, accepted = speculation["num_spec_steps"], speculation["num_accepted_draft_tokens"]
    assert figures["acceptance_length"] in {round(1 + accepted / count, 3) for count in (passes, passes - 1)}
