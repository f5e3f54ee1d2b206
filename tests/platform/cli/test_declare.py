"""What a command, or the Helm chart's job, does not name stays as it is."""

import json

import pytest

from draftline.catalogue import aliases, offers
from draftline.catalogue.models import Model
from draftline.core.errors import DraftlineError
from draftline.fleet.models import Pool
from draftline.fleet.pools import join_tokens
from draftline.fleet.workers import adding
from tests.support.admin_commands import admin

USD = 10**9
TOKEN = "joining-" * 4
pytestmark = pytest.mark.usefixtures("tiny_offer")


def values(output="2", cached="0.5", pools=("gpu-a",), max_workers="4", key="first"):
    """As the chart writes them."""
    pool = {"options": {"--max-workers": max_workers, "--weight": "100"}, "fallback": False}
    terms = ["--context-length", "99", "--input-price", "1", "--output-price", output]
    model = {"terms": terms + ["--cached-input-price", cached] * bool(cached), "pools": pools}
    return json.dumps({"pools": {name: pool | {"tokenKey": key} for name in pools}, "models": {"big": model}})


def prices():
    columns = ("input_price_nanos", "cached_input_price_nanos", "output_price_nanos")
    return [nanos and nanos / USD for nanos in Model.objects.values_list(*columns).get(name="big")]


@pytest.fixture(autouse=True)
def _tokens(monkeypatch):
    for letter in "AB":
        monkeypatch.setenv(f"DRAFTLINE_JOIN_TOKEN_GPU_{letter}", TOKEN + letter)


def test_add_model_keeps_what_it_does_not_name(owner):
    terms = ["--input-price", 100, "--output-price", 200, "--context-length", 99]
    admin("add-model", "big", "--pool", "one", *terms, "--cached-input-price", 25, "--private-to", owner.user.email)
    admin("add-model", "big", "--pool", "two", *terms)
    admin("add-model", "big", "--pool", "three")
    model = offers.find_model("big")
    assert (prices(), model.is_private, model.pools.count(), model.price_changes.count()) == (
        [100, 25, 200],
        True,
        3,
        1,
    )
    admin("set-model", "big", "--cached-input-price", "")
    assert prices() == [100, None, 200]
    with pytest.raises(DraftlineError, match="a new one needs --output-price, --context-length"):
        admin("add-model", "bgi", "--pool", "one", "--input-price", 1)


def test_a_declared_discount_applies_and_taking_it_out_brings_back_half_price():
    admin("declare", values().replace('"--context-length"', '"--discount", "0", "--context-length"'))
    assert offers.find_model("big").discount_percent == 0
    admin("declare", values())
    assert offers.find_model("big").discount_percent == 50


def test_an_upgrade_applies_what_changed_in_the_values_and_keeps_what_staff_changed():
    admin("declare", values())
    assert (prices(), join_tokens.pool_of(TOKEN + "A").max_workers) == ([1, 0.5, 2], 4)
    admin("set-model", "big", "--input-price", 7)
    admin("set-pool", "gpu-a", "--weight", 5, "--fallback")
    staffs_token = admin("rotate-token", "gpu-a")["token"]
    assert admin("declare", values()) == {"applied": {}}

    admin("declare", values(output="3", cached="", pools=["gpu-a", "gpu-b"], max_workers="6"))
    pool = join_tokens.pool_of(staffs_token)
    assert (prices(), pool.weight, pool.is_fallback, pool.max_workers) == ([7, None, 3], 5, True, 6)
    admin("remove-model", "big", "--pool", "gpu-b")
    admin("declare", values(output="4", pools=["gpu-a", "gpu-b"], key="second"))
    assert offers.find_model("big").pools.get() == join_tokens.pool_of(TOKEN + "A")


def test_the_first_upgrade_compares_with_what_the_last_release_declared():
    admin("add-pool", "gpu-a", "--max-workers", 9)
    admin("add-model", "big", "--pool", "gpu-a", "--input-price", 7, "--output-price", 2, "--context-length", 99)
    for _ in range(2):
        admin("declare", values(output="3"), "--before", values())
        assert (prices(), Pool.objects.get(name="gpu-a").max_workers) == ([7, None, 3], 9)


def test_a_renamed_model_is_still_asked_for_by_the_name_that_its_workers_know():
    adding.register("http://gpu-1.test:8001", "main", None)
    offers.save_model(model := offers.find_model("tiny"), None, name="small")
    assert Pool.objects.get().served_model == "tiny"
    Pool.objects.update(served_model="")
    offers.offer_model("other", "main", None, input_price_nanos=1, output_price_nanos=1, context_length=9)
    with pytest.raises(DraftlineError, match="a pool of its own"):
        offers.save_model(model, None, name="smaller")


@pytest.mark.parametrize("has_alias", [False, True])
def test_a_renamed_model_follows_its_entry_under_either_name(owner, has_alias):
    def declared():
        columns = "name", "is_private", "input_price_nanos", "output_price_nanos"
        return list(Model.objects.exclude(name="tiny").values_list(*columns))

    admin("declare", values())
    admin("set-model", "big", "--private-to", owner.user.email, "--input-price", 7)
    offers.save_model(offers.find_model("big"), None, name="big-v1")
    if has_alias:
        aliases.point("big", "big-v1", None)
    admin("declare", values(output="3", pools=["gpu-a", "gpu-b"]))
    assert (declared(), offers.find_model("big-v1").pools.count()) == ([("big-v1", True, 7 * USD, 3 * USD)], 2)
    admin("declare", values(output="4").replace('"big"', '"big-v1"'))
    assert declared() == [("big-v1", True, 7 * USD, 4 * USD)]


def test_a_removed_model_stays_removed_until_it_enters_the_values_anew():
    admin("declare", values())
    offers.remove_model(offers.find_model("big"), None)
    assert admin("declare", values(output="3")) == {"applied": {}}
    assert not Model.objects.filter(name="big").exists()
    admin("declare", json.dumps(json.loads(values()) | {"models": {}}))
    admin("declare", values(output="3"))
    assert prices() == [1, 0.5, 3]
