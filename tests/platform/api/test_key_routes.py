"""The routes under /v1 that generate no text."""

from decimal import Decimal

import pytest

from draftline.catalogue import offers
from draftline.catalogue.models import Model
from draftline.keys import api_keys
from draftline.promos import campaigns

ROUTES = ["/v1/models", "/v1/models/tiny", "/v1/credits", "/v1/credits/redeem", "/v1/generation?id=x"]


@pytest.mark.parametrize("route", ROUTES)
def test_only_a_live_key_gets_in(owner, client, route):
    api_keys.revoke(owner.key, owner.user)
    for caller in (client, owner.browser, owner.program):
        response = caller.get(route)
        assert (response.status_code, response.json()["error"]["code"]) == (401, "invalid_api_key")


def test_credits_are_exact_past_the_digits_of_a_float(owner):
    for _ in range(20):
        owner.give("999,999.999999999")
    owner.spend()
    credits = owner.program.get("/v1/credits").json(parse_float=Decimal)["data"]
    assert credits["balance"] == Decimal("19999999.99979998") == credits["total_credits"] - credits["total_usage"]
    assert credits["grants"][0]["remaining"] == Decimal("999999.999799999")


def test_a_code_is_redeemed_once_whatever_the_content_type(owner):
    def redeem(body):
        return owner.program.post("/v1/credits/redeem", body, content_type="application/x-www-form-urlencoded")

    campaigns.create("HELLO", None, amount_nanos=5 * 10**9)
    redeemed = redeem('{"code": " hello "}').json()["data"]
    assert (redeemed["balance"], redeemed["redeemed"]["amount"]) == (5, 5)
    bodies = ['{"code": "hello"}', '{"code": "bye"}', '{"code": "a\\u0000"}', "{}", "[]", "code=hello", ""]
    refusals = [(response.status_code, response.json()["error"]["code"]) for response in map(redeem, bodies)]
    assert refusals == [(400, "promo_already_redeemed"), (400, "promo_not_found"), *[(400, "invalid_request")] * 5]


def test_models_are_listed_with_prices_for_a_token(owner):
    for name in ("acme/Tiny", "hidden"):
        offers.offer_model(name, "main", None, input_price_nanos=10**8, output_price_nanos=0, context_length=99)
    Model.objects.filter(name="hidden").update(enabled=False)
    [model] = owner.program.get("/v1/models").json()["data"]
    assert (model["id"], model["object"], model["context_length"]) == ("acme/Tiny", "model", 99)
    assert (model["pricing"]["prompt"], model["pricing"]["completion"]) == ("0.0000001", "0")
    assert "temperature" in model["supported_parameters"]
    assert owner.program.get("/v1/models/acme/tiny").json() == model
    for name in ("hidden", "a%00b"):
        assert owner.program.get(f"/v1/models/{name}").json()["error"]["code"] == "model_not_found"


def test_a_receipt_is_for_its_own_organisation_alone(owner, stranger):
    owner.give("1")
    query = {"id": owner.spend().response_id}
    receipt = owner.program.get("/v1/generation", query).json()["data"]
    assert (receipt["cost"], receipt["prices"]["output"], receipt["stopped_by"]) == (0.0002, 2, None)
    assert stranger.program.get("/v1/generation", query).status_code == 404
    assert owner.program.get("/v1/generation").json()["error"]["param"] == "id"
