"""Turns a call that has ended into OTLP spans, in the GenAI conventions.

Every string here is one of ours or the operator's. Nothing that a caller or a worker wrote may be added.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import ScopeSpans, Span, Status

from draftline.gateway.tracing.recording import Recording
from draftline.usage.models import Receipt

Value = str | bool | int | float | tuple[str, ...]

_OPERATIONS = {
    "/v1/completions": "text_completion",
    "/v1/embeddings": "embeddings",
    "/v1/rerank": "rerank",
    "/v1/messages/count_tokens": "count_tokens",
}
# A receipt's settings: each one's attribute, and its type there.
_SETTINGS: dict[str, tuple[str, type[int] | type[float]]] = {
    **{name: (f"gen_ai.request.{name}", float) for name in ("temperature", "top_p")},
    **{name: (f"gen_ai.request.{name}", float) for name in ("frequency_penalty", "presence_penalty")},
    **{name: (f"gen_ai.request.{name}", int) for name in ("max_tokens", "top_k")},
    "n": ("gen_ai.request.choice.count", int),
    "dimensions": ("gen_ai.embeddings.dimension.count", int),
}
_MAX_INTEGER = 2**63 - 1
_FAILED = Status(code=Status.STATUS_CODE_ERROR)


class Ended(NamedTuple):
    """A call that waits to be exported. It keeps no body, header or error message alive."""

    trace: Recording
    ended: float
    request_id: str
    route: str
    batch_id: str
    organisation_id: int
    key_id: int
    model: str  # the catalogue's name for it, if the call got that far
    status: int  # that the client was sent, or 0
    error_code: str
    is_our_fault: bool

    @property
    def span_count(self) -> int:
        receipt = self.trace.receipt
        return 1 + len(self.trace.steps) + (receipt is not None and receipt.first_token_ms is not None)


def add(scope: ScopeSpans, call: Ended) -> None:
    trace, receipt, new_span = call.trace, call.trace.receipt, scope.spans.add
    trace_id, root_id, offset_nanos = trace.trace_id, trace.span_id.to_bytes(8), trace.began_unix_nanos

    def span(name: str, number: int, parent_id: bytes, began: float, ended: float) -> Span:
        return new_span(  # type: ignore[no-any-return]
            name=name,
            kind=Span.SPAN_KIND_INTERNAL,
            trace_id=trace_id,
            span_id=(trace.span_id + number).to_bytes(8),
            parent_span_id=parent_id,
            start_time_unix_nano=offset_nanos + int((began - trace.began) * 1e9),
            end_time_unix_nano=offset_nanos + int((ended - trace.began) * 1e9),
        )

    operation = _OPERATIONS.get(call.route, "chat")
    root = span(f"{operation} {call.model}".rstrip(), 0, trace.parent_id, trace.began, call.ended)
    root.kind = Span.SPAN_KIND_INTERNAL if call.batch_id else Span.SPAN_KIND_SERVER
    root.attributes.extend(attributes(_of_call(call, operation) | (_of_receipt(receipt) if receipt else {})))
    # Each of these is new, so it would only push another out of the cache.
    root.attributes.add(key="draftline.request.id").value.string_value = call.request_id
    if receipt:
        root.attributes.add(key="gen_ai.response.id").value.string_value = receipt.response_id
    if call.is_our_fault:
        root.status.CopyFrom(_FAILED)

    last_try = None
    for number, step in enumerate(trace.steps, 1):
        child = span(step.name, number, root_id, step.began, step.ended or call.ended)
        if step.upstream:
            child.kind, last_try = Span.SPAN_KIND_CLIENT, (child.span_id, step.began)
            child.attributes.extend(_of_worker(step.upstream.pool, step.upstream.url))
        if step.error_code:
            child.attributes.append(_attribute("error.type", step.error_code))
            if call.is_our_fault or step.error_code in ("worker_failed", "overloaded"):
                child.status.CopyFrom(_FAILED)
    if last_try and receipt and receipt.first_token_ms is not None:
        span("first_token", len(trace.steps) + 1, *last_try, trace.arrived + receipt.first_token_ms / 1000)


def attributes(values: Mapping[str, Value | None]) -> list[KeyValue]:
    """Those of the values that are known."""
    return [_attribute(key, value) for key, value in values.items() if value is not None]


def _of_call(call: Ended, operation: str) -> dict[str, Value | None]:
    return {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": "draftline",
        "gen_ai.request.model": call.model or None,
        "http.request.method": None if call.batch_id else "POST",
        "http.route": None if call.batch_id else call.route,
        "http.response.status_code": call.status or None,
        "error.type": call.error_code or None,
        "draftline.organisation.id": call.organisation_id,
        "draftline.key.id": call.key_id,
        "draftline.batch.id": call.batch_id or None,
        "draftline.sampled_by_caller": call.trace.is_callers_choice or None,
    }


def _of_receipt(receipt: Receipt) -> dict[str, Value | None]:
    first_ms = receipt.first_token_ms if receipt.streamed else None
    values: dict[str, Value | None] = {
        "gen_ai.request.stream": receipt.streamed or None,
        "gen_ai.response.model": receipt.model,
        "gen_ai.response.finish_reasons": (receipt.finish_reason,) if receipt.finish_reason else None,
        "gen_ai.response.time_to_first_chunk": None if first_ms is None else first_ms / 1000,
        "gen_ai.usage.input_tokens": receipt.prompt_tokens,
        "gen_ai.usage.output_tokens": receipt.completion_tokens,
        "gen_ai.usage.cache_read.input_tokens": receipt.cached_tokens or None,
        "gen_ai.usage.reasoning.output_tokens": receipt.reasoning_tokens or None,
        "draftline.outcome": str(receipt.outcome),
        "draftline.service_tier": str(receipt.service_tier),
        "draftline.cost_nanos": receipt.cost_nanos,
        "draftline.speculation.acceptance_length": receipt.acceptance_length,
    }
    for name, value in receipt.sampling.items():
        if name in _SETTINGS:
            key, kind = _SETTINGS[name]
            values[key] = kind(min(value, _MAX_INTEGER))
    return values


@lru_cache(maxsize=1024)
def _of_worker(pool: str, url: str) -> list[KeyValue]:
    address = urlsplit(url)
    port = address.port or (443 if address.scheme == "https" else 80)
    return attributes({"draftline.pool": pool, "server.address": address.hostname, "server.port": port})


@lru_cache(maxsize=4096, typed=True)
def _attribute(key: str, value: Value) -> KeyValue:
    """Most repeat from call to call, and copying one is several times cheaper than making it."""
    return KeyValue(key=key, value=_any(value))


def _any(value: Value) -> AnyValue:
    match value:
        case str():
            return AnyValue(string_value=value)
        case bool():
            return AnyValue(bool_value=value)
        case int():
            return AnyValue(int_value=value)
        case float():
            return AnyValue(double_value=value)
    return AnyValue(array_value=ArrayValue(values=map(_any, value)))
