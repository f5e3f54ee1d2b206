from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from draftline.accounts import organisations
from draftline.fleet.models import Worker
from draftline.fleet.workers import adding
from draftline_billing.models import Hold
from tests.support.calls import Api, answer
from tests.support.scripted_worker import ScriptedWorker
from tests.support.waiting import wait_until

pytestmark = pytest.mark.postgres


def test_requests_a_minute_are_limited_for_that_organisation_alone(api, owner, stranger):
    organisations.set_limits(owner.organisation, None, requests_per_minute=2)
    stranger.give("1")
    responses = [api.chat() for _ in range(3)]
    assert [response.status_code for response in responses] == [200, 200, 429]
    assert 1 <= int(responses[2].headers["retry-after"]) <= 30
    assert responses[2].headers["x-ratelimit-limit-requests"] == "2"
    assert answer(responses[2]).error["code"] == "rate_limit_exceeded"
    assert Api(api.url, stranger.secret).chat().status_code == 200


def test_tokens_a_minute_are_limited(api, owner):
    organisations.set_limits(owner.organisation, None, tokens_per_minute=30)  # a request takes 22
    responses = [api.chat() for _ in range(3)]
    assert [response.status_code for response in responses] == [200, 200, 429]
    assert responses[2].headers["x-ratelimit-remaining-tokens"] == "0"


def test_a_concurrency_slot_is_free_again_by_the_last_event(api, owner, worker):
    organisations.set_limits(owner.organisation, None, concurrent_requests=1)
    worker.script.pause_after = 1
    first = api.chat(stream=True)
    assert api.chat().status_code == 429
    worker.script.resume.set()
    answer(first)
    assert [answer(api.chat(stream=True)).status for _ in range(10)] == [200] * 10


def test_requests_queue_for_a_full_worker(api, worker):
    Worker.objects.update(max_concurrency=2)
    worker.script.pause_after = 1
    with ThreadPoolExecutor(6) as threads:
        results = [threads.submit(lambda: answer(api.chat())) for _ in range(6)]
        wait_until(lambda: Hold.objects.count() == 6 and worker.running >= 2, "all to be admitted")
        assert len(worker.requests) == 2
        worker.script.resume.set()
    assert [result.result().status for result in results] == [200] * 6
    assert worker.most_running == 2


def test_a_request_that_queues_too_long_gets_a_free_503(api, worker, monkeypatch):
    Worker.objects.update(max_concurrency=1)
    worker.script.pause_after = 1
    first = api.chat(stream=True)
    monkeypatch.setattr("draftline.gateway.routing.router.MAX_WAIT_SECONDS", 0.2)
    second = api.chat(stream=True)
    assert (second.status_code, answer(second).error["code"]) == (503, "overloaded")
    worker.script.resume.set()
    assert answer(first).usage["cost"] == 1 - api.balance()


def test_the_least_busy_worker_gets_the_next_request(api, worker):
    with closing(ScriptedWorker()) as other:
        other.script = worker.script
        adding.register(other.url, "main", None)
        worker.script.pause_after = 1
        responses = [api.chat(stream=True) for _ in range(4)]
        assert (worker.running, other.running) == (2, 2)
        worker.script.resume.set()
        assert [answer(response).status for response in responses] == [200] * 4
