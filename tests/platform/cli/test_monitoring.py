"""The logs and metrics of `serve`, with one process and with several."""

import json
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from decimal import Decimal

import psutil
import pytest
import requests

from draftline.cli import serve
from tests.support.calls import Api, answer
from tests.support.commands import is_ready, one_line_of, run, serving
from tests.support.installing import install
from tests.support.migrated import migrated_database
from tests.support.scraping import METRICS_TOKEN, scrape
from tests.support.waiting import free_port, wait_until

SECRET_WORDS = "pomegranate"


@pytest.fixture
def shared_stores(environment, own_postgres, own_redis):
    urls = {"DATABASE_URL": migrated_database(own_postgres), "REDIS_URL": own_redis.url}
    return {**environment, **urls, "DRAFTLINE_METRICS_TOKEN": METRICS_TOKEN}


def test_every_log_line_is_json_with_the_request_id_and_none_holds_a_prompt(environment, worker):
    key = install(environment, worker)
    worker.script.word = SECRET_WORDS
    prompt = [{"role": "user", "content": SECRET_WORDS}]
    prediction = {"type": "content", "content": SECRET_WORDS}
    with serving({**environment, "DRAFTLINE_LOG_LEVEL": "debug"}, stderr=subprocess.PIPE) as gateway:
        api = Api(gateway.url, key)
        served = api.chat(messages=prompt, stop=SECRET_WORDS + "s", prediction=prediction)
        refused = api.post(json.dumps({"model": SECRET_WORDS, "messages": prompt}), f"/v1/messages?key={key}")
        worker.script.refusal = 500, {"message": f"Could not read {SECRET_WORDS}"}
        failed = api.chat(messages=prompt)
        requests.get(f"{gateway.url}/accounts/password/reset/key/1-{SECRET_WORDS}/")
        gateway.terminate()
        log = gateway.stderr.read()
        assert gateway.wait() == 0
    assert SECRET_WORDS not in log
    assert key not in log
    lines = [json.loads(line, parse_float=Decimal) for line in log.splitlines()]
    of_served, of_refused, of_failed = (
        [line for line in lines if line.get("request_id") == response.headers["x-request-id"]]
        for response in (served, refused, failed)
    )
    assert [(line["status"], line["model"], line["cost"]) for line in of_served] == [(200, "tiny", Decimal("0.00003"))]
    assert [(line["status"], line["route"]) for line in of_refused] == [(400, "/v1/messages")]
    assert [line["level"] for line in of_failed] == ["warning", "info"]
    assert worker.url in of_failed[0]["message"]


def test_several_processes_need_stores_that_they_can_share(environment):
    environment.pop("REDIS_URL", None)
    assert "REDIS_URL" in one_line_of(run(environment, "serve", "--port", free_port(), "--processes", 2))


def test_metrics_sum_all_processes_and_outlive_one_that_is_killed(shared_stores, worker, own_redis):
    key = install(shared_stores, worker)
    with serving(shared_stores, "--processes", 2) as gateway, ThreadPoolExecutor(4) as threads:
        api, (first, second) = Api(gateway.url, key), psutil.Process(gateway.pid).children()
        # While one is suspended, the other takes every connection.
        for idle in (first, second):
            idle.suspend()
            assert [answer(api.chat()).status for _ in range(3)] == [200] * 3
            idle.resume()
        for figure in threads.map(scrape, [gateway.url] * 4):
            assert figure("draftline_requests_total", model="tiny", pool="main", outcome="completed") == 6
            assert figure("draftline_tokens_total", kind="completion") == 72
            assert figure("draftline_charged_usd_total") == pytest.approx(float(1 - api.balance()))
            assert figure("draftline_first_token_seconds_count") == 6

        worker.script.pause_after = 1
        second.suspend()
        doomed = api.chat(stream=True)
        second.resume()
        assert scrape(gateway.url)("draftline_requests_in_flight") == 1
        first.kill()
        doomed.close()
        wait_until(lambda: scrape(gateway.url)("draftline_requests_in_flight") == 0, "the dead process to be left out")
        assert scrape(gateway.url)("draftline_requests_total") == 6

        assert scrape(gateway.url)("draftline_rate_limits_local") == 0
        own_redis.stop()
        wait_until(lambda: scrape(gateway.url)("draftline_rate_limits_local") == 2, "both to miss Redis", seconds=60)


def test_a_process_that_starts_never_makes_the_shared_listener_block():
    with serve.listen("127.0.0.1", 0) as running, ExitStack() as stack:
        running.setblocking(False)
        for copy in serve.copies_of(socket.socket(fileno=os.dup(running.fileno()))):
            stack.enter_context(copy)
        assert not os.get_blocking(running.fileno())


def test_sigterm_lets_every_process_finish_its_streams(shared_stores, worker):
    key = install(shared_stores, worker)
    worker.script.pause_after = 1
    with serving(shared_stores, "--processes", 2) as gateway:
        responses = []
        for idle in psutil.Process(gateway.pid).children():
            idle.suspend()
            responses.append(Api(gateway.url, key).chat(stream=True))
            idle.resume()
        gateway.terminate()
        wait_until(lambda: not is_ready(gateway.url), "the gateway to stop listening")
        worker.script.resume.set()
        assert [answer(response).usage["cost"] for response in responses] == [Decimal("0.000034")] * 2
        assert gateway.wait() == 0


def test_a_stream_that_outlasts_the_grace_ends_with_an_error_and_is_free(environment, worker):
    key = install(environment, worker)
    worker.script.pause_after = 1
    with serving(environment, "--grace-seconds", 1) as gateway:
        response = Api(gateway.url, key).chat(stream=True)
        gateway.terminate()
        assert answer(response).error["code"] == "overloaded"
        assert gateway.wait() == 0
    with serving(environment) as gateway:
        credits = Api(gateway.url, key).get("/v1/credits")
        assert (credits["balance"], credits["reserved"]) == (1, 0)
