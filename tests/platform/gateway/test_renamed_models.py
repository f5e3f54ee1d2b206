"""Keys, notices and reports follow a model, not its name."""

from datetime import timedelta
from importlib import import_module

import pytest
from django.apps import apps
from django.db import connection, transaction
from django.utils import timezone

from draftline.accounts.models import ApiKey
from draftline.catalogue import aliases, announcements, offers
from draftline.catalogue.models import Model
from draftline.keys import key_limits
from draftline.usage import rollups
from draftline.usage.models import Receipt
from tests.support.calls import answer

pytestmark = pytest.mark.postgres


@pytest.fixture(autouse=True)
def _always_fresh(monkeypatch):
    monkeypatch.setattr("draftline.gateway.lookups.FRESH_SECONDS", 0)


def offer(name):
    offers.offer_model(name, "main", None, input_price_nanos=1, output_price_nanos=1, context_length=999)
    return Model.objects.get(name=name)


def rename(old, new):
    Model.objects.filter(name=old).update(name=new)


def allowed(api):
    return api.get("/v1/key")["allowed_models"], [model["id"] for model in api.get("/v1/models")]


def test_a_keys_limit_follows_the_model_and_not_a_later_one_of_its_name(api, owner):
    key_limits.change(owner.key, None, allowed_models=["tiny"])
    rename("tiny", "small")
    aliases.point("default", "small", None)
    offer("tiny")
    assert [api.chat(model=name).status_code for name in ("small", "default", "tiny")] == [200, 200, 403]
    assert "only small." in answer(api.chat()).error["message"]
    assert allowed(api) == (["small"], ["small"])
    key_limits.change(owner.key, None, allowed_models=["default", "tiny"])
    assert allowed(api) == (["small", "tiny"], ["small", "tiny"])


def test_a_key_whose_only_model_was_removed_is_allowed_no_other(api, owner):
    key_limits.change(owner.key, None, allowed_models=["tiny"])
    offers.remove_model(Model.objects.get(), None)
    assert allowed(api) == (["tiny"], [])
    offer("tiny")
    key_limits.change(owner.key, None, allowed_models=api.get("/v1/key")["allowed_models"], requests_per_minute=9)
    assert allowed(api) == (["tiny (removed)"], [])
    assert "no longer on offer" in answer(api.chat()).error["message"]


def test_a_key_is_not_sent_to_a_successor_that_it_may_not_use(api, owner):
    key_limits.change(owner.key, None, allowed_models=["tiny"])
    Model.objects.filter(name="tiny").update(successor=offer("next"), retires_at=timezone.now() - timedelta(seconds=1))
    assert "allow it the successor, next, on the Keys page" in answer(api.chat()).error["message"]
    key_limits.change(owner.key, None, allowed_models=["tiny", "next"])
    assert "Use its successor, next." in answer(api.chat()).error["message"]
    assert api.chat(model="next").ok


def test_an_upgrade_tells_a_renamed_model_from_a_later_one_of_its_name(api, owner):
    key_limits.change(owner.key, None, allowed_models=["tiny"])
    first, earlier = Model.objects.get(), owner.spend()
    offers.save_model(first, None, name="small")
    second, later = offer("tiny"), owner.spend()
    with transaction.atomic():
        if connection.vendor == "postgresql":  # so that the trigger of a later migration does not run
            connection.cursor().execute("SET LOCAL session_replication_role = replica")
        ApiKey.objects.update(allowed_models=["tiny"])  # as the first release stored these
    Receipt.objects.update(model_id=0)
    import_module("draftline.usage.migrations.0010_fill_model_ids").fill(apps, None)
    assert allowed(api) == (["small"], ["small"])
    assert dict(Receipt.objects.values_list("pk", "model_id")) == {earlier.pk: first.pk, later.pk: second.pk}


@pytest.mark.parametrize("is_rolled_up", [False, True])
def test_reports_and_notices_follow_it(api, owner, stranger, is_rolled_up):
    def requests_by_model(**query):
        groups = owner.browser.get("/api/v1/usage", query).json()["data"]["groups"]
        return {group["model"]: group["requests"] for group in groups}

    def found(name):
        return [each["model"] for each in owner.browser.get("/api/v1/requests", {"model": name}).json()["data"]]

    assert api.chat().ok
    rename("tiny", "small")
    assert api.chat(model="small").ok
    assert found("tiny") == ["small", "tiny"]
    later = offer("tiny")
    assert not announcements.users_of(later, timezone.now())
    assert api.chat().ok
    if is_rolled_up:
        rollups.roll_up()
    for group_by in ("model", "model,tag"):
        assert requests_by_model(group_by=group_by) == {"small": 2, "tiny": 1}
        assert requests_by_model(group_by=group_by, model="small") == {"small": 2}
    assert (found("small"), found("tiny")) == (["small", "tiny"], ["tiny"])
    assert list(announcements.users_of(Model.objects.get(name="small"), timezone.now())) == [owner.organisation]
    offers.remove_model(later, None)
    assert (requests_by_model(group_by="model", model="tiny"), found("tiny")) == ({"tiny": 1}, ["tiny"])
