"""A batch from its upload to its results, through the `openai` SDK."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta
from decimal import Decimal

import anthropic
import openai
import pytest
from django.utils import timezone

from draftline.accounts import organisations
from draftline.batches import ending
from draftline.batches.models import Batch, Line
from draftline.catalogue.models import Model
from draftline.files.models import File
from draftline.fleet.workers import adding
from draftline.keys import api_keys
from draftline.stored_responses.models import StoredTurn
from draftline.teams.closing import close_organisation
from draftline.tuning import consent
from draftline.tuning.models import Exchange
from draftline.usage.models import Receipt, Refusal
from tests.support import batches
from tests.support.batches import chats, line
from tests.support.calls import HELLO, Api, answer
from tests.support.other_kinds import other_kinds_on_offer
from tests.support.scripted_worker import ScriptedWorker
from tests.support.waiting import wait_until

pytestmark = pytest.mark.postgres
HALF = Decimal("0.000015")  # of six tokens in and twelve out


def test_each_line_is_answered_in_order_at_half_the_price_and_has_a_receipt(customer, api):
    started = customer.start(chats(30), metadata={"run": "nightly"}, extra_headers={"x-draftline-tag": "evals"})
    assert (started.status, started.request_counts.total, started.model) == ("in_progress", 30, "tiny")
    batch = openai.types.Batch.model_validate(customer.ended(started).to_dict())
    assert (batch.status, batch.metadata, batch.error_file_id) == ("completed", {"run": "nightly"}, None)
    assert batch.created_at <= batch.in_progress_at <= batch.finalizing_at <= batch.completed_at
    assert batch.request_counts.to_dict() == {"total": 30, "completed": 30, "failed": 0}
    assert (batch.usage.input_tokens, batch.usage.output_tokens, batch.usage.cost) == (180, 360, 0.00045)

    answers = customer.answers(batch)
    assert [each["custom_id"] for each in answers] == [f"line-{number}" for number in range(30)]
    assert api.balance() == 1 - 30 * HALF
    for each in answers:
        body, receipt = each["response"]["body"], Receipt.objects.get(request_id=each["response"]["request_id"])
        assert openai.types.chat.ChatCompletion.model_validate(body).choices[0].message.content == "word " * 12
        assert (each["response"]["status_code"], each["error"], body["usage"]["cost"]) == (200, None, HALF)
        assert (receipt.service_tier, receipt.discount_percent, receipt.batch_id) == ("batch", 50, batch.id)
        assert (receipt.client_request_id, receipt.tag, receipt.cost_nanos) == (each["custom_id"], "evals", 15_000)
    assert answer(api.chat(messages=line("a")["body"]["messages"])).usage["cost"] == 2 * HALF
    assert not Line.objects.exists()


@pytest.mark.parametrize(
    ("url", "body", "shape"),
    [
        ("/v1/completions", {"prompt": "Once upon"}, openai.types.Completion),
        ("/v1/responses", {"input": "Hello"}, openai.types.responses.Response),
        ("/v1/messages", {"messages": HELLO, "max_tokens": 50}, anthropic.types.Message),
        ("/v1/embeddings", {"model": "all-minilm-l6-v2", "input": ["a", "b"]}, openai.types.CreateEmbeddingResponse),
        ("/v1/rerank", {"model": "ms-marco-minilm-l6-v2", "query": "a", "documents": ["a b", "c"]}, None),
    ],
)
def test_every_metered_route_can_be_batched(customer, api, url, body, shape):
    with other_kinds_on_offer():
        request = line("only", url, **body)
        [result] = customer.answers(customer.run([request], url))
        live = api.post(batches.jsonl([request["body"]]), url).json(parse_float=Decimal)
    batched = result["response"]["body"]
    assert batched.keys() == live.keys() and batched["usage"]["cost"] * 2 == live["usage"]["cost"] > 0
    if shape:
        shape.model_validate(batched)


def test_the_discount_is_the_models_own(customer):
    Model.objects.update(discount_percent=80)
    [result] = customer.answers(customer.run(chats(1)))
    assert result["response"]["body"]["usage"]["cost"] == Decimal("0.000006")


def test_a_line_that_a_worker_refuses_is_free_and_in_the_error_file(customer, api):
    batch = customer.run([line("fits"), line("long", messages=[{"role": "user", "content": "a " * 9000}])])
    assert (batch.status, batch.request_counts.completed, batch.request_counts.failed) == ("completed", 1, 1)
    [refused] = customer.errors(batch)
    assert (refused["custom_id"], refused["response"]["status_code"]) == ("long", 400)
    assert refused["response"]["body"]["error"]["code"] == "context_length_exceeded"
    assert api.balance() == 1 - HALF


def test_a_line_that_breaks_its_worker_is_tried_three_times_and_one_that_recovers_is_charged_once(customer, worker):
    def tries_of(custom_id):
        return sum(body["messages"][0]["content"] == custom_id for _, body in worker.requests if "messages" in body)

    def reply(body):
        said = body.get("messages", [{}])[0].get("content")
        breaks = said == "always" or (said == "twice" and tries_of(said) < 3)
        return {"pause_after": 1, "then": b""} if breaks else {}

    worker.script.reply = reply
    batch = customer.run([line("always"), line("twice")])
    assert [each["custom_id"] for each in customer.answers(batch)] == ["twice"]
    assert [(each["custom_id"], each["response"]["status_code"]) for each in customer.errors(batch)] == [
        ("always", 502)
    ]
    assert tries_of("always") == 3 and Receipt.objects.filter(cost_nanos__gt=0).count() == 1


def test_a_worker_that_is_overloaded_only_delays_lines(customer, worker):
    worker.script.refusal = 503, {"message": "Busy"}
    batch = customer.start(chats(3))
    wait_until(lambda: len(worker.requests) > 3)
    worker.script.refusal = None
    assert customer.ended(batch).request_counts.completed == 3
    assert not Receipt.objects.filter(outcome="failed").exists()


def test_a_line_that_is_dropped_as_overloaded_in_mid_answer_is_not_run_for_ever(customer, worker):
    worker.script.pause_after, worker.script.then = 2, b'data: {"error": {"message": "Busy", "code": 503}}\n\n'
    [failed] = customer.errors(customer.run(chats(1)))
    assert failed["response"]["status_code"] == 502 and Receipt.objects.filter(outcome="failed").count() == 3


def test_a_batchs_failures_do_not_shut_its_organisations_live_requests_out(customer, api, worker, monkeypatch):
    monkeypatch.setattr("draftline.gateway.limits.WORKER_FAILURES_PER_MINUTE", 1)
    worker.script.reply = lambda body: {} if body.get("messages") == HELLO else {"refusal": (500, {})}
    customer.start(chats(1))
    wait_until(lambda: Receipt.objects.filter(outcome="failed").exists())
    assert answer(api.chat()).status == 200


def test_a_line_that_waits_for_a_second_worker_does_not_start_after_a_cancel(customer, api, worker, slots):
    slots(1)
    with closing(ScriptedWorker(refusal=(500, {}))) as broken, ThreadPoolExecutor() as threads:
        live = threads.submit(lambda: answer(api.chat()))
        wait_until(lambda: worker.running)
        adding.register(broken.url, "main", None, max_concurrency=1)
        batch = customer.start(chats(1))
        wait_until(lambda: broken.requests)
        customer.sdk.batches.cancel(batch.id)
        assert customer.ended(batch).request_counts.completed == 0
        worker.script.resume.set()
        assert live.result().status == 200 and len(worker.requests) == 1


def test_text_that_would_break_a_line_in_two_does_not(customer, worker):
    worker.script.word = "a\u2028b\x85 "
    [result] = customer.answers(customer.run([line("é\u2029\n✓")]))
    assert result["custom_id"] == "é\u2029\n✓"
    assert result["response"]["body"]["choices"][0]["message"]["content"] == "a\u2028b\x85 " * 12

    worker.script.calls = [("look", '{\n"for": 1\n}')]
    tools = [{"name": "look", "input_schema": {"type": "object"}}]
    request = line("call", "/v1/messages", messages=HELLO, max_tokens=99, tools=tools)
    [result] = customer.answers(customer.run([request], "/v1/messages"))
    assert result["response"]["body"]["content"][-1]["input"] == {"for": 1}


def test_lines_use_none_of_the_rate_limits_and_are_never_kept_for_tuning(customer, api, owner):
    organisations.set_limits(owner.organisation, None, requests_per_minute=2, tokens_per_minute=30)
    consent.choose(owner.organisation, owner.user, days=7)
    assert customer.run(chats(10)).request_counts.completed == 10
    assert not Exchange.objects.exists()
    assert answer(api.chat()).status == 200 and Exchange.objects.count() == 1


def test_a_response_is_stored_only_if_its_line_asks(customer):
    url = "/v1/responses"
    batch = customer.run([line("plain", url, input="Hi"), line("kept", url, input="Hi", store=True)], url)
    plain, kept = (each["response"]["body"] for each in customer.answers(batch))
    assert (plain["store"], kept["store"], StoredTurn.objects.count()) == (False, True, 1)
    assert customer.sdk.responses.retrieve(kept["id"]).output_text == "word " * 12
    follow_up = line("next", url, input="More", previous_response_id=kept["id"])
    [result] = customer.answers(customer.run([follow_up], url))
    assert result["response"]["body"]["usage"]["input_tokens"] > 12


@pytest.mark.parametrize("how", ["cancelled", "expired"])
def test_a_batch_that_is_stopped_keeps_what_is_done_and_names_the_rest(customer, api, worker, slots, how):
    slots(2)
    batch = customer.start(chats(20))
    wait_until(lambda: worker.running == 2)
    if how == "cancelled":
        assert customer.sdk.batches.cancel(batch.id).status == "cancelling"
    else:
        Batch.objects.update(expires_at=timezone.now())
    customer.until(batch, lambda _: Line.objects.filter(state="dropped").count() == 18)
    worker.script.resume.set()

    batch = customer.ended(batch)
    assert batch.status == how and getattr(batch, f"{how}_at") and not batch.completed_at
    assert batch.request_counts.to_dict() == {"total": 20, "completed": 2, "failed": 18}
    done, rest = customer.answers(batch), customer.errors(batch)
    assert sorted(each["custom_id"] for each in done + rest) == sorted(each["custom_id"] for each in chats(20))
    assert {(each["response"], each["error"]["code"]) for each in rest} == {(None, f"batch_{how}")}
    assert api.balance() == 1 - 2 * HALF


def test_cancelling_works_before_the_check_and_twice_but_not_after_the_end(customer, worker):
    batch = batches.submit(customer.sdk, chats(3))
    for _ in range(2):
        assert customer.sdk.batches.cancel(batch.id).status == "cancelling"
    assert customer.ended(batch).status == customer.sdk.batches.cancel(batch.id).status == "cancelled"
    assert not worker.requests
    with pytest.raises(openai.ConflictError, match="already completed"):
        customer.sdk.batches.cancel(customer.run(chats(1)).id)


def test_revoking_its_key_cancels_a_batch(customer, customer_for, gateway, owner, worker, slots):
    slots(1)
    key, secret = api_keys.create(owner.organisation, "Leaked", owner.user)
    batch = customer_for(Api(gateway.url, secret)).start(chats(9))
    wait_until(lambda: worker.running)
    api_keys.revoke(key, owner.user)
    customer.until(batch, lambda _: Line.objects.filter(state="dropped").count() == 8)
    worker.script.resume.set()
    batch = customer.ended(batch)
    assert (batch.status, batch.request_counts.completed) == ("cancelled", 1)
    assert "revoked" in batch.errors.data[0].message


def test_closing_leaves_no_file_and_no_line(customer, owner, worker, slots):
    slots(1)
    customer.start(chats(5), metadata={"who": "private"})
    wait_until(lambda: worker.running)
    close_organisation(owner.member)
    worker.script.resume.set()
    wait_until(lambda: ending.end_all() or not Line.objects.exists())
    batch = Batch.objects.get()
    assert (batch.status, batch.output_file_id, batch.error_file_id, batch.metadata) == ("cancelled", "", "", None)
    assert not File.objects.filter(expires_at__gt=timezone.now()).exists()


def test_the_list_is_paged_and_results_expire_when_asked(customer):
    after = {"anchor": "created_at", "seconds": 3600}
    made = [customer.run(chats(1), output_expires_after=after) for _ in range(3)]
    assert [each.id for each in customer.sdk.batches.list(limit=2)] == [each.id for each in reversed(made)]
    file = customer.sdk.files.retrieve(made[0].output_file_id)
    assert (file.purpose, file.expires_at - file.created_at) == ("batch_output", 3600)


def test_the_time_left_follows_the_pace(customer, worker, slots):
    slots(1)
    started = customer.start(chats(110))
    assert started.seconds_left is None
    Batch.objects.update(completed=10, in_progress_at=timezone.now() - timedelta(seconds=20))
    assert customer.until(started, lambda now: now.seconds_left).seconds_left == pytest.approx(200, rel=0.2)
    Batch.objects.update(paced_at=timezone.now() - timedelta(minutes=2))
    customer.until(started, lambda now: now.seconds_left is None)
    assert not Refusal.objects.exists()
