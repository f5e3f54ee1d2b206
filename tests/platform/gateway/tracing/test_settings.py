"""The `OTEL_*` variables, and the sampling that they choose."""

import random
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from draftline.cli.main import app
from draftline.core.errors import DraftlineError
from draftline.gateway.tracing import config
from draftline.gateway.tracing.recording import Recording


@pytest.fixture
def read(monkeypatch):
    def read(**variables):
        for name, value in {"EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:4318", **variables}.items():
            monkeypatch.setenv(f"OTEL_{name}", value)
        return config.read()

    return read


@pytest.mark.parametrize(
    ("variables", "url"),
    [
        ({"EXPORTER_OTLP_ENDPOINT": "", "TRACES_SAMPLER": "nonsense", "TRACES_EXPORTER": "console"}, None),
        ({"TRACES_EXPORTER": "none"}, None),
        ({"SDK_DISABLED": "TRUE"}, None),
        ({"EXPORTER_OTLP_ENDPOINT": "", "TRACES_EXPORTER": "otlp"}, "http://localhost:4318/v1/traces"),
        ({"EXPORTER_OTLP_ENDPOINT": "https://127.0.0.1/otlp/"}, "https://127.0.0.1/otlp/v1/traces"),
        ({"EXPORTER_OTLP_TRACES_ENDPOINT": "http://127.0.0.1:1/own"}, "http://127.0.0.1:1/own"),
    ],
)
def test_an_endpoint_switches_tracing_on(read, variables, url):
    assert getattr(read(**variables), "url", None) == url


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("EXPORTER_OTLP_ENDPOINT", "s3cret:4318"),
        ("EXPORTER_OTLP_TRACES_ENDPOINT", "http:/s3cret"),
        ("EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("EXPORTER_OTLP_HEADERS", "Bearer s3cret"),
        ("EXPORTER_OTLP_TRACES_HEADERS", "a=s3cret%0d%0ab: c"),
        ("EXPORTER_OTLP_TIMEOUT", "10s"),
        ("EXPORTER_OTLP_COMPRESSION", "zip"),
        ("EXPORTER_OTLP_CERTIFICATE", "no-such.pem"),
        ("EXPORTER_OTLP_CLIENT_KEY", __file__),
        ("TRACES_EXPORTER", "zipkin"),
        ("TRACES_SAMPLER", "sometimes"),
        *(("TRACES_SAMPLER_ARG", value) for value in ("5%", "2", "nan")),
        ("PROPAGATORS", "b3"),
        ("RESOURCE_ATTRIBUTES", "region"),
        ("BSP_MAX_QUEUE_SIZE", "-1"),
        ("SDK_DISABLED", "maybe"),
    ],
)
def test_a_wrong_setting_is_named_and_not_repeated(read, name, value):
    with pytest.raises(DraftlineError, match=f"^OTEL_{name} ") as refusal:
        read(**{"TRACES_SAMPLER": "traceidratio", name: value})
    assert "s3cret" not in refusal.value.message


@pytest.mark.parametrize("command", ["serve", "up"])
def test_a_wrong_setting_stops_the_command_before_it_starts_anything(command):
    with pytest.raises(DraftlineError, match="OTEL_EXPORTER_OTLP_ENDPOINT"):
        CliRunner().invoke(app, [command], env={"OTEL_EXPORTER_OTLP_ENDPOINT": "4318"}, catch_exceptions=False)


@pytest.mark.parametrize(
    ("sampler", "with_no_parent", "if_sampled", "if_not_sampled"),
    [
        ("", 1, 1, 1),
        ("always_off", 0, 0, 0),
        ("traceidratio", 0.25, 0.25, 0.25),
        ("parentbased_always_on", 1, 1, 0),
        ("parentbased_traceidratio", 0.25, 1, 0),
    ],
)
def test_a_caller_can_sway_only_a_parent_based_sampler(
    read, monkeypatch, sampler, with_no_parent, if_sampled, if_not_sampled
):
    monkeypatch.setattr("draftline.gateway.tracing.recording.random", random.Random(0))
    settings = read(TRACES_SAMPLER=sampler, TRACES_SAMPLER_ARG="0.25")
    # A sampler that went by the trace's id would take all of the first, and none of the second.
    headers = ("", f"00-{1:032x}-{1:016x}-01", f"00-{'f' * 32}-{1:016x}-00")
    shares = [sum(Recording(settings, header).is_sampled for _ in range(1000)) / 1000 for header in headers]
    assert shares == pytest.approx([with_no_parent, if_sampled, if_not_sampled], rel=0.15)


@pytest.mark.process
def test_while_tracing_is_off_nothing_of_it_is_imported(environment):
    """Other parts of OpenTelemetry may be: redis-py imports the SDK's metrics wherever that is installed."""
    code = """
import sys
from draftline.core import startup
startup.load_django()
from draftline.server import asgi
from draftline.gateway import services
assert services._start_tracer() is None
print(*(name for name in sys.modules if name.startswith(("opentelemetry.proto", "google.protobuf"))), end="")"""
    assert subprocess.check_output([sys.executable, "-P", "-c", code], env=environment, text=True) == ""
