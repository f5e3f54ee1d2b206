"""Retries, ejection and the way back."""

import socket
from contextlib import closing
from datetime import timedelta
from decimal import Decimal

import pytest
from django.utils import timezone

from draftline.core import metrics
from draftline.fleet import load
from draftline.fleet.models import Worker
from draftline.usage.models import Receipt
from tests.support.calls import answer
from tests.support.scripted_worker import ScriptedWorker
from tests.support.waiting import wait_until

COST = Decimal("0.000034")
# The fixture's own worker is the oldest, so the first request tries it first.
BEFORE_THE_FIRST_TOKEN = {
    "answers 500": {"refusal": (500, {"message": "boom"})},
    "answers 503": {"refusal": (503, {"message": "full"})},
    "says 503 in its stream": {"pause_after": -1, "then": b'data: {"error": {"code": 503}}\n\n'},
    "dies in prefill": {"pause_after": -1, "then": b""},
    "dies having counted the prompt": {"pause_after": 0, "then": b""},
    "sends garbage": {"pause_after": -1, "then": b"data: {{\n\n"},
}


@pytest.fixture(autouse=True)
def _watch_closely(monkeypatch):
    monkeypatch.setattr("draftline.gateway.services.WATCH_SECONDS", 0.05)
    monkeypatch.setattr("draftline.gateway.routing.health.PROBE_BACK_SECONDS", 0.05)
    monkeypatch.setattr("draftline.fleet.load.REPORT_SECONDS", 0.05)


@pytest.mark.parametrize("fault", BEFORE_THE_FIRST_TOKEN)
def test_a_failure_before_the_first_token_goes_to_another_worker_and_is_charged_once(api, worker, add_worker, fault):
    second = add_worker()
    vars(worker.script).update(BEFORE_THE_FIRST_TOKEN[fault])
    result = answer(api.chat(stream=True))
    assert (result.text, result.usage["cost"], api.balance()) == ("word " * 12, COST, 1 - COST)
    assert (len(worker.requests), len(second.requests), Receipt.objects.count()) == (1, 1, 1)


def test_half_an_answer_is_begun_again_only_if_the_client_has_had_none_of_it(api, worker, add_worker, stream):
    second = add_worker()
    vars(worker.script).update(word="lost ", pause_after=2, then=b"", seconds_a_chunk=0.02)
    result = answer(api.chat(stream=stream))
    if stream:
        assert (result.error["code"], second.requests, api.balance()) == ("worker_failed", [], 1)
    else:
        assert (result.text, api.balance()) == ("word " * 12, 1 - COST)


def test_only_one_other_worker_is_tried_and_none_after_a_refusal(api, worker, add_worker):
    workers = [worker, add_worker(), add_worker()]
    for status, expected, tries in [(500, 502, 2), *[(400, 400, 1)] * 12]:
        for each in workers:
            each.script.refusal, each.requests = (status, {"message": "No."}), []
        assert (answer(api.chat()).status, sum(len(each.requests) for each in workers)) == (expected, tries)
    assert (api.balance(), load.read().ejected) == (1, set())


def test_counting_a_prompt_outlives_a_dead_worker_too(api, worker, add_worker):
    add_worker()
    worker.close()
    assert answer(api.chat(max_tokens=8100)).usage["cost"] == COST


def test_a_dead_worker_is_ejected_and_comes_back_when_it_answers(api, worker, add_worker):
    add_worker()
    worker.close()
    assert answer(api.chat()).status == 200
    wait_until(lambda: load.read().status(worker.row) == "ejected", "the ejection")
    with closing(ScriptedWorker(int(worker.url.rpartition(":")[2]))) as reborn:
        wait_until(lambda: api.chat().ok and reborn.requests, "it to get requests again")
    assert not Receipt.objects.exclude(outcome="completed")


def test_a_worker_that_is_up_but_keeps_failing_gets_only_probes_until_one_passes(api, worker, add_worker):
    add_worker()
    worker.script.refusal = 500, {"message": "CUDA error"}
    assert [answer(api.chat()).status for _ in range(12)] == [200] * 12

    def real_requests():
        return sum(body["cache_salt"] != "probe" for _, body in worker.requests)

    wait_until(lambda: load.read().ejected, "the ejection")
    before = real_requests()
    assert ([answer(api.chat()).status for _ in range(6)], real_requests()) == ([200] * 6, before)
    worker.script.refusal = None
    wait_until(lambda: api.chat().ok and real_requests() > before, "it to get requests again")


def test_a_frozen_worker_loses_its_requests_to_another(api, worker, add_worker, monkeypatch, stream):
    monkeypatch.setattr("draftline.gateway.routing.health.QUIET_SECONDS", 0.1)
    monkeypatch.setattr("draftline.protocol.worker.client.HEALTH_SECONDS", 0.2)
    monkeypatch.setattr(
        "draftline.protocol.worker.client.QUESTION_SECONDS", 3600
    )  # so that no time-out comes to its aid
    add_worker()
    retries = metrics.RETRIES.labels("main")._value.get
    before = retries()
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        Worker.objects.filter(url=worker.url).update(url=f"http://127.0.0.1:{frozen.getsockname()[1]}")
        assert answer(api.chat(stream=stream)).usage["cost"] == COST
    assert retries() == before + 1


@pytest.mark.usefixtures("no_lag")
def test_a_worker_whose_heartbeats_stopped_is_used_only_if_there_is_no_other(api, worker, add_worker):
    Worker.objects.update(secret_hash="a", last_seen_at=timezone.now() - timedelta(minutes=1))
    assert answer(api.chat()).status == 200
    second = add_worker()
    assert [answer(api.chat()).status for _ in range(3)] == [200] * 3
    assert (len(worker.requests), len(second.requests)) == (1, 3)


def test_workers_that_turn_everything_away_are_rested(api, worker, add_worker, monkeypatch):
    monkeypatch.setattr("draftline.gateway.routing.health.PROBE_BACK_SECONDS", 3600)
    for each in (worker, add_worker()):
        each.script.refusal = 503, {"message": "full"}
    add_worker()
    assert [api.chat().status_code for _ in range(5)] == [503, 200, 200, 200, 200]
    assert len(worker.requests) == 1


def test_requests_that_fail_by_their_own_doing_eject_nobody(api, worker, add_worker):
    workers = [worker, add_worker()]
    for each in workers:
        each.script.reply = lambda body: {"refusal": (500, {"message": "boom"})} if "seed" in body else {}
    ejections = metrics.EJECTIONS.labels("main")._value.get
    before = ejections()
    assert [api.chat(seed=1).status_code for _ in range(3)] == [502] * 3
    wait_until(lambda: all(len(each.requests) > 3 for each in workers), "each to be tested")
    assert (api.chat().status_code, ejections()) == (200, before)


def test_an_old_stream_that_ends_well_does_not_bring_a_failing_worker_back(api, worker):
    worker.script.pause_after = 1
    running = api.chat(stream=True)
    worker.script.reply = lambda body: {"refusal": (500, {"message": "boom"})}
    assert [api.chat().status_code for _ in range(3)] == [502] * 3
    wait_until(lambda: load.read().ejected, "the ejection")
    worker.script.resume.set()
    assert answer(running).finish_reason == "stop"
    tests = len(worker.requests)
    wait_until(lambda: len(worker.requests) > tests, "it to be tested again")


@pytest.mark.usefixtures("no_lag")
def test_the_victims_of_one_workers_death_are_not_then_rate_limited(api, worker, add_worker, monkeypatch):
    monkeypatch.setattr("draftline.gateway.limits.WORKER_FAILURES_PER_MINUTE", 3)
    worker.script.pause_after = 1
    running = [api.chat(stream=True) for _ in range(8)]
    add_worker()
    worker.close()
    assert {answer(response).error["code"] for response in running} == {"worker_failed"}
    assert api.chat().status_code == 200
