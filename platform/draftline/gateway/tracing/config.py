"""Reads the standard `OTEL_*` variables, and names the one that is wrong. OpenTelemetry's SDK would only warn."""

import os
import re
import ssl
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import unquote

from draftline.core import environment
from draftline.core.errors import DraftlineError

_SAMPLERS = ("always_on", "always_off", "traceidratio")
_BY_PARENT = "parentbased_"
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


@dataclass(frozen=True, slots=True)
class Config:
    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    tls: ssl.SSLContext
    compresses: bool
    timeout_seconds: float
    resource: dict[str, str]
    ratio: float  # of the requests that are traced
    obeys_callers: bool  # a `traceparent` then decides in the ratio's place
    propagates: bool
    delay_seconds: float
    queue_spans: int
    batch_spans: int


def read() -> Config | None:
    """How to trace, or None while tracing is off."""
    if environment.switch("OTEL_SDK_DISABLED") or not (url := _url()):
        return None
    if environment.text(protocol := _otlp("PROTOCOL"), "http/protobuf").lower() != "http/protobuf":
        raise DraftlineError(f"{protocol} must be http/protobuf. A collector usually takes that on port 4318.")
    # The standard's default follows the parent, which here would let any customer choose not to be traced.
    sampler = environment.one_of("OTEL_TRACES_SAMPLER", *_SAMPLERS, *(_BY_PARENT + each for each in _SAMPLERS))
    propagators = [word.lower() for word in environment.words("OTEL_PROPAGATORS")] or ["tracecontext"]
    if "tracecontext" not in propagators and propagators != ["none"]:
        raise DraftlineError("OTEL_PROPAGATORS must include tracecontext, or be none.")
    resource = {"service.name": "draftline"} | _pairs("OTEL_RESOURCE_ATTRIBUTES")
    queue_spans = environment.whole_number("OTEL_BSP_MAX_QUEUE_SIZE", 2048, least=16, most=1_000_000)
    batch_spans = environment.whole_number("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512, least=1, most=10_000)
    return Config(
        url=url,
        headers=_headers(url),
        tls=_tls(),
        compresses=environment.one_of(_otlp("COMPRESSION"), "none", "gzip") == "gzip",
        timeout_seconds=environment.whole_number(_otlp("TIMEOUT"), 10_000, least=100, most=600_000) / 1000,
        resource=resource | {"service.name": environment.text("OTEL_SERVICE_NAME", resource["service.name"])},
        ratio=_ratio() if sampler.endswith("ratio") else float(sampler.endswith("always_on")),
        obeys_callers=sampler.startswith(_BY_PARENT),
        propagates=propagators != ["none"],
        delay_seconds=environment.whole_number("OTEL_BSP_SCHEDULE_DELAY", 5000, least=1, most=600_000) / 1000,
        queue_spans=queue_spans,
        batch_spans=min(batch_spans, queue_spans // 2),
    )


def _otlp(setting: str) -> str:
    """The name of an exporter's variable: the one for traces if that is set, or else the one for every signal."""
    for_traces = f"OTEL_EXPORTER_OTLP_TRACES_{setting}"
    return for_traces if environment.text(for_traces) else f"OTEL_EXPORTER_OTLP_{setting}"


def _url() -> str:
    name = _otlp("ENDPOINT")
    is_asked_for = environment.text(name) or "otlp" in environment.text("OTEL_TRACES_EXPORTER").lower()
    if not is_asked_for or environment.one_of("OTEL_TRACES_EXPORTER", "otlp", "none") == "none":
        return ""
    if (parts := environment.url(name, "http", "https")) is None:
        return "http://localhost:4318/v1/traces"
    if not parts.hostname:
        raise DraftlineError(f"{name} names no host. It must look like http://host:4318.")
    return (parts if "TRACES" in name else parts._replace(path=f"{parts.path.rstrip('/')}/v1/traces")).geturl()


def _pairs(name: str) -> dict[str, str]:
    pairs = [each.partition("=") for each in environment.text(name).split(",") if each.strip()]
    if not all(key.strip() and equals and (key + value).isprintable() for key, equals, value in pairs):
        # The value may hold a secret, so it is not repeated.
        raise DraftlineError(f"{name} must look like name=value,name=value. Write a comma in a value as %2C.")
    return {key.strip(): unquote(value.strip()) for key, _, value in pairs}


def _headers(url: str) -> dict[str, str]:
    name = _otlp("HEADERS")
    headers = {key.lower(): value for key, value in _pairs(name).items()}
    if not all(_HEADER_NAME.fullmatch(key) and value.isprintable() for key, value in headers.items()):
        raise DraftlineError(f"{name} has a name or a value that no HTTP header can have.")
    if "authorization" in headers and "@" in url.split("/")[2]:
        raise DraftlineError(f"Give a password in {_otlp('ENDPOINT')} or an authorization in {name}, but not both.")
    return headers


def _ratio() -> float:
    with suppress(ValueError):
        if 0 <= (ratio := float(environment.text("OTEL_TRACES_SAMPLER_ARG", "1"))) <= 1:
            return ratio
    raise DraftlineError("OTEL_TRACES_SAMPLER_ARG must be a number from 0 to 1, such as 0.05.")


def _tls() -> ssl.SSLContext:
    authority, certificate, key = names = [_otlp(each) for each in ("CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY")]
    try:
        context = ssl.create_default_context(cafile=environment.text(authority) or None)
        if environment.text(certificate) or environment.text(key):
            context.load_cert_chain(environment.text(certificate), environment.text(key) or None, password="")
    except OSError:
        given = " and ".join(name for name in names if os.environ.get(name))
        raise DraftlineError(
            f"{given} must name readable PEM files, and a client's key needs its certificate."
        ) from None
    return context
