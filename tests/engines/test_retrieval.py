"""Real servers that embed and rerank, behind the gateway, against sentence-transformers."""

from contextlib import ExitStack
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pytest
import requests

from tests.engines.servers import LLAMA_CPP, TOOLS, VLLM, VLLM_PROGRAM, started
from tests.engines.shop import INPUT_PRICE
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.process, pytest.mark.timeout(900)]

EMBEDDER, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
CONTEXTS = {"embedding": 256, "rerank": 512}
QUERY = "How many people live in Berlin?"
TEXTS = [
    "Berlin is known for its museums.",
    "Berlin has a population of 3.5 million registered inhabitants.",
    "def add(a, b): return a + b",
    "New York City has about eight million people, and a naïve café.",
]


def joined(fleet, stack):
    """`draftline worker` with the small presets. Only the reranker's pool is told its kind."""
    fleet.admin("add-pool", "preset-rerank", "--kind", "rerank")
    presets = {"embedding": "all-minilm-l6-v2", "rerank": "ms-marco-minilm-l6-v2"}
    workers = [stack.enter_context(fleet.worker(f"preset-{kind}", preset=name)) for kind, name in presets.items()]
    for worker in workers:
        worker.wait()


def plain_vllm(kind):
    model = EMBEDDER if kind == "embedding" else RERANKER
    options = ("--runner", "pooling", "--enforce-eager", "--dtype", "float32", "--gpu-memory-utilization", 0.1)
    return replace(VLLM, command=[VLLM_PROGRAM, "serve", model, *options])


def llama_cpp(kind):
    name, switch = ("all-minilm", "--embeddings") if kind == "embedding" else ("ms-marco-minilm", "--reranking")
    options = ("--model", TOOLS / f"{name}.gguf", "--alias", name, switch, "--threads", 1, "--offline", "--no-ui")
    return replace(LLAMA_CPP, command=[LLAMA_CPP.command[0], *options])


@pytest.fixture(scope="module", params=["preset", "vllm", "llama.cpp"])
def source(request, fleet):
    """The models `SOURCE-embedding` and `SOURCE-rerank` are on offer. No server that is added is told its kind."""
    source = request.param
    with ExitStack() as stack:
        if source == "preset":
            joined(fleet, stack)
        for kind, context in CONTEXTS.items():
            name = f"{source}-{kind}"
            if source != "preset":
                engine = (plain_vllm if source == "vllm" else llama_cpp)(kind)
                server = stack.enter_context(started(engine, fleet.folder / f"{name}.log"))
                fleet.admin("add-worker", server.url, "--pool", name)
            fleet.admin("add-model", name, "--pool", name, "--context-length", context, "--input-price", INPUT_PRICE)
        yield source


@pytest.fixture
def api(fleet, source):
    api = fleet.customer()
    wait_until(lambda: any(each["id"] == f"{source}-rerank" for each in api.get("/v1/models")), "the models")
    return api


@pytest.fixture(scope="module")
def library():
    import sentence_transformers

    return sentence_transformers


def post(api, route, **body):
    return requests.post(f"{api.url}/v1/{route}", json=body, headers=api.headers)


def assert_charged(api, answer, tokens):
    cost = Decimal(tokens * INPUT_PRICE) / 10**6
    assert (answer["usage"]["total_tokens"], answer["usage"]["cost"], api.balance()) == (tokens, cost, 10 - cost)


def test_each_pool_knows_its_kind_and_its_worker_has_no_problem(fleet, api, source):
    listed = {each["id"]: (each["kind"], each["dimensions"]) for each in api.get("/v1/models")}
    assert (listed[f"{source}-embedding"], listed[f"{source}-rerank"]) == (("embedding", 384), ("rerank", None))
    for kind in CONTEXTS:
        [worker] = fleet.admin("list-workers", "--pool", f"{source}-{kind}")["workers"]
        assert not worker["problem"]


def test_vectors_match_the_librarys_and_are_charged_by_their_tokens(api, source, library):
    answer = post(api, "embeddings", model=f"{source}-embedding", input=TEXTS).json(parse_float=Decimal)
    model = library.SentenceTransformer(EMBEDDER, device="cpu")
    vectors = np.array([each["embedding"] for each in answer["data"]], dtype=float)
    cosines = (vectors * model.encode(TEXTS)).sum(axis=1) / np.linalg.norm(vectors, axis=1)
    print(f"{source}: the least cosine is {cosines.min():.7f}")
    assert cosines.min() > 0.9999
    assert_charged(api, answer, sum(map(len, model.tokenizer(TEXTS)["input_ids"])))


def test_the_order_matches_the_librarys_and_is_charged_by_its_tokens(api, source, library):
    answer = post(api, "rerank", model=f"{source}-rerank", query=QUERY, documents=TEXTS).json(parse_float=Decimal)
    model = library.CrossEncoder(RERANKER, device="cpu")
    logits = np.sort(scores := model.predict([(QUERY, text) for text in TEXTS]))[::-1]
    # llama.cpp does not tell a BERT model which tokens are the query's, so only a clear winner is the same.
    compared = 1 if source == "llama.cpp" else len(TEXTS)
    assert [each["index"] for each in answer["results"]][:compared] == list(np.argsort(-scores))[:compared]
    if source == "preset":
        given = [float(each["relevance_score"]) for each in answer["results"]]
        assert given == pytest.approx(1 / (1 + np.exp(-logits)), rel=1e-3)
    assert_charged(api, answer, sum(len(model.tokenizer(QUERY, text)["input_ids"]) for text in TEXTS))


@pytest.mark.parametrize(
    ("kind", "route", "field"), [("embedding", "embeddings", "input"), ("rerank", "rerank", "documents")]
)
def test_a_text_that_is_too_long_is_named_and_costs_nothing(api, source, kind, route, field):
    query = {"query": QUERY} if kind == "rerank" else {}
    refusal = post(api, route, model=f"{source}-{kind}", **query, **{field: ["Short.", "word " * 600, "Short."]})
    assert (refusal.status_code, refusal.json()["error"]["param"], api.balance()) == (400, f"{field}[1]", 10)
