"""Idempotency keys and stored responses, through two gateway processes."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import requests

from tests.support.calls import Api, answer, events
from tests.support.cluster import Cluster
from tests.support.formats import CHAT, RESPONSES
from tests.support.waiting import wait_until


def stream(api, key):
    headers = {**api.headers, "idempotency-key": key}
    return requests.post(api.url + CHAT.path, json.dumps(CHAT.body(stream=True)), headers=headers, stream=True)


def test_a_key_is_charged_once_and_a_conversation_goes_on_whichever_gateway_is_reached(
    tmp_path, own_postgres, own_redis
):
    with closing(Cluster(tmp_path, own_postgres, own_redis)) as cluster:
        gateways = [cluster.gateway(), cluster.gateway()]
        cluster.worker("tiny", tokens=30, seconds_a_chunk=0.03)
        secret = cluster.organisation("retrier", 10**9)
        cluster.wait()
        one, other = apis = [Api(gateway.url, secret) for gateway in gateways]

        racers = [(api, f"race {number}") for number in range(5) for api in apis * 4]
        with ThreadPoolExecutor(len(racers)) as threads:
            statuses = threads.map(lambda racer: (racer[1], answer(stream(*racer)).status), racers)
        assert Counter(statuses) == {(key, status): n for _, key in racers for status, n in ((200, 1), (409, 7))}

        with stream(one, "broken") as running:
            rest = events(running)
            next(rest)
            repeat = stream(other, "broken")
            assert (repeat.status_code, repeat.headers["x-original-request-id"]) == (
                409,
                running.headers["x-request-id"],
            )
        wait_until(lambda: "has been charged" in stream(other, "broken").text, "the hang-up to be charged")
        assert cluster.sql("SELECT count(*) FROM usage_receipt WHERE cost_nanos > 0") == [(6,)]

        first = RESPONSES.ask(one, stream=True)
        second = RESPONSES.ask(other, previous_response_id=first.id)
        assert second.usage["input_tokens"] == 10 + 30 + 5
        assert cluster.audit().returncode == 0
    assert first.id[-24:] not in cluster.log.read_text()
