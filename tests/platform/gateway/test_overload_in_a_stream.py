"""vLLM sends its status before it admits a request, so an overload comes as an event in a 200 stream."""

import json

import pytest

from draftline.usage.models import Receipt
from tests.support.formats import WIRES

BUSY = {"message": "The engine is currently busy.", "type": "Service Unavailable", "param": None, "code": 503}


@pytest.mark.parametrize("chunks_before", [-1, 1], ids=["at once", "after output"])
def test_it_is_an_overload_that_is_free_and_held_against_nobody(api, worker, monkeypatch, chunks_before):
    monkeypatch.setattr("draftline.gateway.limits.WORKER_FAILURES_PER_MINUTE", 1)
    worker.script.pause_after = chunks_before
    worker.script.then = f"data: {json.dumps({'error': BUSY})}\n\ndata: [DONE]\n\n".encode()
    for wire in WIRES:
        whole, _ = (wire.ask(api, stream=stream) for stream in (False, True))
        assert (whole.status, whole.error["code"]) == (503, "overloaded")
    assert list(Receipt.objects.values_list("error_code", "cost_nanos")) == [("overloaded", 0)] * 8
