"""A refused call is counted and can be found, and its message names its real cause."""

from datetime import timedelta

import pytest
from django.utils import timezone

from draftline.accounts.models import ApiKey, Organisation
from draftline.catalogue import offers
from draftline.keys import api_keys, key_limits
from draftline.usage import refusals, rollups
from draftline.usage.models import Receipt, Refusal
from tests.support.calls import Api, answer
from tests.support.traffic import places_with
from tests.support.waiting import wait_until
from tests.web.reading import text

pytestmark = pytest.mark.postgres

SECRET_TEXT = "my-own-words"


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr("draftline.gateway.lookups.FRESH_SECONDS", 0)
    monkeypatch.setattr("draftline.gateway.services.WRITE_SECONDS", 0.05)


def errors(person, **query):
    return person.browser.get("/api/v1/usage", query).json()["data"]["total"]["errors"]


def test_refusals_are_counted_and_found_with_their_cause_and_none_of_their_text(penniless, owner, stranger):
    offers.offer_model("other", "main", None, input_price_nanos=1, output_price_nanos=1, context_length=99)
    key_limits.change(owner.key, None, allowed_models=["tiny"], requests_per_minute=6)
    refused = {"Your balance of $0.00 cannot pay": penniless.chat()}
    owner.give("0.000001")
    refused |= {
        "`messages[0]` was not valid.": penniless.chat(messages=[{"role": SECRET_TEXT}]),
        "The body was not valid.": penniless.chat(**{SECRET_TEXT.replace("-", "_"): "\ud800"}),
        "Your balance of $0.000001 cannot pay": penniless.chat(),
        "This key may use only tiny.": penniless.chat(model="other"),
        "It named a model that is not on offer": penniless.chat(model=SECRET_TEXT),
        "6 requests": penniless.chat(),
    }
    Organisation.objects.update(suspended_for="Unpaid")
    refused["suspended"] = penniless.post(b"{}", "/v1/messages/count_tokens")
    Organisation.objects.update(suspended_for="")
    assert [response.status_code for response in refused.values()] == [402, 400, 400, 402, 403, 404, 429, 403]
    wait_until(lambda: errors(owner) == 8, "the refusals to be counted")
    assert (errors(owner, period="day"), errors(owner, model="tiny"), errors(stranger)) == (8, 1, 0)
    assert '<strong id="figure-errors">8<' in owner.browser.get("/").text
    for cause, response in refused.items():
        request_id = response.headers["x-request-id"]
        receipt = penniless.get("/v1/generation", id=request_id)
        assert (receipt["outcome"], receipt["cost"], cause in receipt["cause"]) == ("refused", 0, True)
        for page in (f"/requests/{request_id}/", f"/requests/?q={request_id}"):
            assert cause.replace("`", "") in text(owner.browser.get(page))
        [listed] = owner.browser.get("/api/v1/refusals", {"q": request_id}).json()["data"]
        assert listed["status"] == response.status_code
        assert stranger.browser.get(f"/requests/{request_id}/").status_code == 404
    assert places_with(SECRET_TEXT) == places_with(SECRET_TEXT.replace("-", "_")) == []
    assert not Receipt.objects.exists()


def test_only_the_latest_are_kept_and_all_are_counted_once(api, owner, worker, monkeypatch):
    monkeypatch.setattr(refusals, "KEPT", 3)
    for count in (5, 10):
        ids = [api.chat(n=0).headers["x-request-id"] for _ in range(5)]
        wait_until(lambda count=count: errors(owner) == count, "the refusals to be counted")
    wait_until(lambda: list(Refusal.objects.order_by("pk").values_list("request_id", flat=True)) == ids[-3:], "pruning")
    worker.script.refusal = 400, {"message": "This one has a receipt."}
    assert api.chat().status_code == api.chat(n=0).status_code == 400
    rollups.roll_up()
    wait_until(lambda: errors(owner) >= 12, "the last two")
    assert errors(owner) == 12


def test_a_401_names_its_one_cause(api, owner):
    def cause(secret):
        other = Api(api.url, secret)
        error, listing = answer(other.chat()).error, other.post(b"{}", "/v1/credits/redeem").json()["error"]
        assert error == listing and error["code"] == "invalid_api_key"
        return error["message"]

    assert "begin with `dl-`" in cause("sk-proj-1234")
    assert "management token" in cause("dlm-1234")
    assert "no such API key" in cause(api.secret[:-1])
    second = api_keys.rotate(owner.key, owner.user, timedelta(hours=1))
    assert api.chat().ok
    third = api_keys.rotate(owner.key, owner.user)
    assert all("rotated" in cause(old) and "Use its new secret." in cause(old) for old in (api.secret, second))
    ApiKey.objects.update(expires_at=timezone.now())
    assert "expired on" in cause(third)
    api_keys.revoke(owner.key, None)
    assert "revoked on" in cause(third) and "revoked on" in cause(second)


def test_an_answer_that_a_budget_cut_does_not_blame_the_credit(api, owner, worker):
    worker.script.tokens = 900
    key_limits.change(owner.key, None, budget_nanos=700_000)
    result = answer(api.chat())
    page = text(owner.browser.get(f"/requests/{result.id}/"))
    assert (result.usage["stopped_by"], "Key's budget spent" in page, "credit ran" in page) == ("credit", True, False)


def test_an_unknown_route_does_not_blame_the_base_url(api):
    for path in ("/v1/audio/speech", "/api/v1/nothing"):
        assert api.post(b"{}", path).json()["error"]["message"].endswith("/reference/ lists those that there are.")


def test_the_list_of_models_is_paged_as_anthropics_sdk_asks(api):
    for name in ("a", "b"):
        offers.offer_model(name, "main", None, input_price_nanos=1, output_price_nanos=1, context_length=99)
    models = api.anthropic().models
    first = models.list(limit=2)
    assert ([each.id for each in first.data], [each.id for each in first]) == (["a", "b"], ["a", "b", "tiny"])
    assert [each.id for each in models.list(limit=1, before_id="tiny")] == ["b", "a"]
