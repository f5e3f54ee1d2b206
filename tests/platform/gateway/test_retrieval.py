"""Embeddings and reranking, as operations on the metered-call seam."""

import base64
import json
from contextlib import closing
from decimal import Decimal

import pytest
import requests

from draftline.accounts import credentials
from draftline.accounts.models import ApiKey
from draftline.catalogue import offers
from draftline.fleet.models import Pool
from draftline.fleet.workers import adding
from draftline.gateway import limits, retrieval
from draftline.statements import lines
from draftline.usage import rollups
from draftline.usage.models import Receipt
from draftline_billing.database import utc_today
from draftline_billing.ledger import budgets
from tests.support.scripted_answers import vector_of
from tests.support.scripted_worker import ScriptedWorker
from tests.support.waiting import wait_until

pytestmark = pytest.mark.postgres
DOCUMENTS = ["Lima is in Peru", "the capital of Norway", "Oslo is the capital"]


@pytest.fixture
def encoder(worker):
    """Serves `embed` and `rank`, with a context of 20 tokens, at 1,000 nano-dollars a token."""
    with closing(ScriptedWorker(context=20)) as encoder:
        for name, kind, address in (("embed", "embedding", "127.0.0.1"), ("rank", "rerank", "localhost")):
            Pool.objects.create(name=name, kind=kind, dimensions=4 if kind == "embedding" else 0)
            offers.offer_model(name, name, None, input_price_nanos=10**9, output_price_nanos=0, context_length=20)
            adding.register(encoder.url.replace("127.0.0.1", address), name, None)
        yield encoder


@pytest.fixture(autouse=True)
def _serving(encoder):
    """The pools come before the gateway, which would remember the fleet without them."""


def embed(api, texts, **fields):
    return api.post(json.dumps({"model": "embed", "input": texts, **fields}), "/v1/embeddings")


def rerank(api, **fields):
    body = {"model": "rank", "query": "capital of Norway", "documents": DOCUMENTS, **fields}
    return api.post(json.dumps(body), "/v1/rerank")


def refusal(response):
    error = response.json()["error"]
    return response.status_code, error["code"], error["param"]


def test_the_sdk_gets_each_texts_vector_and_pays_the_workers_count(api):
    texts = ["one", "one two three", "one two"]
    answer = api.sdk().embeddings.create(model="embed", input=texts, user="ada")
    assert [(each.index, each.embedding) for each in answer.data] == [
        (index, vector_of(text).tolist()) for index, text in enumerate(texts)
    ]
    assert (answer.usage.prompt_tokens, answer.usage.total_tokens, answer.usage.cost) == (12, 12, 0.000012)
    receipt = api.get("/v1/generation", id=answer.id)
    assert (receipt["prompt_tokens"], receipt["completion_tokens"], receipt["estimated"]) == (12, 0, False)
    assert (receipt["user"], receipt["sampling"]) == ("ada", {"inputs": 3})
    assert api.balance() == 1 - receipt["cost"] == Decimal("0.999988")


def test_floats_are_the_default_and_base64_holds_the_same_numbers(api):
    [floats], [packed] = (embed(api, "a b", **form).json()["data"] for form in ({}, {"encoding_format": "base64"}))
    assert floats == {"object": "embedding", "index": 0, "embedding": vector_of("a b").tolist()}
    assert base64.b64decode(packed["embedding"]) == vector_of("a b").tobytes()


def test_2048_texts_reach_the_worker_in_parts_and_come_back_in_order(api, encoder):
    texts = [f"{'word ' * (index % 7)}{index}" for index in range(2048)]
    answer = embed(api, texts).json()
    assert [each["embedding"] for each in answer["data"]] == [vector_of(text).tolist() for text in texts]
    assert answer["usage"]["prompt_tokens"] == sum(len(text.split()) + 2 for text in texts)
    sent = [body["input"] for _, body in encoder.requests]
    assert [len(part) for part in sent] == [256] * 8
    assert [len(text) for part in sent for text in part] == sorted(map(len, texts), reverse=True)


def test_dimensions_work_only_where_the_model_allows_them(api, encoder):
    assert len(embed(api, "a", dimensions=4).json()["data"][0]["embedding"]) == 4
    assert "dimensions" not in encoder.requests[-1][1]
    assert refusal(embed(api, "a", dimensions=2)) == (400, "unsupported_parameter", "dimensions")
    Pool.objects.filter(name="embed").update(supported_parameters=["dimensions"])
    wait_until(lambda: embed(api, "a", dimensions=2).ok, "the pool's change")
    assert embed(api, "a b c", dimensions=2).json()["data"][0]["embedding"] == [5, 3]
    assert refusal(embed(api, "a", dimensions=5)) == (400, "invalid_request", "dimensions")


@pytest.mark.parametrize("tokens", [[1, 2, 3], [[1, 2], [3]]])
def test_token_ids_are_refused_with_langchains_setting(api, encoder, tokens):
    response = embed(api, tokens)
    assert refusal(response) == (400, "unsupported_parameter", "input")
    assert "check_embedding_ctx_length=False" in response.json()["error"]["message"]
    assert not encoder.requests


@pytest.mark.parametrize(
    ("fields", "code", "param"),
    [
        ({"input": ""}, "invalid_request", "input"),
        ({"input": []}, "invalid_request", "input"),
        ({"input": None}, "invalid_request", "input"),
        ({"input": ["a", ""]}, "invalid_request", "input[1]"),
        ({"input": ["a"] * 2049}, "invalid_request", "input"),
        ({"input": "a " * 19}, "context_length_exceeded", "input"),
        ({"input": ["a", "b" * 2000]}, "context_length_exceeded", "input[1]"),
        ({"input": ["longer " * 18] * 40 + ["a " * 19] + ["a"] * 40}, "context_length_exceeded", "input[40]"),
        ({"encoding_format": "int8"}, "invalid_request", "encoding_format"),
        ({"dimensions": 0}, "invalid_request", "dimensions"),
        ({"input_type": "query"}, "unsupported_parameter", "input_type"),
        ({"stream": True}, "unsupported_parameter", "stream"),
    ],
)
def test_bad_input_is_named_and_free(api, fields, code, param):
    assert refusal(embed(api, **{"texts": fields.pop("input", "a"), **fields})) == (400, code, param)
    assert api.balance() == 1


def test_reranking_gives_the_best_first_and_charges_for_every_pair(api):
    answer = rerank(api, top_n=2, documents=[*DOCUMENTS[:2], {"text": DOCUMENTS[2]}]).json(parse_float=Decimal)
    assert answer["results"] == [
        {"index": 1, "relevance_score": 0.75, "document": {"text": DOCUMENTS[1]}},
        {"index": 2, "relevance_score": 0.25, "document": {"text": DOCUMENTS[2]}},
    ]
    assert answer["usage"] == {"prompt_tokens": 27, "total_tokens": 27, "cost": Decimal("0.000027")}
    assert rerank(api, return_documents=False).json()["results"][2] == {"index": 0, "relevance_score": 0}


@pytest.mark.parametrize(
    ("fields", "code", "param"),
    [
        ({"query": ""}, "invalid_request", "query"),
        ({"documents": []}, "invalid_request", "documents"),
        ({"documents": ["a", {"text": ""}]}, "invalid_request", "documents[1]"),
        ({"documents": ["a", {"title": "b"}]}, "invalid_request", "documents[1].text"),
        ({"documents": ["a", "b " * 16]}, "context_length_exceeded", "documents[1]"),
        ({"top_n": 0}, "invalid_request", "top_n"),
        ({"top_k": 2}, "unsupported_parameter", "top_k"),
    ],
)
def test_a_bad_rerank_request_is_named_and_free(api, fields, code, param):
    assert refusal(rerank(api, **fields)) == (400, code, param)
    assert api.balance() == 1


def test_both_are_in_the_reports_and_on_the_statement(api, owner):
    assert embed(api, "one two three").ok and rerank(api).ok
    rollups.roll_up()
    month = lines.read(owner.organisation, utc_today().replace(day=1))
    assert sorted((line.model, line.nanos) for line in month.lines) == [("embed", 5000), ("rank", 27_000)]
    report = owner.browser.get("/api/v1/usage", {"group_by": "model"}).content
    assert b'"embed"' in report and b'"rank"' in report


def test_a_keys_budget_stops_it(api, owner):
    budgets.set_budget(owner.organisation.wallet_id, credentials.spender(owner.key.pk), "total", 5000)
    assert embed(api, "one two three").ok
    assert "This key's total budget" in embed(api, "one").json()["error"]["message"]


def test_the_wrong_route_names_the_right_one(api):
    for response, right in (
        (api.chat(model="embed"), "/v1/embeddings"),
        (embed(api, "a", model="rank"), "/v1/rerank"),
        (rerank(api, model="tiny"), "/v1/chat/completions"),
    ):
        assert refusal(response) == (400, "wrong_route", "model")
        assert response.json()["error"]["message"].endswith(f"Call it at {right}.")


def test_the_list_of_models_gives_each_ones_kind(api):
    listed = {each["id"]: (each["kind"], each["dimensions"]) for each in api.get("/v1/models")}
    assert listed == {"embed": ("embedding", 4), "rank": ("rerank", None), "tiny": ("generation", None)}
    assert api.sdk().models.retrieve("embed").supported_parameters == []


def packed(*numbers):
    return base64.b64encode(b"".join(numbers)).decode()


@pytest.mark.parametrize(
    "data",
    [
        [],
        [{"index": 1, "embedding": [1, 2, 3, 4]}],
        [{"index": 0, "embedding": [1, 2, 3]}],
        [{"index": 0, "embedding": packed(b"\0\0\xc0\x7f" * 4)}],  # NaN
        [{"index": 0, "embedding": packed(b"\0" * 15)}],
        "nonsense",
    ],
)
def test_a_workers_wrong_vectors_are_never_passed_on_or_charged(api, encoder, data):
    encoder.script.then = json.dumps({"data": data, "usage": {"prompt_tokens": 3}}).encode()
    assert refusal(embed(api, "a"))[:2] == (502, "worker_failed")
    assert api.balance() == 1


def test_a_second_worker_starts_again_and_only_its_count_is_charged(api, encoder, monkeypatch):
    monkeypatch.setattr(retrieval, "PART_TEXTS", 1)
    failed = []

    def fail_once_in_the_second_part(body):
        if body["input"] == ["a"] and not failed:
            failed.append(True)
            return {"refusal": (500, {"message": "out of memory"})}
        return {}

    with closing(ScriptedWorker(context=20, reply=fail_once_in_the_second_part)) as other:
        encoder.script.reply = fail_once_in_the_second_part
        adding.register(other.url, "embed", None)
        assert embed(api, ["a b", "a"]).json()["usage"]["prompt_tokens"] == 7
        assert sorted(len(each.requests) for each in (encoder, other)) == [2, 2]
    assert api.balance() == Decimal("0.999993")


def test_without_a_count_from_the_worker_the_receipt_says_that_it_is_an_estimate(api, encoder):
    encoder.script.counts = "never"
    receipt = api.get("/v1/generation", id=embed(api, "twelve bytes").json()["id"])
    assert (receipt["prompt_tokens"], receipt["estimated"]) == (4, True)


def test_credit_for_exactly_the_count_is_enough_and_less_pays_for_nothing(penniless, owner):
    owner.give("0.000005")
    assert refusal(embed(penniless, "a b c d"))[:2] == (402, "insufficient_quota")
    assert penniless.balance() == Decimal("0.000005")
    assert embed(penniless, "one two three").ok
    assert penniless.balance() == 0


def test_its_tokens_count_against_the_keys_rate_limit(api, owner):
    ApiKey.objects.filter(pk=owner.key.pk).update(tokens_per_minute=5)
    assert embed(api, "a b c d e f").ok
    assert refusal(rerank(api))[:2] == (429, "rate_limit_exceeded")


def test_a_caller_who_leaves_owes_only_the_part_that_a_worker_had(api, encoder, monkeypatch):
    monkeypatch.setattr(retrieval, "PART_TEXTS", 2)
    encoder.script.pause_after = -1
    body = {"model": "embed", "input": ["seven b"] * 100}
    with pytest.raises(requests.Timeout):
        requests.post(f"{api.url}/v1/embeddings", json=body, headers=api.headers, timeout=0.5)
    wait_until(Receipt.objects.exists, "the receipt")
    assert Receipt.objects.values_list("outcome", "prompt_tokens", "estimated").get() == ("hung_up", 4, True)
    assert len(encoder.requests) == 1


def test_an_answer_past_the_limit_is_refused_after_one_part(api, encoder, monkeypatch):
    monkeypatch.setattr(retrieval, "MAX_ANSWER_BYTES", 10_000)
    assert refusal(embed(api, ["a"] * 1000)) == (400, "invalid_request", "input")
    assert (len(encoder.requests), api.balance()) == (1, 1)


def test_one_who_leaves_while_a_long_text_is_sought_owes_only_what_was_embedded(api, encoder):
    encoder.script.reply = lambda body: {"pause_after": -1} if len(encoder.requests) == 3 else {}
    body = {"model": "embed", "input": ["longer " * 10] * 128 + ["a " * 19] + ["a"] * 1000}
    with pytest.raises(requests.Timeout):
        requests.post(f"{api.url}/v1/embeddings", json=body, headers=api.headers, timeout=1)
    wait_until(Receipt.objects.exists, "the receipt")
    assert Receipt.objects.values_list("outcome", "prompt_tokens").get() == ("hung_up", 128 * 12)


def test_refusals_that_cost_a_worker_its_time_are_rationed(api, monkeypatch):
    monkeypatch.setattr(limits, "WORKER_FAILURES_PER_MINUTE", 2)
    assert [embed(api, ["a " * 19, "a"]).status_code for _ in range(3)] == [400] * 3  # found with no work
    assert [embed(api, ["longer " * 10, "a " * 19]).status_code for _ in range(3)] == [400, 400, 429]
