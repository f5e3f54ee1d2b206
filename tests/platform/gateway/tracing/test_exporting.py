"""How spans reach a collector, and what happens when they cannot."""

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from prometheus_client import REGISTRY

from tests.support.collector import attributes
from tests.support.waiting import wait_until

SPANS_A_CHAT = 6


@pytest.fixture
def counted():
    """The spans that have been `sent` or `dropped` in this test."""

    def total(outcome):
        return REGISTRY.get_sample_value("draftline_spans_total", {"outcome": outcome}) or 0

    before = {outcome: total(outcome) for outcome in ("sent", "dropped")}
    return lambda outcome: total(outcome) - before[outcome]


def warnings(caplog):
    return [record.message for record in caplog.records if "tracing" in record.name]


SETTINGS = {
    "EXPORTER_OTLP_HEADERS": "Authorization=Bearer%20s3cret, x-team=a=b",
    "EXPORTER_OTLP_TRACES_COMPRESSION": "gzip",
    "SERVICE_NAME": "gateway",
    "RESOURCE_ATTRIBUTES": "service.name=other,region=a%2Cb",
    "BSP_SCHEDULE_DELAY": "600000",
    "BSP_MAX_EXPORT_BATCH_SIZE": "12",
}


@pytest.mark.parametrize("variables", [SETTINGS])
def test_a_full_batch_goes_at_once_and_the_rest_as_the_gateway_stops(gateway, api, collector, counted):
    first, _, last = (api.chat() for _ in range(3))
    collector.trace_of(first)
    export = collector.exports[0]
    assert (export.path, len(export.spans)) == ("/v1/traces", 12)
    assert attributes(export.of_resource.resource) == {"service.name": "gateway", "region": "a,b"}
    wanted = {"authorization": "Bearer s3cret", "x-team": "a=b", "content-encoding": "gzip"}
    assert (wanted | {"content-type": "application/x-protobuf"}).items() <= export.headers.items()
    gateway.should_exit = True
    collector.trace_of(last)
    wait_until(lambda: counted("sent") == 3 * SPANS_A_CHAT, "the count")


@pytest.mark.parametrize(("status", "tries"), [(503, 3), (401, 1)])
def test_a_collector_that_refuses_loses_spans_with_one_warning(api, collector, counted, caplog, status, tries):
    collector.status = status
    for number in (1, 2):
        assert api.chat().ok
        wait_until(lambda: counted("dropped") == number * SPANS_A_CHAT, "the spans to be dropped")  # noqa: B023
    [warning] = warnings(caplog)
    assert (collector.asked, f"answered {status}" in warning) == (2 * tries, True)
    collector.status = 200
    assert len(collector.trace_of(api.chat())) == SPANS_A_CHAT


def test_a_collector_that_is_down_costs_no_request(api, collector, counted, caplog):
    collector.close()
    assert [api.chat().json()["usage"]["cost"] for _ in range(3)] == [0.000034] * 3
    wait_until(lambda: counted("dropped") == 3 * SPANS_A_CHAT, "the spans to be dropped")
    [warning] = warnings(caplog)
    assert "cannot be reached" in warning


@pytest.mark.parametrize("variables", [{"BSP_MAX_QUEUE_SIZE": "18", "EXPORTER_OTLP_TIMEOUT": "600000"}])
def test_a_collector_that_hangs_holds_up_no_request_and_no_shutdown(gateway, api, collector, counted, caplog):
    collector.is_awake.clear()
    assert api.chat().ok
    wait_until(lambda: collector.asked, "the first export")
    assert all(api.chat().ok for _ in range(8))
    wait_until(lambda: counted("dropped") == 5 * SPANS_A_CHAT, "all but three calls to be dropped")
    assert len(warnings(caplog)) == 1
    gateway.should_exit = True
    wait_until(gateway.lifespan.shutdown_event.is_set, "the gateway to stop")


def test_spans_that_the_collector_rejects_count_as_dropped(api, collector, counted):
    collector.answer = ExportTraceServiceResponse(partial_success={"rejected_spans": 2}).SerializeToString()
    api.chat()
    wait_until(lambda: (counted("sent"), counted("dropped")) == (4, 2), "the counts")
    collector.answer = b"<html>"
    api.chat()
    wait_until(lambda: counted("sent") == 4 + SPANS_A_CHAT, "an answer that is not OTLP to count as a success")
