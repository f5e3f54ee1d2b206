"""What a model promises follows what its workers do, whatever staff typed."""

from contextlib import ExitStack, closing

import pytest

from draftline.catalogue import embedded
from draftline.core.errors import DraftlineError
from draftline.fleet import lookups
from draftline.fleet.models import Pool, Worker
from draftline.fleet.workers import adding, health_probes
from draftline.usage.models import Receipt
from tests.support.admin_commands import admin
from tests.support.calls import answer
from tests.support.guarded_worker import CachingWorker, GuardedWorker, LlamaCpp
from tests.support.joiner import Joiner

OFF = {"speculation": {"mode": "off"}}
DRAFTING = {"text": "vllm:num_requests_running 0\nvllm:spec_decode_num_drafts_total 0\n"}
NEAR_TIE = "reproducible_up_to_near_tie"


@pytest.fixture
def started(worker, monkeypatch):
    """The pool `main` serves `tiny`, and has no worker yet."""
    monkeypatch.setattr("draftline.gateway.lookups.FRESH_SECONDS", 0)
    worker.row.delete()
    with ExitStack() as stack:
        yield lambda server: stack.enter_context(closing(server))


def stock_vllm(*, drafts):
    server = GuardedWorker(speculates=drafts)
    if drafts:
        server.instead["/metrics"] = DRAFTING
    return server


def with_plugin(*names, drafter=None):
    server = GuardedWorker(speculates=bool(drafter))
    server.describe(drafter=drafter, supported_parameters=["seed", "max_tokens", *names])
    return server


def silent_about_it():
    server = GuardedWorker()
    server.instead["/metrics"] = {"status": 404}
    return server


def add(server, pool="main"):
    return adding.add_worker(server.url, pool, None)[0]


def listed(api):
    return api.get("/v1/models")[0]


@pytest.mark.parametrize(
    ("make", "drafter"),
    [
        (lambda: stock_vllm(drafts=True), "unnamed"),
        (lambda: LlamaCpp(speculative=True), "unnamed"),
        (lambda: with_plugin(drafter="dflash2"), "dflash2"),
        (silent_about_it, None),
    ],
    ids=["vLLM", "llama.cpp", "the plug-in", "no sign"],
)
def test_a_worker_that_may_draft_is_never_asked_for_no_drafts(api, started, make, drafter):
    add(server := started(make()))
    admin("set-pool", "main", "--drafter=", "--parameters", f"max_tokens,speculation,reproducible,{NEAR_TIE}")
    server.requests.clear()
    assert answer(api.chat(**OFF)).error["param"] == "speculation.mode" and not server.requests
    model = listed(api)
    assert (model["drafter"], model["reproducible"], model["same_text"]) == (drafter, False, None)
    assert "speculation" not in model["supported_parameters"] and api.chat().status_code == 200


@pytest.mark.parametrize("make", [lambda: stock_vllm(drafts=False), LlamaCpp], ids=["vLLM", "llama.cpp"])
def test_a_worker_that_does_not_draft_takes_it_whatever_drafter_was_typed(api, started, make):
    add(started(make()))
    admin("set-pool", "main", "--drafter", "imagined")
    assert api.chat(**OFF).status_code == 200 and listed(api)["drafter"] is None


def test_a_twin_that_begins_to_draft_is_caught_in_its_answer_and_then_by_a_probe(api, started):
    add(started(stock_vllm(drafts=True)))
    add(twin := started(stock_vllm(drafts=False)), "plain")
    admin("set-pool", "main", "--twin", "plain")
    assert api.chat(**OFF).status_code == 200 and "speculation" in listed(api)["supported_parameters"]
    twin.script.speculates, twin.instead["/metrics"] = True, DRAFTING
    assert answer(api.chat(**OFF)).error["param"] == "speculation.mode"
    assert Receipt.objects.exclude(outcome="completed").get().cost_nanos == 0
    health_probes.probe_workers()
    twin.requests.clear()
    assert answer(api.chat(**OFF)).error["param"] == "speculation.mode" and not twin.requests
    assert "speculation" not in listed(api)["supported_parameters"]


@pytest.mark.parametrize(
    ("own", "twins", "same_text"),
    [
        ("reproducible", None, "exact"),
        (NEAR_TIE, None, "up_to_near_tie"),
        (NEAR_TIE, NEAR_TIE, "up_to_near_tie"),
        ("reproducible", "reproducible", "up_to_near_tie"),
        (NEAR_TIE, "stop", None),
    ],
)
def test_the_same_text_is_promised_as_far_as_a_pool_and_its_twin_both_keep_it(api, started, own, twins, same_text):
    add(started(with_plugin(own, drafter="dflash2")))
    if twins:
        add(started(with_plugin(twins)), "plain")
        admin("set-pool", "main", "--twin", "plain")
    model = listed(api)
    assert (model["same_text"], model["reproducible"]) == (same_text, same_text == "exact")
    assert NEAR_TIE not in model["supported_parameters"]


def test_a_prediction_reaches_only_the_workers_that_list_it_unless_staff_take_it_away(api, started):
    def sent_to(server):
        server.requests.clear()
        Worker.objects.update(enabled=False)
        Worker.objects.filter(url=server.url).update(enabled=True)
        assert api.chat(prediction={"type": "content", "content": "Hello"}).status_code == 200
        return "prediction" in server.requests[-1][1]

    add(older := started(with_plugin("speculation")))  # from which the pool learns its parameters
    add(newer := started(with_plugin("speculation", "prediction")))
    add(stock := started(stock_vllm(drafts=False)))
    assert "prediction" not in listed(api)["supported_parameters"]
    assert [sent_to(each) for each in (newer, older, stock)] == [True, False, False]
    Worker.objects.exclude(url=newer.url).delete()
    assert sent_to(newer) and "prediction" in listed(api)["supported_parameters"]
    admin("set-pool", "main", "--parameters", "max_tokens")
    assert not sent_to(newer) and "prediction" not in listed(api)["supported_parameters"]


def test_one_joined_worker_without_the_plugin_ends_its_pools_promises(api, client, started):
    Joiner(client, started(with_plugin(NEAR_TIE, "speculation")).url).serve()
    assert listed(api)["same_text"] and api.chat(**OFF).status_code == 200
    other = Joiner(client, started(stock_vllm(drafts=True)).url, traits={"drafter": "dflash2"})
    other.serve()
    assert listed(api)["same_text"] is None and api.chat(**OFF).status_code == 400
    Worker.objects.filter(url=other.url).update(honours=None, drafts=None)  # as the last release left it
    other.beat()
    assert listed(api)["same_text"] is None


def test_ups_pool_forgets_its_former_worker(db):
    def register(**entry):
        embedded.register("http://127.0.0.1:9", "m", {"id": "m", "max_model_len": 64, **entry}, 1, is_supervised=True)
        return Pool.objects.values_list("drafter", "supported_parameters", "quantization").get()

    register(drafter="small", supported_parameters=["speculation", "reproducible"], quantization="int8")
    assert register(drafter="big", supported_parameters=[NEAR_TIE]) == ("big", [NEAR_TIE], "")
    assert register() == ("", [], "")


@pytest.mark.parametrize(
    "make",
    [
        lambda: CachingWorker(honours_salt=False),
        lambda: CachingWorker(honours_salt=False, least_words=1024),
        lambda: CachingWorker(honours_salt=False, reports=False, reading_seconds=0.1),
        lambda: LlamaCpp(cache_ram=True),
    ],
    ids=["by its count", "only long prompts", "by its timing", "llama.cpp's host memory"],
)
def test_a_server_that_leaks_prompts_serves_only_a_pool_that_may_share_them(started, owner, make):
    server = started(make())
    with pytest.raises(DraftlineError, match="detect each other's prompts"):
        add(server)
    admin("set-pool", "main", "--dedicate-to", owner.organisation.slug)
    add(server)
    assert lookups.live_workers()
    admin("set-pool", "main", "--shared")
    assert not lookups.live_workers()
    health_probes.probe_workers()
    assert "--cache-ram 0" in Worker.objects.get(state="loading").problem
    admin("set-pool", "main", "--share-cache")
    health_probes.probe_workers()
    assert lookups.live_workers()


def test_a_server_is_tested_again_once_it_has_been_away(started):
    add(server := started(CachingWorker(honours_salt=True)))
    for honours_salt in (False, True):
        server.instead["/health"], server.honours_salt = {"status": 503}, honours_salt
        health_probes.probe_workers()
        server.instead.clear()
        health_probes.probe_workers()
        assert bool(lookups.live_workers()) == honours_salt
    server.paths.clear()
    health_probes.probe_workers()
    assert "/v1/chat/completions" not in server.paths


@pytest.mark.parametrize("honours_salt", [True, False])
def test_a_server_that_was_down_and_lists_no_models_gets_no_traffic_before_its_test(started, honours_salt):
    server = started(CachingWorker(honours_salt=honours_salt))
    server.instead["/v1/models"] = {"status": 503}
    add(server)
    assert not lookups.live_workers()
    server.instead["/v1/models"] = server.instead["/health"] = {"status": 404}
    health_probes.probe_workers()
    assert bool(lookups.live_workers()) == honours_salt


def test_a_leak_is_found_behind_a_load_balancer(started):
    class TwoMachines(CachingWorker):
        async def _complete(self, request):
            self._cache, self.other = self.other, self._cache
            return await super()._complete(request)

    (server := started(TwoMachines(honours_salt=False))).other = set()
    with pytest.raises(DraftlineError, match="share-cache"):
        add(server)


@pytest.mark.parametrize(("share_cache", "state"), [(False, "loading"), (True, "ready")])
def test_a_slow_server_is_held_only_by_a_shared_pool_and_not_tested_in_every_round(
    started, monkeypatch, share_cache, state
):
    monkeypatch.setattr("draftline.fleet.workers.cache_test.SECONDS", 0.3)
    Pool.objects.update(share_cache=share_cache)
    add(server := started(CachingWorker(honours_salt=True, reading_seconds=0.2)))
    health_probes.probe_workers()
    asked = server.paths.count("/v1/chat/completions")
    health_probes.probe_workers()
    assert (Worker.objects.get(url=server.url).state, server.paths.count("/v1/chat/completions")) == (state, asked)


def test_an_endpoint_that_forbids_its_health_route_serves(started):
    (server := started(CachingWorker(honours_salt=True))).instead["/health"] = {"status": 403}
    add(server)
    health_probes.probe_workers()
    assert Worker.objects.filter(url=server.url, state="ready", problem="").exists()


@pytest.mark.parametrize(("other", "same_text"), [("vllm", "up_to_near_tie"), ("draftline", None)])
def test_two_engines_draw_in_two_ways_however_they_were_added(api, started, other, same_text):
    for owner in ("vllm", other):
        (server := started(GuardedWorker())).describe(supported_parameters=[NEAR_TIE], drafter="d", owned_by=owner)
        add(server)
    assert listed(api)["same_text"] == same_text


def test_up_does_not_front_a_server_that_leaks_prompts(started):
    with pytest.raises(DraftlineError, match="add-pool local-m --dedicate-to"):
        embedded.register(started(LlamaCpp(cache_ram=True)).url, "m", {"id": "scripted", "max_model_len": 64}, 0)
    assert not Worker.objects.exists()


def test_llama_cpp_reuses_prompts_only_for_a_dedicated_pool(api, owner, started):
    add(server := started(LlamaCpp()))
    api.chat()
    admin("set-pool", "main", "--dedicate-to", owner.organisation.slug)
    api.chat()  # its slots still hold others' prompts
    health_probes.probe_workers()
    api.chat()
    assert [body.get("cache_prompt") for _, body in server.requests] == [False, False, None]


def test_up_in_front_of_a_vllm_that_drafts_refuses_a_request_for_no_drafts(api, started, settings):
    server = started(stock_vllm(drafts=True))
    settings.EMBEDDED_WORKER_URLS = [server.url]
    embedded.register(server.url, "fronted", {"id": "scripted", "max_model_len": 8192}, 0)
    server.requests.clear()
    error = answer(api.chat(model="fronted", **OFF)).error
    assert (error["param"], server.requests) == ("speculation.mode", [])
