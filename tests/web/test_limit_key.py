from datetime import UTC, datetime

import pytest

from draftline.accounts.models import ApiKey
from draftline.keys import api_keys, key_limits
from draftline.keys.key_limits import KeyRestrictions
from tests.web.reading import element, once, text


def create(person, **fields):
    return person.browser.post("/keys/", {"name": "Laptop", "once": once(person.browser.get("/keys/")), **fields})


def change(person, **fields):
    return person.browser.post(f"/keys/{person.key.pk}/", fields, follow=True)


def test_a_key_is_created_with_limits_and_listed_with_its_spend(owner, model):
    create(owner, budget=" $1,000 ", budget_period="daily", expires_on="2100-01-02", allowed_models=["tiny"])
    key = owner.organisation.keys.get(name="Laptop")
    assert key_limits.read(key) == KeyRestrictions(1000 * 10**9, "daily", datetime(2100, 1, 2, tzinfo=UTC), ["tiny"])
    owner.give("1")
    owner.spend(key_id=key.pk)
    listed = text(owner.browser.get("/keys/"), "keys")
    for part in ("$0.0002 of $1,000.00 daily", "Expires 2100-01-02", "Only tiny", "$0.00 this month"):
        assert part in listed
    assert "Spent today$0.0002Since midnight UTC" in text(owner.browser.get(f"/keys/{key.pk}/"))


@pytest.mark.parametrize("send", [create, change])
@pytest.mark.parametrize(
    ("field", "typed", "cause"),
    [
        ("budget", "1e30", "exponent"),
        ("budget", "5\0", "not a number"),
        *(("tokens_per_minute", typed, "whole number") for typed in ["-1", "1,5", "5\0", "2147483648"]),
        ("budget_period", "\0", "valid choice"),
        ("expires_on", "0001-01-01", "already passed"),
        ("expires_on", "9999-12-31", "after the year"),
        ("expires_on", "2100-02-30\0", "not a date"),
        ("allowed_models", "a\0", "not on offer"),
    ],
)
def test_a_bad_limit_is_refused_beside_its_field(owner, send, field, typed, cause):
    assert cause in text(send(owner, **{field: typed}), f"id_{field}_error")
    assert [key_limits.read(key) for key in owner.organisation.keys.all()] == [KeyRestrictions(allowed_models=[])]


def test_a_new_budget_keeps_an_exact_expiry_and_a_model_that_left_the_offer(owner):
    expires_at = datetime(2020, 1, 2, 15, 30, tzinfo=UTC)
    ApiKey.objects.update(expires_at=expires_at, allowed_models={"retired": 7})
    form = owner.browser.get(f"/keys/{owner.key.pk}/")
    assert "checked" in element(form, "id_allowed_models_0")
    page = change(owner, budget="2", expires_on=element(form, "id_expires_on")["value"], allowed_models=["retired"])
    assert "Expired 2020-01-02 15:30" in text(page, "keys")
    assert key_limits.read(ApiKey.objects.get()) == KeyRestrictions(2 * 10**9, "monthly", expires_at, ["retired"])


def test_an_empty_form_removes_every_limit(owner, model):
    change(owner, budget="2", expires_on="2100-01-01", allowed_models=["tiny"])
    assert element(owner.browser.get(f"/keys/{owner.key.pk}/"), "id_budget")["value"] == "2.00"
    change(owner, budget="")
    assert key_limits.read(ApiKey.objects.get()) == KeyRestrictions(allowed_models=[])


def test_neither_a_strangers_key_nor_a_revoked_one_can_be_changed(owner, stranger):
    assert stranger.browser.post(f"/keys/{owner.key.pk}/", {"budget": "1"}).status_code == 404
    api_keys.revoke(owner.key, owner.user)
    assert "cannot be changed" in text(change(owner, budget="1"))
    assert key_limits.read(owner.key).budget_nanos is None


def test_a_keys_rate_limits_are_set_listed_and_cleared(owner):
    listed = text(change(owner, requests_per_minute="60", tokens_per_minute=" 1,000,000 "), "keys")
    assert "At most 60 requests a minute, 1,000,000 tokens a minute" in listed
    assert element(owner.browser.get(f"/keys/{owner.key.pk}/"), "id_tokens_per_minute")["value"] == "1,000,000"
    assert "At most" not in text(change(owner), "keys")
