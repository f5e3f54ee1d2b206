"""The test that a worker passes before it takes traffic."""

from typing import Any

from draftline.fleet import probe
from draftline.fleet.probe import ProbeFailed

# The worker's heartbeat waits for the test, and must not fall silent meanwhile.
COMPLETION_SECONDS = 8


def run(address: str, model: str, key: str) -> dict[str, Any]:
    """Stream a short completion from a worker. Returns its /v1/models entry, or raises `ProbeFailed`."""
    # A plain completion, as a base model has no chat template.
    request = {
        "model": model,
        "prompt": "One, two, three,",
        "max_tokens": 4,
        "temperature": 0,
        "stream": True,
        "stream_options": {"include_usage": True, "continuous_usage_stats": True},
    }
    served = probe.models_in(probe.object_in(probe.call(key, probe.fetch, f"{address}/v1/models")))
    if model not in served:
        raise ProbeFailed(f"It should serve {model}, but its /v1/models lists {', '.join(served) or 'nothing'}.")
    _check_stream(probe.call(key, probe.fetch, f"{address}/v1/completions", request, COMPLETION_SECONDS))
    return served[model]


def _check_stream(stream: bytes) -> None:
    finished = generated = False
    for line in stream.splitlines():
        if not line.startswith(b"data:") or (data := line[5:].strip()) == b"[DONE]":
            continue
        if (event := probe.object_in(data)) is None:
            raise ProbeFailed("Its test completion held an event that is no JSON object.")
        if event.get("error"):
            raise ProbeFailed(f"Its test completion failed. {probe.error_in(event)}".strip())
        match event:
            case {"choices": [{"finish_reason": "stop" | "length"}]}:
                finished = True
        match event:
            case {"choices": [{"text": str(text)}]} if text:
                generated = True
            case {"usage": {"completion_tokens": int(count)}} if count > 0:
                generated = True
    if not finished:
        raise ProbeFailed("Its test completion was not a stream that ends with a finish reason.")
    if not generated:
        raise ProbeFailed("Its test completion generated nothing.")
