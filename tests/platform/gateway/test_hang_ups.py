import http.client
import json
import socket
from contextlib import closing

import pytest

from draftline.fleet.models import Worker
from draftline.gateway.http_sink import STALL_SECONDS
from draftline.gateway.services import SWEEP_SECONDS
from draftline.usage.models import Receipt
from draftline_billing.ledger.holds import LEASE_SECONDS
from draftline_billing.models import Hold
from tests.support.calls import HELLO, answer, events
from tests.support.metered_worker import MeteredWorker
from tests.support.waiting import wait_until

pytestmark = pytest.mark.postgres


def send(api, **fields):
    connection = http.client.HTTPConnection(api.url.removeprefix("http://"))
    body = json.dumps({"model": "tiny", "messages": HELLO, **fields})
    connection.request("POST", "/v1/chat/completions", body, api.headers)
    return connection


def the_hang_up():
    return wait_until(Receipt.objects.filter(outcome="hung_up").first, "the receipt")


def test_a_client_that_leaves_in_mid_stream_pays_for_what_was_generated(api, worker):
    worker.script.tokens, worker.script.pause_after = 1000, 5
    response = api.chat(stream=True)
    chunks = events(response)
    assert [next(chunks)["choices"][0]["delta"]["content"] for _ in range(5)] == ["word " * 3] * 5
    response.close()
    receipt = the_hang_up()
    assert (receipt.completion_tokens, receipt.cost_nanos, receipt.estimated) == (15, 40_000, False)
    wait_until(lambda: worker.dropped, "the worker to stop")


def test_so_does_one_that_leaves_a_request_that_is_not_streamed(api, worker, monkeypatch):
    monkeypatch.setattr("draftline.gateway.metering.meter.RENEW_SECONDS", 0.05)
    worker.script.tokens, worker.script.pause_after = 1000, 5
    connection = send(api)
    wait_until(Hold.objects.filter(used_nanos=40_000).exists, "the gateway to have read the five chunks")
    connection.close()
    assert the_hang_up().cost_nanos == 40_000
    wait_until(lambda: worker.dropped, "the worker to stop")


@pytest.mark.parametrize(("tokenizes", "prompt_tokens"), [(True, 10), (False, 6)])
def test_a_client_that_leaves_during_prefill_pays_for_the_prompt(api, worker, stream, tokenizes, prompt_tokens):
    worker.script.pause_after, worker.script.tokenizes = -1, tokenizes
    connection = send(api, stream=stream)
    wait_until(lambda: worker.running, "prefill")
    connection.close()
    receipt = the_hang_up()
    assert (receipt.cost_nanos, receipt.estimated) == (prompt_tokens * 1000, True)
    wait_until(lambda: worker.dropped, "the worker to stop")


def test_a_client_that_leaves_while_queued_pays_nothing(api, worker, stream):
    Worker.objects.update(max_concurrency=1)
    worker.script.pause_after = 1
    first = api.chat(stream=True)
    queued = send(api, stream=stream)
    wait_until(lambda: Hold.objects.count() == 2, "the second request to queue")
    queued.close()
    assert the_hang_up().cost_nanos == 0
    worker.script.resume.set()
    assert answer(first).finish_reason == "stop"
    assert len(worker.requests) == 1


def test_a_client_that_stops_reading_is_cut_off_and_charged(api, worker, monkeypatch):
    monkeypatch.setattr("draftline.gateway.http_sink.STALL_SECONDS", 0.5)
    monkeypatch.setattr("draftline.gateway.http_sink.KEEP_ALIVE_SECONDS", 0.2)
    worker.script.tokens, worker.script.word = 8000, "x" * 1000  # more than the sockets' buffers hold
    connection = send(api, stream=True)
    receipt = the_hang_up()
    connection.close()
    assert 0 < receipt.completion_tokens < 8000
    assert receipt.cost_nanos == 10_000 + 2000 * receipt.completion_tokens


def test_a_client_that_gives_up_on_a_frozen_worker_pays_nothing(api, monkeypatch):
    monkeypatch.setattr("draftline.protocol.worker.client.HEALTH_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        Worker.objects.update(url=f"http://127.0.0.1:{frozen.getsockname()[1]}")
        connection = send(api)
        with frozen.accept()[0]:
            connection.close()
            receipt = wait_until(Receipt.objects.first, "the receipt")
    assert (receipt.outcome, receipt.cost_nanos) == ("failed", 0)


def test_nor_does_one_that_gives_up_on_a_vllm_whose_engine_hangs_behind_its_health_route(api):
    with closing(MeteredWorker(pause_after=-1)) as hung:
        hung.instead["/health_generate"] = {"status": 503}
        Worker.objects.update(url=hung.url)
        with closing(send(api)):
            wait_until(lambda: hung.requests, "the request")
        receipt = wait_until(Receipt.objects.first, "the receipt")
    assert (receipt.outcome, receipt.cost_nanos) == ("failed", 0)


def test_a_stall_a_lease_and_a_sweep_in_a_row_fit_in_a_minute():
    assert STALL_SECONDS + LEASE_SECONDS + SWEEP_SECONDS < 60
