"""The worker for embedding and reranking models, against sentence-transformers' own results."""

import base64
import http.client
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import pytest
import requests
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer

from draftline_inference.checkpoints import hub
from draftline_inference.core.defaults import SMALL_EMBEDDING_MODEL
from draftline_inference.core.errors import InferenceError
from draftline_inference.retrieval.batching import CPU_LIMITS
from draftline_inference.retrieval.model import load_retrieval_model
from draftline_inference.retrieval.server import RetrievalServer
from tests.inference import tiny
from tests.inference.serving import KEY, running

pytestmark = pytest.mark.model

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
EMBEDDINGS, RERANK = "/v1/embeddings", "/v1/rerank"
QUERY = "How many people live in Berlin?"
TEXTS = [
    "Berlin is well known for its museums.",
    "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square kilometres.",
    "a",
    "A title [SEP] its abstract [PAD] [CLS]",
    "Über 東京 🙂\x00",
    "http://127.0.0.1:9/picture.png",
    " ",
    "word " * 200,
    "far" + " " * 20_000 + "apart",
]


def serving(model, max_concurrency=64):
    return running(lambda: RetrievalServer(model, "m", max_concurrency, lambda: ["secret"]))


@pytest.fixture(scope="module")
def embedder():
    return load_retrieval_model(SMALL_EMBEDDING_MODEL, "cpu")


@pytest.fixture(scope="module")
def embeddings(embedder):
    with serving(embedder) as client:
        yield client


@pytest.fixture(scope="module")
def reranks():
    with serving(load_retrieval_model(RERANKER, "cpu")) as client:
        yield client


@pytest.fixture(scope="module")
def library():
    return SentenceTransformer(str(hub.find_retrieval_model(SMALL_EMBEDDING_MODEL)), device="cpu")


def vectors_in(response):
    return np.array([each["embedding"] for each in response.json()["data"]])


def least_cosine(ours, theirs):
    return torch.cosine_similarity(torch.tensor(ours), torch.tensor(theirs)).min()


def changed_copy(folder, changes, source=SMALL_EMBEDDING_MODEL):
    """A checkpoint with other values in some of its JSON files. The rest are links."""
    original = hub.find_retrieval_model(source)
    shutil.copytree(
        original, folder, copy_function=lambda old, new: type(folder)(new).symlink_to(old), dirs_exist_ok=True
    )
    for name, values in changes.items():
        (folder / name).unlink()
        if values is not None:
            old = json.loads((original / name).read_text())
            (folder / name).write_text(json.dumps(old | values if isinstance(old, dict) else values))
    return str(folder)


def test_vectors_and_counts_are_the_librarys_in_both_encodings(embeddings, library):
    answer = embeddings.post({"model": "m", "input": TEXTS, "cache_salt": "ignored"}, EMBEDDINGS)
    assert least_cosine(vectors_in(answer), library.encode(TEXTS)) >= 0.9999
    tokens = int(library.preprocess(TEXTS)["attention_mask"].sum())
    assert answer.json()["usage"] == {"prompt_tokens": tokens, "total_tokens": tokens}

    data = embeddings.post({"input": TEXTS, "encoding_format": "base64"}, EMBEDDINGS).json()["data"]
    assert [each["index"] for each in data] == list(range(len(TEXTS)))
    decoded = [np.frombuffer(base64.b64decode(each["embedding"]), "<f4") for each in data]
    np.testing.assert_allclose(decoded, vectors_in(answer), atol=1e-6)


def test_a_rerankers_order_scores_and_counts_are_the_librarys(reranks):
    library = CrossEncoder(str(hub.find_retrieval_model(RERANKER)), device="cpu")
    expected = library.rank(QUERY, TEXTS)
    answer = reranks.post({"query": QUERY, "documents": TEXTS}, RERANK).json()
    assert [each["index"] for each in answer["results"]] == [each["corpus_id"] for each in expected]
    scores = [1 / (1 + np.exp(-float(each["score"]))) for each in expected]
    np.testing.assert_allclose([each["relevance_score"] for each in answer["results"]], scores, rtol=1e-3)
    tokens = library.preprocess([(QUERY, text) for text in TEXTS])["attention_mask"].sum()
    assert answer["usage"]["prompt_tokens"] == tokens


def test_each_worker_says_what_it_serves_and_has_only_its_own_route(embeddings, reranks):
    [embedder], [reranker] = (client.get("/v1/models").json()["data"] for client in (embeddings, reranks))
    common = {
        "id": "m",
        "owned_by": "draftline",
        "quantization": "float32",
        "drafter": None,
        "supported_parameters": [],
    }
    assert embedder.items() >= (common | {"kind": "embedding", "max_model_len": 256, "dimensions": 384}).items()
    assert reranker.items() >= (common | {"kind": "rerank", "max_model_len": 512}).items()
    assert "dimensions" not in reranker
    assert reranks.post({"input": "a"}, EMBEDDINGS).status_code == 404
    assert requests.post(embeddings.url + EMBEDDINGS, json={"input": "a"}).status_code == 401


def test_the_longest_input_is_served_and_a_longer_one_is_refused_before_any_pass(embeddings, reranks):
    assert embeddings.post({"input": "a " * 254}, EMBEDDINGS).json()["usage"]["prompt_tokens"] == 256
    for client, path, body, param, size in [
        (embeddings, EMBEDDINGS, {"input": ["a"] * 40 + ["a " * 255]}, "input", "257 tokens"),
        (embeddings, EMBEDDINGS, {"input": "a " * 5_000_000}, "input", "more"),
        (reranks, RERANK, {"query": "a " * 255, "documents": ["a", "a " * 255]}, "documents", "513 tokens"),
        (reranks, RERANK, {"query": "a " * 5_000_000, "documents": ["a"] * 256}, "documents", "more"),
    ]:
        before, response = client.get("/metrics").text, client.post(body, path)
        error = response.json()["error"]
        assert (response.status_code, error["code"], error["param"]) == (400, "context_length_exceeded", param)
        assert f"has {size}." in error["message"]
        assert client.get("/metrics").text == before


@pytest.mark.parametrize(
    ("body", "status", "param"),
    [
        ({"input": []}, 400, "input"),
        ({"input": ["a", ""]}, 400, "input"),
        ({"input": [[1, 2]]}, 400, "input"),
        ({"input": ["a"] * 2049}, 400, "input"),
        ({"input": "\ud800"}, 400, None),
        ({"input": "a", "encoding_format": "hex"}, 400, "encoding_format"),
        ({"input": "a", "dimensions": 64}, 400, "dimensions"),
        ({"input": "a", "model": "other"}, 404, "model"),
        ({"input": "a" * 2**24}, 413, None),
    ],
)
def test_a_bad_request_is_refused_by_its_field(embeddings, body, status, param):
    response = embeddings.post(body, EMBEDDINGS)
    assert (response.status_code, response.json()["error"]["param"]) == (status, param)


@pytest.mark.parametrize(("config", "refused"), [({"is_matryoshka": True}, 385), ({"matryoshka_dimensions": [64]}, 63)])
def test_a_matryoshka_models_vectors_are_cut_and_normalised_again(tmp_path, library, config, refused):
    with serving(load_retrieval_model(changed_copy(tmp_path, {"config.json": config}), "cpu")) as client:
        assert client.get("/v1/models").json()["data"][0]["supported_parameters"] == ["dimensions"]
        vectors = vectors_in(client.post({"input": TEXTS[:2], "dimensions": 64}, EMBEDDINGS))
        assert client.post({"input": "a", "dimensions": refused}, EMBEDDINGS).json()["error"]["param"] == "dimensions"
    np.testing.assert_allclose(
        vectors, library.encode(TEXTS[:2], truncate_dim=64, normalize_embeddings=True), atol=1e-5
    )


def test_a_decoder_that_embeds_keeps_its_prompt_its_template_and_its_padding_on_the_left(tmp_path):
    base = str(tiny.write_target(tmp_path / "base", family="Qwen3"))
    library = SentenceTransformer(base, device="cpu", prompts={"query": "Find: "}, default_prompt_name="query")
    library.tokenizer.pad_token, library.tokenizer.padding_side = "!", "left"
    library.save(folder := str(tmp_path / "embedder"), create_model_card=False)
    assert (hub.find_kind(base), hub.find_kind(folder)) == ("generation", "embedding")
    with serving(load_retrieval_model(folder, "cpu")) as client:
        vectors = vectors_in(client.post({"input": TEXTS[:6]}, EMBEDDINGS))
    assert least_cosine(vectors, SentenceTransformer(folder, device="cpu").encode(TEXTS[:6])) >= 0.9999


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model.safetensors": None}, "has no model.safetensors"),
        ({"modules.json": [{"idx": 0, "name": "0", "path": "", "type": "own.Module"}]}, "code of its own"),
        ({"config_sentence_transformers.json": {"model_type": "SparseEncoder"}}, "one dense vector"),
        ({"config.json": {"model_type": "unheard-of"}}, "Cannot load"),
        ({"config.json": {"architectures": ["BertForSequenceClassification"]}, "modules.json": None}, "2 labels"),
    ],
)
def test_a_checkpoint_that_cannot_be_served_is_refused_with_the_cause(tmp_path, changes, cause):
    with pytest.raises(InferenceError, match=cause):
        load_retrieval_model(changed_copy(tmp_path, changes), "cpu")


@contextmanager
def held(embedder, monkeypatch, max_concurrency=64):
    """A worker whose passes wait for `release`. `passes` has the lengths of each one's rows."""
    release, run, passes = threading.Event(), embedder.run, []

    def run_when_released(rows):
        passes.append([row.length for row in rows])
        release.wait(30)
        if rows[0].length == 99:
            raise RuntimeError("out of memory")
        return run(rows)

    monkeypatch.setattr(embedder, "run", run_when_released)
    with serving(embedder, max_concurrency) as client, ThreadPoolExecutor(16) as threads:
        client.release, client.passes = release.set, passes
        client.embed = lambda texts: threads.submit(client.post, {"input": texts}, EMBEDDINGS)
        try:
            yield client
        finally:
            release.set()


def test_requests_that_wait_share_passes_by_length_and_each_gets_its_own_vectors(embedder, library, monkeypatch):
    texts = [f"number {number}" for number in range(8)] + [f"{number} " * 100 for number in range(2)]
    with held(embedder, monkeypatch) as client:
        client.embed("first")
        client.wait_for_load(1, 0)
        answers = [client.embed(text) for text in texts]
        client.wait_for_load(11, 0)
        client.release()
        vectors = np.concatenate([vectors_in(each.result()) for each in answers])
        assert 'vllm:prompt_tokens_total{model_name="m"} 239.0' in client.get("/metrics").text
    assert sorted(client.passes) == [[3], [4] * 8, [102] * 2]
    assert least_cosine(vectors, library.encode(texts)) >= 0.9999


def test_a_small_request_waits_for_one_bounded_pass_of_a_large_one(embedder, monkeypatch):
    with held(embedder, monkeypatch) as client:
        large = client.embed(["a " * 200] * 24)
        client.wait_for_load(1, 0)
        small = client.embed("a")
        client.wait_for_load(2, 0)
        client.release()
        assert (len(vectors_in(large.result())), len(vectors_in(small.result()))) == (24, 1)
    assert client.passes[1] == [3]
    assert max(map(sum, client.passes)) <= CPU_LIMITS.tokens


def test_the_work_of_a_client_that_has_left_is_dropped(embedder, monkeypatch):
    with held(embedder, monkeypatch, max_concurrency=1) as client:
        with closing(http.client.HTTPConnection("127.0.0.1", client.port)) as connection:
            connection.request("POST", EMBEDDINGS, json.dumps({"input": ["a " * 200] * 100}), KEY)
            client.wait_for_load(1, 0)
            other = client.embed("a")
            client.wait_for_load(1, 1)
        client.wait_for_load(1, 0)
        client.release()
        assert other.result().ok
    assert client.passes[1:] == [[3]]


def test_a_pass_that_fails_ends_only_its_own_requests(embedder, monkeypatch):
    with held(embedder, monkeypatch) as client:
        failing, other = client.embed("a " * 97), client.embed("a")
        client.wait_for_load(2, 0)
        client.release()
        assert (failing.result().json()["error"]["code"], other.result().status_code) == ("worker_failed", 200)


def test_a_stop_ends_open_requests_with_an_error_that_can_be_retried(embedder, monkeypatch):
    with held(embedder, monkeypatch) as client:
        answer = client.embed("a")
        client.wait_for_load(1, 0)
        client.stop()
        assert answer.result().status_code == 503
