import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import openai
import pytest

from draftline.fleet.models import Pool, Worker
from draftline.usage.models import Receipt
from draftline_billing.ledger.journal import open_journal
from tests.support.calls import HELLO, answer, events
from tests.support.scripted_answers import event
from tests.support.waiting import wait_until

DONE = b"data: [DONE]\n\n"
FAULTS = {
    "dies": b"",
    "sends an error event": b'data: {"error": {"message": "boom", "code": 500}}\n\n' + DONE,
    "ends with neither a finish reason nor [DONE]": b"data: [DO",
    "aborts": event(choices=[{"delta": {}, "finish_reason": "abort"}]) + DONE,
    "sends garbage": b"data: \xff{{\n\n",
    "sends an endless line": b"data: " + b"x" * (2 << 20),
    "counts backwards": event(choices=[], usage={"prompt_tokens": 10, "completion_tokens": 1}),
    "counts past the context": event(choices=[], usage={"prompt_tokens": 10, "completion_tokens": 10**6}),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_worker_that_fails_half_way_gives_an_error_and_a_free_receipt(api, worker, stream, fault):
    worker.script.pause_after, worker.script.then, worker.script.seconds_a_chunk = 2, FAULTS[fault], 0.05
    response = api.chat(stream=stream)
    if stream:
        *_, last = events(response)
    else:
        last = response.json()
    assert (response.status_code, last["error"]["code"]) == (200 if stream else 502, "worker_failed")
    receipt = Receipt.objects.get()
    assert (receipt.outcome, receipt.cost_nanos, receipt.written_off_nanos, api.balance()) == ("failed", 0, 22_000, 1)


def test_the_sdk_raises_on_a_failure_in_mid_stream(api, worker):
    worker.script.pause_after, worker.script.then = 2, b""
    with pytest.raises(openai.APIError, match="not charged"):
        list(api.sdk().chat.completions.create(model="tiny", messages=HELLO, stream=True))


def test_a_worker_that_is_down_is_a_real_502(api, worker, stream):
    worker.close()
    result = answer(api.chat(stream=stream))
    assert (result.status, result.error["code"], api.balance()) == (502, "worker_failed", 1)


def test_a_model_with_no_worker_is_a_503(api):
    Worker.objects.update(enabled=False)
    response = api.chat()
    assert (response.status_code, "retry-after" in response.headers, api.balance()) == (503, True, 1)


def test_a_workers_own_400_reaches_the_client_with_its_reason(api, worker):
    worker.script.refusal = 400, {"message": "Roles must alternate.", "code": 400}
    result = answer(api.chat())
    assert (result.status, result.error["code"], result.error["message"]) == (
        400,
        "invalid_request",
        "Roles must alternate.",
    )


@pytest.mark.parametrize("code", [400, "invalid_request"])
def test_so_does_one_that_comes_in_mid_answer(api, worker, code):
    worker.script.pause_after, worker.script.then = 2, event(error={"message": "Too complex.", "code": code}) + DONE
    result = answer(api.chat())
    assert (result.status, result.error["message"], api.balance()) == (400, "Too complex.", 1)


def test_an_organisation_that_keeps_failing_workers_is_slowed(api, worker, monkeypatch):
    monkeypatch.setattr("draftline.gateway.limits.WORKER_FAILURES_PER_MINUTE", 2)
    worker.script.refusal = 500, {"message": "boom"}
    assert [api.chat().status_code for _ in range(3)] == [502, 502, 429]


def test_a_stop_that_cannot_wait_ends_streams_with_an_error_and_charges_nothing(api, owner, worker, gateway):
    worker.script.pause_after = 1
    response = api.chat(stream=True)
    gateway.should_exit = True
    assert "restarting" in answer(response).error["message"]
    assert (Receipt.objects.get().outcome, owner.balance().balance_nanos) == ("failed", 10**9)


def test_the_worker_of_an_earlier_up_gets_no_requests(api, worker):
    Worker.objects.update(embedded=True)
    assert (api.chat().status_code, worker.requests) == (503, [])


def test_a_request_that_was_told_it_failed_is_not_charged_when_the_lock_comes_free(api, owner, worker, monkeypatch):
    worker.script.pause_after = 1
    response = api.chat(stream=True)
    monkeypatch.setattr("draftline.gateway.database.MAX_WAIT_SECONDS", 0.3)
    monkeypatch.setattr("draftline.gateway.metering.meter.OUTAGE_WAIT_SECONDS", 0.2)
    with open_journal([owner.organisation.wallet_id]):
        worker.script.resume.set()
        assert answer(response).error["code"] == "overloaded"
        assert api.chat().status_code == 503
    receipt = wait_until(Receipt.objects.first, "the late settling")
    assert (receipt.outcome, receipt.written_off_nanos, api.balance()) == ("failed", 34_000, 1)


@pytest.mark.parametrize("pause_after", [-1, 2], ids=["in prefill", "in mid-answer"])
def test_a_worker_that_hangs_is_timed_out_and_the_request_is_free(api, worker, stream, pause_after):
    Pool.objects.update(silence_seconds=1)
    worker.script.pause_after = pause_after
    assert answer(api.chat(stream=stream)).error["code"] == "worker_failed"
    assert api.balance() == 1


@pytest.mark.parametrize("max_tokens", [None, 8100], ids=["generating", "counting"])
def test_a_workers_redirect_is_not_followed(api, worker, max_tokens):
    class Redirecting(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(307)
            self.send_header("location", worker.url + self.path)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Redirecting) as server:
        threading.Thread(target=server.serve_forever).start()
        Worker.objects.update(url=f"http://127.0.0.1:{server.server_port}")
        worker.script.context = 1  # so that a count, had it been asked for one, would refuse the prompt
        result = answer(api.chat(max_tokens=max_tokens))
        server.shutdown()
    assert (result.error["code"], worker.requests) == ("worker_failed", [])
