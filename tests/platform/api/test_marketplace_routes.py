"""OpenRouter's model list, and Hugging Face's costs."""

from datetime import UTC, datetime

import pytest

from draftline.accounts import organisations
from draftline.accounts.models import ApiKey
from draftline.catalogue import aliases, offers
from draftline.catalogue.models import Model
from draftline.core import request_ids
from draftline.fleet.models import Pool
from tests.support.admin_commands import admin
from tests.support.contracts import rent_out

MODELS, COSTS = "/v1/marketplaces/openrouter/models", "/v1/marketplaces/huggingface/costs"


def offer(name, output_price_nanos=0, **traits):
    Pool.objects.create(name=name, **traits)
    prices = {"input_price_nanos": 10**8, "output_price_nanos": output_price_nanos}
    offers.offer_model(name, name, None, context_length=8192, **prices)
    return Model.objects.get(name=name)


def listed(person):
    return {each["id"]: each for each in person.program.get(MODELS).json()["data"]}


def price(kind, usd, **more):
    return {"type": kind, "unit": "token", "cost_usd": usd, **more}


def costs(person, ids):
    return person.program.post(COSTS, {"requestIds": ids}, "application/json")


def test_a_model_is_listed_with_its_prices_limits_and_parameters(owner):
    honoured = ["temperature", "max_tokens", "stop", "tools", "response_format", "echo"]
    traits = {"quantization": "bfloat16", "default_parameters": {"temperature": 0.6}, "reasoning_efforts": ["low"]}
    model = offer("big", 2 * 10**9, supported_parameters=honoured, **traits)
    Model.objects.update(cached_input_price_nanos=1, retires_at=datetime(2100, 1, 2, 3, 45, tzinfo=UTC))
    aliases.point("acme/Big-8B", "big", None)
    organisations.set_limits(owner.organisation, None, requests_per_minute=600, concurrent_requests=0)
    ApiKey.objects.update(requests_per_minute=900, concurrent_requests=8)
    assert listed(owner)["big"] == {
        "schema_version": "2.4",
        "id": "big",
        "name": "big",
        "hugging_face_id": "acme/Big-8B",
        "created": int(model.created_at.timestamp()),
        "quantization": "bf16",
        "input_modalities": [
            {
                "type": "text",
                "supported_inputs": {"max_context_length": {"value": 8192, "unit": "token"}},
                "pricing": [price("prompt", "0.0000001"), price("cached_prompt", "0.000000000000001", implicit=True)],
            }
        ],
        "output_modalities": [
            {
                "type": "text",
                "max_length": {"value": 8191, "unit": "token"},
                "streaming": True,
                "supported_parameters": {
                    "temperature": {"type": "range", "min": 0, "max": 2, "default": 0.6},
                    "max_tokens": {"type": "integer", "min": 1, "max": 8191, "unit": "token"},
                    "stop": {"type": "array", "max_items": 16},
                    "reasoning_effort": {"type": "enum", "values": ["low"]},
                    **{name: {"type": "boolean"} for name in ("tools", "response_format", "structured_outputs")},
                    "reasoning": {"type": "boolean"},
                },
                "pricing": [price("completion", "0.000002")],
            }
        ],
        "capacity": [
            {"type": "request", "unit": "request", "per": "minute", "value": 600},
            {"type": "concurrency", "unit": "request", "value": 8},
        ],
        "is_ready": True,
        "deprecation_date": "2100-01-02T03:00:00Z",
    }


def test_each_kind_of_model_has_its_own_inputs_and_outputs(owner):
    offer("sees", image_tokens=64, quantization="mxfp4 and mxfp8")
    offer("embeds", kind="embedding", dimensions=4, supported_parameters=["dimensions"])
    offer("reranks", kind="rerank")
    offer("unserved").pools.clear()
    models = listed(owner)
    text, image = models["sees"]["input_modalities"]
    assert (image["type"], image["pricing"], models["sees"]["quantization"]) == ("image", text["pricing"], None)
    for name, kind in (("embeds", "embeddings"), ("reranks", "rerank")):
        [text], [output] = models[name]["input_modalities"], models[name]["output_modalities"]
        assert (text["pricing"], output["type"], "pricing" in output) == ([price("prompt", "0.0000001")], kind, False)
    assert models["embeds"]["output_modalities"][0]["supported_parameters"]["dimensions"]["max"] == 4
    assert [name for name, model in models.items() if not model["is_ready"]] == ["unserved"]


def test_the_list_has_the_organisations_contract_prices(owner, stranger):
    offer("big", 2 * 10**9)
    admin("set-contract", owner.organisation.slug, "--discount", 20)
    prices = [listed(person)["big"]["output_modalities"][0]["pricing"] for person in (owner, stranger)]
    assert prices == [[price("completion", "0.0000016")], [price("completion", "0.000002")]]


def test_a_rented_pool_is_free_in_its_renters_list_and_in_no_other(owner, stranger):
    offer("big", 2 * 10**9).pools.add(own := Pool.objects.create(name="own"))
    rent_out(own, owner, "2.99")
    prices = [listed(person)["big"]["output_modalities"][0]["pricing"] for person in (owner, stranger)]
    assert prices == [[price("completion", "0")], [price("completion", "0.000002")]]


def test_the_list_has_only_what_the_key_may_use(owner, stranger):
    public, private = offer("public"), offer("private")
    offer("retired")
    Model.objects.filter(name="retired").update(retires_at=datetime(2020, 1, 1, tzinfo=UTC))
    Model.objects.filter(pk=private.pk).update(is_private=True)
    private.private_to.add(owner.organisation)
    assert (set(listed(owner)), set(listed(stranger))) == ({"public", "private"}, {"public"})
    ApiKey.objects.update(allowed_models={"public": public.pk})
    assert set(listed(owner)) == {"public"}


def test_hugging_face_finds_prices_for_a_million_tokens(owner):
    offer("big", 2 * 10**9)
    pricing = owner.program.get("/v1/models/big").json()["pricing"]
    assert (pricing["input"], pricing["output"]) == (0.1, 2)


@pytest.mark.postgres
def test_costs_are_given_only_for_the_organisations_own_requests(owner, stranger):
    owner.give("1")
    stranger.give("1")
    first, second, theirs = owner.spend(), owner.spend(), stranger.spend()
    unknown = [theirs.request_id, "", "deadbeef0", "a\0b", *(request_ids.new_request_id() for _ in range(9993))]
    assert costs(owner, [*unknown, first.request_id, first.request_id, second.response_id]).json() == {
        "requests": [
            {"requestId": first.request_id, "costNanoUsd": first.cost_nanos},
            {"requestId": second.response_id, "costNanoUsd": second.cost_nanos},
        ]
    }
    assert first.cost_nanos > 0
    assert costs(stranger, [first.request_id]).json() == costs(owner, []).json() == {"requests": []}


@pytest.mark.parametrize("ids", [None, "req_1", [1], ["a"] * 10_001], ids=["none", "no list", "a number", "too many"])
def test_wrong_ids_are_refused(owner, ids):
    response = costs(owner, ids)
    assert (response.status_code, response.json()["error"]["param"][:10]) == (400, "requestIds")
