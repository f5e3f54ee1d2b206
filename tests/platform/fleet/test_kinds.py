"""Pools and models that embed, rerank or see: which workers they take, and what may not be mixed."""

import asyncio
import base64
from contextlib import ExitStack, closing
from datetime import timedelta

import pytest
from aiohttp import web
from django.utils import timezone

from draftline.catalogue import aliases, offers, price_changes
from draftline.catalogue.models import Model
from draftline.core.errors import DraftlineError
from draftline.fleet import lookups
from draftline.fleet.drafters import versions
from draftline.fleet.models import Pool, Worker
from draftline.fleet.pools import pools, worker_keys
from draftline.fleet.workers import adding, health_probes
from draftline.ops.doctor import pools as doctor
from draftline.ops.pool_check import runs
from draftline.tuning import jobs
from tests.support.joiner import Joiner
from tests.support.metered_worker import MeteredWorker

pytestmark = pytest.mark.django_db

# What each server answers. Neither names its kind.
ROUTES = {
    ("vllm", "embedding"): {"embeddings", "rerank"},
    ("vllm", "rerank"): {"rerank"},
    ("llama.cpp", "embedding"): {"embeddings"},
    ("llama.cpp", "rerank"): {"embeddings", "rerank"},
}


class Server(MeteredWorker):
    """vLLM or llama.cpp with a model of any kind."""

    def __init__(self, kind, engine="vllm", dimensions=8, sees=False, **entry):
        self.kind, self.engine, self.dimensions, self.sees, self.entry = kind, engine, dimensions, sees, entry
        self.key, self.cache, self.refusal = None, None, "the current context does not logits computation. skipping"
        super().__init__(is_llama_cpp=engine == "llama.cpp")

    async def _models(self, request):
        return web.json_response({"data": [{"id": "scripted", "owned_by": self.engine, **self.entry}]})

    async def _complete(self, request):
        route = request.path.removeprefix("/v1/")
        if self.key and request.headers.get("authorization") != f"Bearer {self.key}":
            raise web.HTTPUnauthorized
        if route == "/props":
            return web.json_response({"total_slots": 1})
        if self.kind == "generation" and "completions" in route:
            if "image_url" in await request.text() and not self.sees:
                raise web.HTTPBadRequest
            return await super()._complete(request)
        if route not in ROUTES.get((self.engine, self.kind), ()):
            status = 404 if self.engine == "vllm" else 500 if "completions" in route else 501
            return web.json_response({"error": {"message": self.refusal}}, status=status)
        body = await request.json()
        if self.cache is not None and str(body.get("input")) not in self.cache:
            self.cache.add(str(body.get("input")))
            await asyncio.sleep(0.06)
        vector = base64.b64encode(bytes(4 * self.dimensions)).decode()
        found = {"data": [{"index": 0, "embedding": vector}], "results": [{"index": 0, "relevance_score": 0.5}]}
        return web.json_response({**found, "usage": {"prompt_tokens": 3}})


@pytest.fixture
def server():
    with ExitStack() as stack:
        yield lambda *kind, **traits: stack.enter_context(closing(Server(*kind, **traits)))


def add(server):
    return adding.add_worker(server.url, "main", None)[0]


def offer(name, kind, **terms):
    pools.set_up(name, None, kind=kind)
    terms = {"output_price_nanos": 5} | terms if kind == "generation" else terms
    return offers.offer_model(name, name, None, input_price_nanos=1, context_length=100, **terms)[0]


@pytest.mark.parametrize(("engine", "kind"), ROUTES)
@pytest.mark.parametrize("is_told", [True, False])
def test_a_server_that_names_no_kind_is_recognised_and_stays_in_service(server, engine, kind, is_told):
    if is_told:
        pools.add("main", None, kind=kind)
    assert add(server(kind, engine)).state == "ready"
    health_probes.probe_workers()
    [worker] = lookups.live_workers()
    assert (worker.problem, worker.leaks_prompts) == ("", False)
    assert (worker.pool.kind, worker.pool.dimensions) == (kind, 8 if kind == "embedding" else 0)
    assert doctor.serves(worker.pool) == "Workers that answer: 1."


@pytest.mark.parametrize(
    ("pool_kind", "engine", "kind"),
    [
        ("generation", "vllm", "embedding"),
        ("generation", "llama.cpp", "rerank"),
        ("rerank", "vllm", "embedding"),
        ("embedding", "llama.cpp", "rerank"),
        ("embedding", "vllm", "generation"),
    ],
)
def test_a_server_of_another_kind_is_refused_with_the_cause(server, pool_kind, engine, kind):
    offer("main", pool_kind)
    with pytest.raises(DraftlineError, match=f"is of the kind {pool_kind}, but .* is of the kind {kind}"):
        add(server(kind, engine))
    assert not Worker.objects.exists() and Pool.objects.get().kind == pool_kind


def test_a_vector_of_another_length_is_refused_even_from_the_only_worker(server):
    add(first := server("embedding"))
    with pytest.raises(DraftlineError, match="vectors of 8 numbers, but this worker's have 4"):
        add(server("embedding", dimensions=4))
    first.dimensions = 4
    for _ in range(2):
        health_probes.probe_workers()
        assert not lookups.live_workers() and "have 4" in Worker.objects.get().problem
    pools.change(Pool.objects.get(), None, dimensions=4)
    health_probes.probe_workers()
    assert lookups.live_workers()


def test_an_embedder_that_answers_a_repeat_sooner_under_another_salt_is_refused(server):
    pools.add("main", None, kind="embedding")
    leaky = server("embedding")
    leaky.cache = set()
    with pytest.raises(DraftlineError, match="ignores cache_salt"):
        add(leaky)


def test_an_embedder_takes_its_pools_new_key(server):
    add(embedder := server("embedding"))
    embedder.key = worker_keys.generate(Pool.objects.get(), None)
    health_probes.probe_workers()
    [worker] = lookups.live_workers()
    assert not worker.is_on_former_key


@pytest.mark.parametrize("kind", ["embedding", "rerank"])
@pytest.mark.parametrize("is_named", [True, False])
def test_a_worker_joins_with_a_call_of_its_own_kind(client, server, kind, is_named):
    traits = {"kind": kind} if is_named else {}
    engine = server(kind)
    assert Joiner(client, engine.url, traits=traits).serve()["state"] == "ready"
    assert Pool.objects.get().kind == kind


@pytest.mark.parametrize(
    ("pool", "traits", "cause"),
    [
        ({"kind": "rerank"}, {"kind": "embedding"}, "is of the kind rerank"),
        ({"kind": "embedding", "dimensions": 8}, {"kind": "embedding", "dimensions": 4}, "vectors of 8 numbers"),
    ],
)
def test_a_worker_that_states_the_wrong_traits_is_refused_before_it_loads(client, pool, traits, cause):
    pools.add("main", None, **pool)
    refusal = Joiner(client, "http://127.0.0.1:1", traits=traits).join()
    assert refusal.status_code == 409 and cause in refusal.json()["error"]["message"]


@pytest.mark.parametrize(
    ("traits", "cause"),
    [({"image_tokens": 0}, "cannot see"), ({"image_tokens": 101}, "holds 100 tokens")],
)
def test_a_pool_that_is_set_to_see_takes_only_workers_that_see_within_its_hold(client, server, traits, cause):
    pools.add("main", None, image_tokens=100)
    assert Joiner(client, server("generation").url, traits={"image_tokens": 100}).serve()["state"] == "ready"
    standing = Joiner(client, server("generation").url, traits=traits).serve()
    assert standing["state"] == "loading" and cause in standing["problem"]


@pytest.mark.parametrize("traits", [{}, {"image_tokens": 0}])
def test_a_pool_that_only_learnt_to_see_stops_rather_than_refuse_a_worker(client, server, traits):
    Joiner(client, server("generation").url, traits={"image_tokens": 100}).serve()
    assert Pool.objects.get().image_tokens == 100
    assert Joiner(client, server("generation").url, traits=traits).serve()["state"] == "ready"
    assert Pool.objects.get().image_tokens is None


def test_a_pool_that_staff_want_blind_stays_so(client, server):
    pools.add("main", None, image_tokens=0)
    assert Joiner(client, server("generation").url, traits={"image_tokens": 100}).serve()["state"] == "ready"
    assert Pool.objects.get().image_tokens == 0


def test_a_server_whose_completions_are_failing_is_not_taken_for_an_embedder(server):
    failing = server("embedding", "llama.cpp")
    failing.refusal = "out of memory"
    assert add(failing).state == "loading"
    failing.refusal = "the current context does not logits computation. skipping"
    for _ in range(2):  # nor does a probe ever change a pool's kind
        health_probes.probe_workers()
    assert Pool.objects.get().kind == "generation"


def test_a_server_that_does_not_say_whether_it_sees_is_shown_an_image(server):
    pools.add("main", None, image_tokens=100)
    with pytest.raises(DraftlineError, match="cannot see"):
        add(server("generation"))
    assert add(server("generation", sees=True)).state == "ready"


def test_a_model_keeps_one_kind_and_one_length_of_vector():
    chat, vectors = offer("chat", "generation"), offer("vectors", "embedding")
    pools.change(Pool.objects.get(name="vectors"), None, dimensions=8)
    short, other = pools.add("short", None, kind="embedding", dimensions=4), pools.add("other", None, kind="embedding")
    offers.offer_model("vectors", "other", None)
    aliases.point("latest", "chat", None)
    aliases.point("search", "vectors", None)
    for cause, mistake in [
        ("of one kind", lambda: offers.offer_model("chat", "vectors", None)),
        ("of one kind", lambda: offers.save_model(chat, None, pools=[short])),
        ("of one kind", lambda: pools.change(other, None, kind="rerank")),
        ("of one length", lambda: offers.offer_model("vectors", "short", None)),
        ("of one length", lambda: pools.change(other, None, dimensions=4)),
        ("has an output price", lambda: pools.change(chat.pools.get(), None, kind="embedding")),
        ("can be twins", lambda: pools.change(chat.pools.get(), None, twin=short)),
        ("same kind", lambda: offers.save_model(chat, None, successor=vectors)),
        ("same kind", lambda: aliases.point("latest", "vectors", None)),
        ("same kind", lambda: aliases.point("latest", "search", None)),
        ("takes images", lambda: pools.change(short, None, image_tokens=5)),
    ]:
        with pytest.raises(DraftlineError, match=cause):
            mistake()


def test_a_pool_keeps_its_kind_while_workers_serve_or_its_output_would_be_free(server):
    add(server("embedding"))
    with pytest.raises(DraftlineError, match="Remove them first"):
        pools.change(Pool.objects.get(), None, kind="rerank")
    with pytest.raises(DraftlineError, match="has no output price"):
        pools.change(offer("scores", "rerank").pools.get(), None, kind="generation")


def test_only_a_model_that_generates_has_an_output_price():
    model, tomorrow = offer("vectors", "embedding"), timezone.now() + timedelta(days=1)
    assert model.output_price_nanos == 0
    with pytest.raises(DraftlineError, match="must be 0"):
        offers.save_model(model, None, output_price_nanos=1)
    with pytest.raises(DraftlineError, match="must be 0"):
        price_changes.schedule(model, None, starts_at=tomorrow, output_price_nanos=1)
    terms = {"name": "chat", "input_price_nanos": 1, "context_length": 100, "pools": [pools.named("chat")]}
    with pytest.raises(DraftlineError, match="needs an output price"):
        offers.save_model(Model(), None, **terms)


@pytest.mark.parametrize(
    "action",
    [
        lambda pool: runs.create(pool, None, {}),
        lambda pool: jobs.start(pool, None),
        lambda pool: versions.add_from_hub(pool, "some/drafter", None),
    ],
    ids=["pool check", "tuning", "drafter"],
)
def test_what_needs_generated_text_refuses_another_kind_of_pool(action):
    with pytest.raises(DraftlineError, match="is for pools that generate text"):
        action(pools.add("main", None, kind="rerank"))
