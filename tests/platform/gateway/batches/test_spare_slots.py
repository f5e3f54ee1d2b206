"""Batch lines and flex requests take only the slots that no live request wants."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from decimal import Decimal

import openai
import pytest

from draftline.batches.models import Line
from draftline.catalogue import offers
from draftline.fleet import load
from draftline.fleet.models import Pool, Worker
from draftline.fleet.workers import adding
from draftline.gateway.metering import commits
from draftline.usage.models import Receipt
from draftline_billing.models import Hold
from tests.support.batches import chats, jsonl, line
from tests.support.calls import HELLO, Api, answer
from tests.support.other_kinds import other_kinds_on_offer
from tests.support.scripted_worker import ScriptedWorker
from tests.support.waiting import wait_until

pytestmark = pytest.mark.postgres
LIVE = HELLO[0]["content"]


def said(worker):
    return [body["messages"][0]["content"] for _, body in worker.requests]


def live_runs_through(worker):
    worker.script.reply = lambda body: {"pause_after": None} if body["messages"] == HELLO else {}


def test_the_newest_line_gives_way_free_of_charge_and_runs_again(customer, api, worker, slots):
    slots(3)
    live_runs_through(worker)
    batch = customer.start(chats(3))
    wait_until(lambda: worker.running == 3)
    assert answer(api.chat()).status == 200
    wait_until(lambda: len(worker.requests) == 5)
    assert said(worker)[3:] == [LIVE, "line-2"] and worker.most_running == 3
    worker.script.resume.set()

    assert len(customer.answers(customer.ended(batch))) == 3
    attempts = Receipt.objects.filter(client_request_id="line-2").order_by("pk")
    assert [(each.outcome, each.error_code, each.cost_nanos) for each in attempts] == [
        ("deferred", "gave_way", 0),
        ("completed", "", 15_000),
    ]


def test_no_line_gives_way_while_another_worker_has_room(customer, api, worker, slots):
    slots(1)
    batch = customer.start(chats(1))
    wait_until(lambda: worker.running)
    with closing(ScriptedWorker()) as idle:
        adding.register(idle.url, "main", None, max_concurrency=1)
        wait_until(lambda: api.chat(service_tier="flex").content and idle.requests)
        for number in range(4):
            assert answer(api.chat(messages=[{"role": "user", "content": str(number)}])).status == 200
        assert (worker.dropped, len(idle.requests)) == (0, 5)
    worker.script.resume.set()
    customer.ended(batch)


def test_a_line_is_settled_only_once_a_burst_of_live_requests_is_over(customer, api, worker, slots, monkeypatch):
    monkeypatch.setattr("draftline.gateway.lull.QUIET_SECONDS", 3600)  # so they wait for as long as they may
    slots(2)
    live_runs_through(worker)
    customer.start(chats(2))
    wait_until(lambda: worker.running == 2)
    assert answer(api.chat()).status == 200
    worker.script.resume.set()
    wait_until(lambda: Receipt.objects.count() >= 3)
    live, *lines = Receipt.objects.order_by("pk")[:3]
    assert {each.outcome for each in lines} == {"completed", "deferred"}
    assert all((each.settled_at - live.admitted_at).total_seconds() > 0.15 for each in lines)


def test_another_organisations_request_does_not_wait_for_a_lines_commit(customer, gateway, stranger, monkeypatch):
    commit, is_committing, go_on = commits.commit, threading.Event(), threading.Event()

    def slow_for_lines(changes):
        if any(change.fields["batch_id"] for change in changes):
            is_committing.set()
            go_on.wait(60)
        return commit(changes)

    monkeypatch.setattr(commits, "commit", slow_for_lines)
    monkeypatch.setattr(commits, "write_turn", nullcontext)  # SQLite has one writer, and this one is not writing yet
    stranger.give("1")
    batch = customer.start(chats(1))
    try:
        assert is_committing.wait(30)
        assert answer(Api(gateway.url, stranger.secret).chat()).status == 200
    finally:
        go_on.set()
    assert customer.ended(batch).request_counts.completed == 1


def live_and_batched(customer, api, **asked):
    """A line's answer, which must be the live one at half its cost."""
    [result] = customer.answers(customer.run([line("only", messages=HELLO, **asked)]))
    batched, live = result["response"]["body"], api.chat(**asked).json(parse_float=Decimal)
    assert batched["choices"] == live["choices"] and batched["usage"]["cost"] * 2 == live["usage"]["cost"]
    return batched


@pytest.mark.parametrize(
    ("asked", "interval"),
    [
        ({}, 16),
        ({"max_tokens": None}, None),
        ({"max_tokens": 21, "n": 2, "logprobs": True}, 16),
        ({"stop": ["a", "b", "c", "d", "rd wo"]}, None),
        ({"reasoning": {"max_tokens": 4}}, None),
        ({"reasoning": {"exclude": True}, "logprobs": True}, None),
        ({"tools": [{"type": "function", "function": {"name": "look"}}]}, None),
    ],
    ids=["plain", "unlimited", "several", "our stop strings", "our thinking budget", "hidden reasoning", "tools"],
)
def test_a_line_comes_in_long_chunks_only_where_its_answer_stays_the_same(customer, api, worker, asked, interval):
    worker.script.tokens, worker.script.reasoning_tokens, worker.script.tokens_a_chunk = 50, 9, 1
    api.chat()
    live_and_batched(customer, api, **{"max_tokens": 100} | asked)
    assert [body.get("stream_interval") for _, body in worker.requests] == [None, interval, None]


@pytest.mark.parametrize("context", [120, 128])
@pytest.mark.parametrize("max_tokens", [None, 115, 500])
def test_a_line_ends_at_the_models_context_though_its_workers_is_longer(customer, api, worker, context, max_tokens):
    offers.offer_model("short", "main", None, input_price_nanos=10**9, output_price_nanos=10**9, context_length=context)
    worker.script.tokens, worker.script.tokens_a_chunk = 300, 1
    api.chat()
    usage = live_and_batched(customer, api, model="short", max_tokens=max_tokens)["usage"]
    assert usage["completion_tokens"] == min(context - usage["prompt_tokens"], max_tokens or context)


def test_a_worker_that_does_not_count_tokens_is_estimated_alike_for_a_line(customer, api, worker):
    worker.script.tokens, worker.script.tokens_a_chunk, worker.script.counts, worker.script.word = 200, 1, "never", "a "
    assert live_and_batched(customer, api, max_tokens=300)["usage"]["completion_tokens"] == 200


@pytest.mark.parametrize(("engine", "times", "priority"), [("torch", 3, 1), ("torch", 0, None), ("vllm", 3, None)])
def test_the_built_in_engine_is_told_of_a_line_that_gives_way(
    customer, api, worker, monkeypatch, engine, times, priority
):
    monkeypatch.setattr("draftline.gateway.operation.MOST_GIVING_WAY", times)
    Worker.objects.update(engine=engine)
    assert answer(api.chat()).status == answer(api.chat(service_tier="flex")).status == 200
    customer.run(chats(1))
    assert [body.get("priority") for _, body in worker.requests] == [None, None, priority]


def test_a_line_that_its_worker_has_no_time_for_gives_way_and_in_the_end_has_live_terms(customer, worker, monkeypatch):
    monkeypatch.setattr("draftline.gateway.operation.MOST_GIVING_WAY", 1)
    monkeypatch.setattr("draftline.batches.sink.MOST_FAILURES", 1)
    Worker.objects.update(engine="torch")
    Pool.objects.update(silence_seconds=1)
    worker.script.reply = lambda body: {"pause_after": -1} if body.keys() & {"priority", "stream_interval"} else {}
    assert customer.run(chats(1)).request_counts.completed == 1
    attempts = Receipt.objects.order_by("pk").values_list("error_code", "cost_nanos")
    assert list(attempts) == [("gave_way", 0), ("", 15_000)]


@pytest.mark.parametrize(("engine", "is_suspect"), [("torch", False), ("vllm", True)])
def test_a_silence_is_one_giving_way_and_no_fault_of_an_engine_with_a_background(
    customer, worker, monkeypatch, engine, is_suspect
):
    suspects = []
    monkeypatch.setattr("draftline.gateway.routing.health.Health.failed", lambda *given, **_: suspects.append(given))
    monkeypatch.setattr("draftline.gateway.operation.MOST_GIVING_WAY", 1)
    with closing(ScriptedWorker(context=8192)) as other:
        adding.register(other.url, "main", None)
        Worker.objects.update(engine=engine)
        Pool.objects.update(silence_seconds=1)
        replies = iter([{"pause_after": -1}])
        worker.script.reply = other.script.reply = lambda body: next(replies, {})
        assert customer.run(chats(1)).request_counts.completed == 1
    assert list(Receipt.objects.order_by("pk").values_list("error_code", flat=True)) == ["gave_way", ""]
    assert bool(suspects) is is_suspect


def test_large_lines_that_wait_leave_memory_for_other_organisations(customer, customer_for, gateway, stranger, worker):
    offers.offer_model("cold", "cold", None, input_price_nanos=1, output_price_nanos=1, context_length=8192)
    Pool.objects.filter(name="cold").update(max_workers=1)
    for _ in range(4):
        customer.start(chats(2, model="cold", padding="a" * (12 << 20)))
    wait_until(lambda: Hold.objects.count() >= 3)
    stranger.give("1")
    other = customer_for(Api(gateway.url, stranger.secret))
    assert other.run([*chats(3), line("large", padding="a" * (1 << 20))]).request_counts.completed == 4
    assert Hold.objects.count() < 8


def test_a_line_gives_way_three_times_and_no_more(customer, api, worker, slots):
    slots(1)
    live_runs_through(worker)
    batch = customer.start(chats(1))
    for tries in (1, 2, 3):
        wait_until(lambda tries=tries: said(worker).count("line-0") == tries)
        assert answer(api.chat()).status == 200
    wait_until(lambda: said(worker).count("line-0") == 4)
    with ThreadPoolExecutor() as threads:
        live = threads.submit(lambda: answer(api.chat()))
        wait_until(lambda: load.read().pools["main"].queued == 1)
        worker.script.resume.set()
        assert live.result().status == 200
    assert customer.ended(batch).request_counts.completed == 1 and said(worker).count("line-0") == 4


def test_a_slot_that_comes_free_goes_to_a_live_request_first(customer, api, worker, slots):
    slots(1)
    with ThreadPoolExecutor() as threads:
        first = threads.submit(lambda: answer(api.chat()))
        wait_until(lambda: worker.running)
        batch = customer.start(chats(2))
        wait_until(lambda: Hold.objects.count() == 3)
        later = [threads.submit(lambda: answer(api.chat())) for _ in range(2)]
        wait_until(lambda: load.read().pools["main"].queued == 2)
        assert load.read().pools["main"].demand == 3
        worker.script.resume.set()
        assert {each.result().status for each in (first, *later)} == {200}
    customer.ended(batch)
    assert said(worker) == [LIVE] * 3 + ["line-0", "line-1"]


def test_organisations_take_turns(customer, customer_for, gateway, stranger, worker, slots):
    slots(1)
    worker.script.seconds_a_chunk = 0.01
    stranger.give("1")
    other = customer_for(Api(gateway.url, stranger.secret))
    ours = [customer.start(chats(6, "ours")) for _ in range(3)]
    theirs = other.start(chats(4, "theirs"))
    wait_until(lambda: Hold.objects.filter(wallet=stranger.organisation.wallet_id).count() == 4)
    worker.script.resume.set()
    other.ended(theirs)
    assert Counter(each.split("-")[0] for each in said(worker)[1:9]) == {"ours": 4, "theirs": 4}
    assert [customer.ended(each).status for each in ours] == ["completed"] * 3


def test_a_line_with_several_choices_takes_a_slot_for_each_and_holds_up_nobody(customer, api, worker, slots):
    slots(3)
    its_own = threading.Event()
    worker.script.reply = lambda body: {"resume": its_own} if body["messages"] == HELLO else {"pause_after": None}
    with ThreadPoolExecutor() as threads:
        live = threads.submit(lambda: answer(api.chat()))
        wait_until(lambda: worker.running)
        batch = customer.start([*chats(6, "wide", n=3), *chats(5)])
        customer.until(batch, lambda now: now.request_counts.completed == 5)
        assert not any(each.startswith("wide") for each in said(worker))
        its_own.set()
        live.result()
    assert len(customer.answers(customer.ended(batch))[0]["response"]["body"]["choices"]) == 3


def test_a_worker_that_states_no_limit_is_filled_only_to_its_pools_usual_number(customer, api, worker, slots):
    slots(0)
    live_runs_through(worker)
    Pool.objects.update(worker_concurrency=2)
    batch = customer.start(chats(6))
    wait_until(lambda: load.read().pools["main"] == load.PoolLoad(spare=2))
    assert len(worker.requests) == 2
    assert answer(api.chat()).status == 200
    wait_until(lambda: Line.objects.filter(custom_id="line-1", gave_way=1).exists())
    worker.script.resume.set()
    assert customer.ended(batch).request_counts.completed == 6


def test_flex_has_the_discount_and_says_so(api, stream):
    plain, flex = (
        api.sdk().chat.completions.create(model="tiny", messages=HELLO, service_tier=tier, stream=stream)
        for tier in ("auto", "flex")
    )
    plain, flex = (list(each)[-1] if stream else each for each in (plain, flex))
    assert (plain.service_tier, plain.usage.cost, flex.service_tier, flex.usage.cost) == (
        "default",
        34e-6,
        "flex",
        17e-6,
    )
    receipt = api.get("/v1/generation", id=flex.id)
    assert (receipt["service_tier"], receipt["discount_percent"], receipt["cost"]) == ("flex", 50, Decimal("0.000017"))


@pytest.mark.parametrize(
    ("url", "body"),
    [
        ("/v1/completions", {"model": "tiny", "prompt": "Once upon"}),
        ("/v1/responses", {"model": "tiny", "input": "Hello"}),
        ("/v1/messages", {"model": "tiny", "messages": HELLO, "max_tokens": 50}),
        ("/v1/embeddings", {"model": "all-minilm-l6-v2", "input": "a"}),
        ("/v1/rerank", {"model": "ms-marco-minilm-l6-v2", "query": "a", "documents": ["a b"]}),
    ],
)
def test_every_route_takes_flex_and_refuses_a_misspelling(api, url, body):
    with other_kinds_on_offer():
        plain, flex, wrong = (
            api.post(jsonl([{**body, "service_tier": tier}]), url).json(parse_float=Decimal)
            for tier in ("priority", "Flex", "flx")
        )
    assert flex["usage"]["cost"] * 2 == plain["usage"]["cost"]
    tiers = [each.get("service_tier") or each["usage"]["service_tier"] for each in (plain, flex)]
    assert tiers == ["standard" if url == "/v1/messages" else "default", "flex"]
    assert wrong["error"]["param"] == "service_tier"


@pytest.mark.parametrize("taken_by", ["live", "batch"])
def test_flex_gets_a_free_429_if_no_slot_is_spare(customer, api, worker, slots, taken_by):
    slots(1)
    with ThreadPoolExecutor() as threads:
        threads.submit(lambda: answer(api.chat())) if taken_by == "live" else (batch := customer.start(chats(1)))
        wait_until(lambda: worker.running)
        with pytest.raises(openai.RateLimitError) as refused:
            api.sdk().chat.completions.create(model="tiny", messages=HELLO, service_tier="flex")
        assert (refused.value.code, refused.value.response.headers["retry-after"]) == ("resource_unavailable", "2")
        assert api.balance() == 1 and len(worker.requests) == 1
        worker.script.resume.set()
    assert taken_by == "live" or customer.ended(batch).status == "completed"


def test_flex_never_gives_way_and_is_no_demand_for_workers(api, worker, slots):
    slots(1)
    with ThreadPoolExecutor() as threads:
        flex = threads.submit(lambda: answer(api.chat(service_tier="flex")))
        wait_until(lambda: load.read().pools["main"] == load.PoolLoad(spare=1))
        live = threads.submit(lambda: answer(api.chat()))
        wait_until(lambda: load.read().pools["main"].queued == 1)
        worker.script.resume.set()
        assert (flex.result().text, live.result().status, worker.dropped) == ("word " * 12, 200, 0)
