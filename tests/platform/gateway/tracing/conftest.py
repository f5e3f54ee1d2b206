from contextlib import closing

import pytest

from tests.support.collector import Collector


@pytest.fixture
def variables():
    """More `OTEL_*` settings. A test gives them as a parameter."""
    return {}


@pytest.fixture
def collector(monkeypatch, variables):
    with closing(Collector()) as collector:
        for name, value in {"EXPORTER_OTLP_ENDPOINT": collector.url, "BSP_SCHEDULE_DELAY": "5", **variables}.items():
            monkeypatch.setenv(f"OTEL_{name}", value)
        monkeypatch.setattr("draftline.gateway.tracing.exporter.RETRY_SECONDS", (0.01, 0.01))
        monkeypatch.setattr("draftline.gateway.tracing.exporter.LAST_EXPORT_SECONDS", 0.5)
        monkeypatch.setattr("draftline.batches.runner.POLL_SECONDS", 0.05)
        yield collector


@pytest.fixture
def worker(collector, worker):
    """The gateway starts after its worker, and so after the settings are made."""
    return worker
