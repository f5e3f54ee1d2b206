"""What a stream looks like on the wire, to proxies and browsers."""

import http.client
import json
import select

import openai
import pytest
import requests

from draftline.accounts import organisations
from draftline.fleet.models import Worker
from draftline_billing.models import Hold
from tests.support.calls import HELLO, answer
from tests.support.waiting import wait_until

ORIGIN = {"origin": "https://app.example"}


@pytest.fixture
def _eager_comments(monkeypatch):
    monkeypatch.setattr("draftline.gateway.http_sink.KEEP_ALIVE_SECONDS", 0.02)


@pytest.mark.usefixtures("_eager_comments")
@pytest.mark.parametrize("pause_after", [-1, 1], ids=["in prefill", "between chunks"])
def test_a_silent_worker_is_covered_by_comments(api, worker, pause_after):
    worker.script.pause_after = pause_after
    response = api.chat(stream=True)
    assert (response.headers["x-accel-buffering"], response.headers["cache-control"]) == ("no", "no-cache")
    lines = response.iter_lines(chunk_size=None)
    assert [b": keep-alive" in lines for _ in range(3)] == [True] * 3
    worker.script.resume.set()
    assert list(filter(None, lines))[-1] == b"data: [DONE]"


@pytest.mark.usefixtures("_eager_comments")
def test_a_queued_stream_gets_no_byte_and_then_a_real_503(api, worker, monkeypatch):
    monkeypatch.setattr("draftline.gateway.routing.router.MAX_WAIT_SECONDS", 1)
    Worker.objects.update(max_concurrency=1)
    worker.script.pause_after = 1
    running = api.chat(stream=True)
    queued = http.client.HTTPConnection(api.url.removeprefix("http://"))
    queued.request(
        "POST", "/v1/chat/completions", json.dumps({"model": "tiny", "messages": HELLO, "stream": True}), api.headers
    )
    assert select.select([queued.sock], [], [], 30)[0]
    response = queued.getresponse()
    assert (response.status, json.load(response)["error"]["code"]) == (503, "overloaded")
    assert int(response.headers["retry-after"]) > 0
    worker.script.resume.set()
    assert answer(running).finish_reason == "stop"


@pytest.mark.usefixtures("_eager_comments")
def test_a_failure_after_a_comment_is_an_event_that_the_sdk_raises_on(api, worker):
    worker.script.pause_after = -1
    chunks = api.sdk().chat.completions.create(model="tiny", messages=HELLO, stream=True)
    worker.close()
    with pytest.raises(openai.APIError, match="You were not charged"):
        list(chunks)
    assert api.balance() == 1


def test_a_slow_reader_holds_the_worker_back_and_then_gets_everything(api, worker, monkeypatch):
    monkeypatch.setattr("draftline.gateway.metering.meter.RENEW_SECONDS", 0.05)
    worker.script.tokens, worker.script.tokens_a_chunk, worker.script.word = 8000, 20, "x" * 1000
    response = api.chat(stream=True, n=8)  # 64 MB, of which the sockets' buffers hold a part
    leases = set()  # renewals serve as a clock: the gateway is alive, and nothing moves

    def has_stood_still():
        leases.add((worker.generated, Hold.objects.get().lease_ends_at))
        return sum(generated == worker.generated for generated, _ in leases) > 5

    wait_until(has_stood_still, "the worker to be held back")
    assert worker.generated < 32_000
    assert response.content.count(b"x" * 1000) == 64_000


def test_a_response_says_what_is_left_of_the_rate_limits(api, owner, stream):
    organisations.set_limits(owner.organisation, None, requests_per_minute=2, tokens_per_minute=1000)
    headers = api.chat(stream=stream).headers
    assert (headers["x-ratelimit-limit-requests"], headers["x-ratelimit-remaining-requests"]) == ("2", "1")
    assert headers["x-ratelimit-remaining-tokens"] == "1000"


def test_any_page_may_call_the_routes_that_take_a_key(api):
    asking = {
        "access-control-request-method": "POST",
        "access-control-request-headers": "authorization, x-stainless-os",
    }
    for path in ("/v1/chat/completions", "/v1/messages", "/v1/credits/redeem"):
        allowed = requests.options(api.url + path, headers={**ORIGIN, **asking}).headers
        assert allowed["access-control-allow-origin"] == "*"
        assert allowed["access-control-allow-headers"] == "authorization, x-stainless-os"
        assert "access-control-allow-credentials" not in allowed
    refused = api.post("{}", **ORIGIN)
    assert (refused.status_code, refused.headers["access-control-allow-origin"]) == (400, "*")
    assert {"x-request-id", "retry-after"} <= set(refused.headers["access-control-expose-headers"].split(", "))


def test_no_other_page_may_call_the_routes_that_take_a_cookie(api):
    for path in ("/api/v1/keys", "/accounts/login/", "/metrics"):
        preflight = requests.options(api.url + path, headers={**ORIGIN, "access-control-request-method": "POST"})
        for response in (preflight, requests.get(api.url + path, headers=ORIGIN)):
            assert not [name for name in response.headers if name.lower().startswith("access-control")]
