"""However an answer ends, and in whichever format, the charge is for what was generated."""

import http.client
import json
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

from draftline.fleet.models import Worker
from draftline.usage.models import Receipt
from draftline_billing.models import Hold
from tests.support.formats import CHAT, COMPLETIONS, MESSAGES, RESPONSES, in_each
from tests.support.waiting import wait_until

COST = Decimal("0.000034")  # 10 tokens in and 12 out


def begin(api, wire, stream):
    connection = http.client.HTTPConnection(api.url.removeprefix("http://"))
    connection.request("POST", wire.path, json.dumps(wire.body(stream=stream)), api.headers)
    return connection


def cost_of_leaving(connection):
    hang_ups = Receipt.objects.filter(outcome="hung_up").order_by("id")
    earlier = hang_ups.count()
    connection.close()
    wait_until(lambda: hang_ups.count() > earlier, "the receipt")
    return hang_ups.last().cost_nanos


@in_each(COMPLETIONS, RESPONSES, MESSAGES)
def test_a_client_that_leaves_stops_the_worker_and_pays_for_its_work(api, worker, wire, monkeypatch):
    monkeypatch.setattr("draftline.gateway.metering.meter.RENEW_SECONDS", 0.05)
    worker.script.tokens = 900
    for stream in (True, False):
        worker.script.pause_after = 5
        connection = begin(api, wire, stream)
        wait_until(Hold.objects.filter(used_nanos=40_000).exists, "the gateway to have read five chunks")
        assert cost_of_leaving(connection) == 40_000
        wait_until(lambda: not worker.running, "the worker to stop")
        worker.script.pause_after = -1
        connection = begin(api, wire, stream)
        wait_until(lambda: worker.running, "prefill")
        assert cost_of_leaving(connection) == 10_000
        wait_until(lambda: not worker.running, "the worker to stop")
    assert worker.dropped == 4


def test_a_client_that_leaves_while_queued_pays_nothing(api, worker, stream):
    Worker.objects.update(max_concurrency=1)
    worker.script.pause_after = 1
    first = CHAT.send(api, stream=True)
    for wire in (COMPLETIONS, RESPONSES, MESSAGES):
        connection = begin(api, wire, stream)
        wait_until(lambda: Hold.objects.count() == 2, "the request to queue")
        assert cost_of_leaving(connection) == 0
    worker.script.resume.set()
    assert (CHAT.reply(first).end, len(worker.requests)) == ("stop", 1)


@in_each()
def test_the_limit_on_output_is_a_ceiling_and_not_a_price(penniless, owner, wire):
    owner.give("0.01")
    for stream in (True, False):
        roomy, tight = (wire.ask(penniless, stream=stream, max_tokens=limit) for limit in (32_000, 6))
        assert (roomy.end, roomy.text, roomy.usage["cost"]) == (wire.ends[0], "word " * 12, COST)
        assert (tight.end, tight.text, tight.usage["cost"]) == (wire.ends[1], "word " * 6, Decimal("0.000022"))
    assert penniless.balance() == Decimal("0.01") - 2 * (COST + Decimal("0.000022"))


@in_each()
def test_an_answer_that_outruns_its_credit_is_cut_short_and_charged(penniless, owner, worker, wire, stream):
    owner.give("0.0007")
    worker.script.tokens = 900
    reply = wire.ask(penniless, stream=stream)
    assert (reply.status, reply.end, reply.usage["stopped_by"]) == (200, wire.ends[1], "credit")
    assert reply.usage["cost"] == Decimal(10 + 2 * len(reply.text.split())) / 10**6 > Decimal("0.0006")
    assert penniless.balance() == Decimal("0.0007") - reply.usage["cost"] >= 0


@in_each(COMPLETIONS, RESPONSES, MESSAGES)
def test_ten_streams_on_credit_for_one_all_end_cleanly(penniless, owner, worker, wire):
    owner.give("0.002")
    worker.script.tokens, worker.script.tokens_a_chunk = 900, 30
    with ThreadPoolExecutor(10) as pool:
        replies = list(pool.map(lambda _: wire.ask(penniless, stream=True), range(10)))
    served = [reply for reply in replies if reply.status != 402]
    assert served
    assert all(reply.end in wire.ends and not reply.error for reply in served)
    assert penniless.balance() == Decimal("0.002") - sum(reply.usage["cost"] for reply in served) >= 0


@in_each()
def test_each_request_has_its_own_receipt_whatever_ids_and_names_it_carries(api, wire):
    user = {"metadata": {"user_id": "a\0b"}} if wire is MESSAGES else {"user": "a\0b"}
    bodies = [json.dumps(wire.body(stream=stream, **user)) for stream in (True, False)]
    replies = [wire.reply(api.post(body, wire.path, **{"x-request-id": "same"})) for body in bodies]
    receipts = [api.get("/v1/generation", id=reply.id) for reply in replies]
    assert [(each["streamed"], each["user"], each["cost"]) for each in receipts] == [
        (stream, "a\ufffdb", COST) for stream in (True, False)
    ]
    assert api.balance() == 1 - 2 * COST


@in_each(CHAT, COMPLETIONS)
def test_three_interleaved_choices_cost_the_prompt_once_and_all_three_outputs(api, worker, wire):
    for worker.script.counts in ("running", "at the end", "after each choice"):
        for stream in (True, False):
            assert wire.ask(api, n=3, stream=stream).usage["cost"] == Decimal("0.000082")
