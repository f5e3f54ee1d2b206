"""The test that a worker passes before it takes traffic."""

from typing import Any

from draftline.fleet import probe
from draftline.fleet.models import Worker
from draftline.fleet.pools import worker_keys
from draftline.fleet.probe import ProbeFailed
from draftline.fleet.workers import kind_test
from draftline.protocol.types import GENERATION, Request
from draftline.protocol.worker.reader import ChunkReader, ImpliedEnd
from draftline.protocol.worker.upstream import Upstream

# The worker's heartbeat waits for the test, and must not fall silent meanwhile.
COMPLETION_SECONDS = 8


def run(worker: Worker, model: str) -> dict[str, Any]:
    """Make one short call of a worker's kind. Returns its /v1/models entry with what that showed, or raises."""
    if (new_key := worker_keys.pending_for(worker)) is not None:
        try:
            return _test(worker, model, new_key)
        except ProbeFailed as failure:
            if not failure.refuses_key:
                raise
    return _test(worker, model, worker_keys.of(worker))


def _test(worker: Worker, model: str, key: str) -> dict[str, Any]:
    served = probe.models_in(probe.object_in(probe.call(key, probe.fetch, f"{worker.url}/v1/models")))
    if model not in served:
        raise ProbeFailed(f"It should serve {model}, but its /v1/models lists {', '.join(served) or 'nothing'}.")
    model_entry = served[model]
    if (kind := kind_test.named_in(model_entry) or worker.pool.kind) != GENERATION:
        return model_entry | probe.call(key, kind_test.recognise, worker.url, model, model_entry, kind)
    try:
        _complete(worker.url, model, key)
    except ProbeFailed as failure:
        return model_entry | probe.call(key, kind_test.other_than_generation, worker.url, model, model_entry, failure)
    return model_entry


def _complete(address: str, model: str, key: str) -> None:
    # A plain completion, as a base model has no chat template.
    request = {
        "model": model,
        "prompt": "One, two, three,",
        "max_tokens": 4,
        "temperature": 0,
        "stream": True,
        "stream_options": {"include_usage": True, "continuous_usage_stats": True},
    }
    stream = probe.call(key, probe.fetch, f"{address}/v1/completions", request, COMPLETION_SECONDS)
    _check_stream(address, model, stream)


def _check_stream(address: str, model: str, stream: bytes) -> None:
    """Read a test completion's stream as a gateway does, but refuse what a gateway would have to repair."""
    reader = ChunkReader(Upstream(address, "", model, 0, 0, ""), Request(model=model))
    events = reader.read(stream) + reader.read(b"")
    if reader.error:
        cause = probe.error_in(probe.object_in(reader.error_chunk)) or "Its stream cannot be read."
        raise ProbeFailed(f"Its test completion failed. {cause}")
    if b"data:" not in stream or not any(each.finish_reason and not isinstance(each, ImpliedEnd) for each in events):
        raise ProbeFailed("Its test completion was not a stream that ends with a finish reason.")
    if not any(each.text or (each.tokens and each.tokens.completion) for each in events):
        raise ProbeFailed("Its test completion generated nothing.")
