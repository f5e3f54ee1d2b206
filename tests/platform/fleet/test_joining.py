"""The routes that a worker calls, with the test playing its supervisor."""

import json
from contextlib import closing
from datetime import timedelta

import pytest
from django.utils import timezone

from draftline.accounts.models import AuditEvent
from draftline.catalogue import offers
from draftline.core.errors import DraftlineError
from draftline.fleet import load, lookups, probe
from draftline.fleet.models import Pool, Worker
from draftline.fleet.pools import join_tokens, pools
from draftline.fleet.workers import adding, controls, joining, smoke_test
from tests.support.joiner import Joiner
from tests.support.metered_worker import MeteredWorker


@pytest.fixture
def engine():
    with closing(MeteredWorker()) as engine:
        yield engine


@pytest.fixture
def joiner(client, db, engine):
    return Joiner(client, engine.url)


def refusal(response):
    return response.status_code, response.json()["error"]["code"]


def fall_silent(**how_long):
    Worker.objects.update(last_seen_at=timezone.now() - timedelta(**how_long))


def test_a_worker_takes_traffic_only_after_one_streamed_test_completion(joiner, engine, settings):
    settings.WORKER_API_KEY = "between-us"
    assert joiner.join().json()["data"]["state"] == "loading"
    assert joiner.beat("loading").json()["data"]["state"] == "loading"
    assert not lookups.live_workers() and not engine.paths
    for _ in range(2):
        assert joiner.beat(figures={"running": 3, "cache_usage": 0.5, "new": 1}).json()["data"]["state"] == "ready"
    [(headers, body)] = engine.requests
    assert (body["stream"], body["model"], headers["authorization"]) == (True, "scripted", "Bearer between-us")
    [worker] = lookups.live_workers()
    assert (worker.engine, worker.gpus, worker.max_concurrency) == ("vllm", 2, 32)
    assert worker.figures == {"running": 3, "cache_usage": 0.5}


@pytest.mark.parametrize(
    ("path", "response", "cause"),
    [
        ("/v1/models", {"text": '{"data": [{"id": "other\\u0000"}]}'}, "lists other"),
        ("/v1/models", {"text": '{"data": 7}'}, "lists nothing"),
        ("/v1/models", {"text": "[" * 100_000}, "lists nothing"),
        ("/v1/models", {"text": '{"data": [{"id": "scripted", "drafter": 7}]}'}, "malformed"),
        ("/v1/models", {"text": '{"data": [{"id": "scripted", "default_parameters": {"x": 1}}]}'}, "no default"),
        ("/v1/models", {"status": 401}, "DRAFTLINE_WORKER_API_KEY"),
        ("/v1/completions", {"status": 307, "headers": {"location": "/v1/chat/completions"}}, "redirect"),
        ("/v1/completions", {"status": 500, "text": json.dumps({"error": {"message": "CUDA " * 999}})}, "500. CUDA"),
        ("/v1/completions", {"text": 'data: {"error": {"message": "Out of memory"}}\n\n'}, "Out of memory"),
        ("/v1/completions", {"body": b"data: \xff\n\n"}, "not a stream"),
        ("/v1/completions", {"body": b"data: {\xff}\n\n"}, "cannot be read"),
        ("/v1/completions", {"text": 'data: {"choices": [{"text": "a"}]}\n\ndata: [DONE]\n\n'}, "finish reason"),
        ("/v1/completions", {"text": '{"choices": [{"text": "a", "finish_reason": "stop"}]}'}, "not a stream"),
        ("/v1/completions", {"text": 'data: {"choices": [{"finish_reason": "stop"}]}\n\n'}, "generated nothing"),
        ("/v1/completions", {"body": b"x" * (probe.MAX_ANSWER_BYTES + 1)}, "more than 4 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_worker_that_fails_its_test_is_told_why_and_may_pass_later(joiner, engine, path, response, cause):
    engine.instead[path] = response
    standing = joiner.serve()
    assert standing["state"] == "loading" and cause in standing["problem"]
    assert Worker.objects.get().problem == standing["problem"]
    assert Pool.objects.get().served_model == "" and "/v1/chat/completions" not in engine.paths
    engine.instead.clear()
    standing = joiner.beat().json()["data"]
    assert (standing["state"], standing["problem"]) == ("ready", "")


def test_a_worker_that_hangs_or_cannot_be_reached_fails_its_test(joiner, engine, monkeypatch):
    monkeypatch.setattr(smoke_test, "COMPLETION_SECONDS", 0.1)
    engine.script.pause_after = 0
    assert "did not finish" in joiner.serve()["problem"]
    engine.close()
    assert "Cannot connect" in joiner.beat().json()["data"]["problem"]


def test_a_pool_learns_from_its_only_worker_but_keeps_what_staff_set(client, db, engine):
    entry = {"id": "scripted", "drafter": "from-models", "thinking_switch": None}
    engine.instead["/v1/models"] = {"text": json.dumps({"data": [entry]})}
    traits = {"quantization": "fp8", "default_parameters": {"top_k": 20}, "reasoning_efforts": ["low", "high"]}
    first = Joiner(client, engine.url, traits=traits)
    first.serve()
    learnt = {"served_model": "scripted", "drafter": "from-models", "thinking_switch": "", **traits}
    assert Pool.objects.values(*learnt).get() == learnt
    pools.change(Pool.objects.get(), None, default_parameters={"top_k": 5})
    first.beat("left")
    second = Joiner(client, engine.url, traits={"quantization": "nvfp4"})
    second.join(max_concurrency=4, gpus=1)
    second.beat()
    learnt |= {"quantization": "nvfp4", "default_parameters": {"top_k": 5}, "reasoning_efforts": []}
    assert Pool.objects.values(*learnt).get() == learnt
    assert Pool.objects.values_list("worker_concurrency", "gpus_per_worker").get() == (4, 1)


def test_a_new_served_model_drops_only_the_traits_that_were_learnt(client, db, engine):
    Joiner(client, engine.url, traits={"drafter": "small", "quantization": "int4"}).serve()
    staffs = {"quantization": "fp8", "default_parameters": {"temperature": 0.6}, "reasoning_efforts": ["low"]}
    pools.change(Pool.objects.get(), None, **staffs)
    pools.change(Pool.objects.get(), None, served_model="large")
    assert Pool.objects.values("drafter", *staffs).get() == {"drafter": "", **staffs}


def test_a_pool_whose_model_staff_named_still_learns_its_traits(client, db, engine):
    Pool.objects.create(name="main", served_model="scripted")
    Joiner(client, engine.url, traits={"drafter": "small"}).serve()
    assert Pool.objects.get().drafter == "small"


def test_another_model_is_refused_even_if_it_joined_before_the_pool_had_one(joiner):
    joiner.join()
    Pool.objects.update(served_model="large")
    assert "serves large, but this worker serves scripted" in joiner.beat().json()["data"]["problem"]
    assert refusal(joiner.join()) == (409, "wrong_model")
    assert not lookups.live_workers()


def test_each_route_takes_only_its_own_kind_of_bearer(joiner):
    joiner.serve()
    for bearer in ("", "wrong", "é" * 40, joiner.secret):
        assert refusal(joiner.post("join", bearer, {})) == (401, "invalid_join_token")
    for bearer in ("", joiner.token):
        assert refusal(joiner.post("heartbeat", bearer, {})) == (401, "unknown_worker")


def test_rotating_the_token_refuses_the_old_one_and_drops_no_worker(joiner, staff):
    joiner.serve()
    pool = Pool.objects.get()
    token = join_tokens.rotate(pool, staff.user)
    assert join_tokens.rotate(pool, staff.user, token + "\n") == token
    assert AuditEvent.objects.filter(action="pool.token_rotated", actor=staff.user.email).count() == 1
    assert token not in str([*AuditEvent.objects.values(), *Pool.objects.values()])
    assert refusal(joiner.join()) == (401, "invalid_join_token")
    assert joiner.beat().json()["data"]["state"] == "ready"
    for bad, cause in (("", "32"), ("short", "32"), ("a b" * 20, "no spaces"), (token, "its own")):
        with pytest.raises(DraftlineError, match=cause):
            join_tokens.rotate(pools.named("other"), None, bad)


@pytest.mark.parametrize(
    "changes",
    [
        *({"url": url} for url in ("", "host:1", "ftp://h", "http://a b", "http://u@h", "http://h:99999", 7)),
        *({"url": url} for url in ("http://[", "http://h\0", "http://" + "h" * 200)),
        *({"secret": "short"}, {"engine": "\0"}, {"max_concurrency": 2**40}, {"gpus": -1}, {"serves": None}),
        *({"serves": {"model": model}} for model in ("", "a\0", "\ud800", "m" * 201)),
        {"serves": {"model": "m", "traits": {"default_parameters": {"temperature": 9}}}},
        {"serves": {"model": "m", "traits": {"quantization": "q" * 51}}},
        {"serves": {"model": "m", "traits": {"supported_parameters": [[]]}}},
    ],
    ids=lambda changes: ascii(changes)[:60],
)
def test_a_malformed_application_is_refused_with_its_field(joiner, changes):
    response = joiner.join(**changes)
    assert response.status_code == 400 and response.json()["error"]["param"]
    assert not Worker.objects.exists()


def test_a_malformed_heartbeat_is_refused_and_changes_nothing(joiner):
    joiner.join()
    before = Worker.objects.values().get()
    for figures in ([], {"running": -1}, {"cache_usage": 2}, {"tokens_per_second": float("nan")}, {"waiting": 10**30}):
        assert joiner.beat(figures=figures).status_code == 400
    assert joiner.beat("ready").status_code == 400
    for body in (b"", b"[]", b"\xff", b"{" * 9999):
        assert joiner.post("heartbeat", joiner.secret, body).status_code == 400
    assert Worker.objects.values().get() == before


def test_joining_twice_is_harmless_but_one_secret_is_one_worker(joiner, engine):
    joiner.serve()
    assert joiner.join(url=f" {engine.url}/v1/").json()["data"]["state"] == "ready"
    assert refusal(joiner.join(url=f"{engine.url}/other")) == (409, "conflict")


@pytest.mark.parametrize("pool", ["main", "other"])
def test_an_address_is_taken_over_only_once_its_holder_is_silent(joiner, client, engine, pool):
    joiner.serve()
    controls.drain(Worker.objects.get(), None)
    newcomer = Joiner(client, engine.url, pool)
    refused = newcomer.join()
    assert refusal(refused) == (409, "address_taken")
    fall_silent(seconds=int(refused.headers["retry-after"]))
    standing = newcomer.join().json()["data"]
    assert (standing["pool"], standing["state"], standing["enabled"]) == (pool, "loading", pool != "main")
    assert refusal(joiner.beat()) == (401, "unknown_worker")


@pytest.mark.parametrize("pool", ["main", "other"])
def test_a_worker_added_by_address_is_never_displaced_or_forgotten(joiner, engine, pool):
    added = adding.register(engine.url, pool, None)
    fall_silent(days=1)
    refused = joiner.join()
    assert refusal(refused) == (409, "address_taken") and "retry-after" not in refused.headers
    joining.forget_silent()
    assert Worker.objects.get() == added


def test_a_joined_worker_is_forgotten_after_ten_silent_minutes(joiner):
    joiner.serve()
    for minutes, left in ((9, 1), (11, 0)):
        fall_silent(minutes=minutes)
        joining.forget_silent()
        assert Worker.objects.count() == left


def test_a_drained_worker_stays_drained(joiner):
    joiner.join()
    Worker.objects.update(enabled=False)
    assert [joiner.beat().json()["data"]["enabled"] for _ in range(2)] == [False, False]
    assert not lookups.live_workers()


@pytest.mark.parametrize(("end", "expected"), [("crash", (False, 8)), ("stop", (True, 8)), ("removal", (True, 32))])
def test_staffs_drain_lasts_until_a_clean_stop_and_their_limit_until_removal(joiner, client, engine, end, expected):
    joiner.serve()
    controls.set_concurrency(worker := Worker.objects.get(), None, max_concurrency=8)
    controls.drain(worker, None)
    if end == "crash":
        fall_silent(seconds=30)
    elif end == "stop":
        joiner.beat("left")
    else:
        controls.remove(worker, None)
    Joiner(client, engine.url).serve()
    assert Worker.objects.values_list("enabled", "max_concurrency").get() == expected


def test_a_leaving_worker_hears_what_gateways_still_carry_and_never_comes_back(joiner, engine):
    joiner.serve()
    load.report("gateway", {}, {engine.url: 2}, [])
    assert joiner.beat("leaving").json()["data"]["running"] == 2
    assert [joiner.beat(late).json()["data"]["state"] for late in ("loading", "serving")] == ["leaving"] * 2
    assert joiner.beat("left").status_code == 200
    assert not Worker.objects.exists()


def publish(context_length):
    offers.offer_model("big", "main", None, input_price_nanos=1, output_price_nanos=1, context_length=context_length)


def test_a_pool_that_learnt_the_wrong_model_is_put_right_by_the_command_in_its_refusal(client, db, engine):
    wrong = Joiner(client, engine.url, traits={"drafter": "small", "default_parameters": {"top_k": 20}})
    wrong.serve()
    with closing(MeteredWorker()) as other:
        other.instead["/v1/models"] = {"text": '{"data": [{"id": "large"}]}'}
        right = Joiner(client, other.url, model="large", traits={"drafter": "big", "quantization": "int4"})
        assert right.join().json()["error"]["message"].endswith("set-pool main --served-model large")
        pools.change(Pool.objects.get(), None, served_model="large", quantization="fp8")
        assert not lookups.live_workers()
        assert "serves large" in wrong.beat().json()["data"]["problem"]
        assert right.serve()["state"] == "ready"
    assert Pool.objects.values_list("drafter", "quantization", "default_parameters").get() == ("big", "fp8", {})


def test_a_worker_with_other_weights_than_its_pool_publishes_fails_its_test(joiner, engine):
    pools.change(Pool.objects.get(), None, quantization="bfloat16")
    engine.instead["/v1/models"] = {"text": '{"data": [{"id": "scripted", "quantization": "int8"}]}'}
    standing = joiner.serve()
    assert standing["state"] == "loading" and "weights are int8" in standing["problem"]


def test_a_short_context_is_refused_on_joining_or_else_at_the_test(joiner, engine):
    publish(131_073)
    assert refusal(joiner.join(serves={"model": "scripted", "context_length": 131_072})) == (409, "short_context")
    standing = joiner.serve()
    assert standing["state"] == "loading" and "--context-length 131072" in standing["problem"]
    publish(131_072)
    assert joiner.beat().json()["data"]["state"] == "ready"


def test_a_context_that_is_raised_later_is_a_problem_but_empties_no_pool(client, db, engine):
    joiner = Joiner(client, engine.url, context_length=131_072)
    joiner.serve()
    for length, has_problem in ((262_144, True), (8192, False)):
        publish(length)
        joiner.beat()
        assert bool(lookups.live_workers().get().problem) == has_problem


@pytest.mark.parametrize(
    ("site", "address"),
    [
        ("https://llm.example.com", "http://PRIVATE_ADDRESS:8000"),
        ("http://127.0.0.1:8080", "http://PRIVATE_ADDRESS:8080"),
        ("http://gateway:8000", "http://gateway:8000"),
    ],
)
def test_the_join_command_names_an_address_that_takes_workers(site, address):
    assert join_tokens.join_command(site, "token").endswith(f"--host 0.0.0.0 --join {address}")
