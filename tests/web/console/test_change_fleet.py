from contextlib import closing

import pytest

from draftline.accounts.models import AuditEvent
from draftline.catalogue import aliases, pins
from draftline.catalogue.models import Model, Pin
from draftline.fleet.models import Pool, Worker
from draftline.fleet.pools import pools
from tests.support.scripted_worker import ScriptedWorker
from tests.web.reading import edit, edit_form, text


def test_prices_are_shown_and_typed_in_dollars_and_only_changes_are_logged(staff, model):
    address = f"/console/models/{model.pk}/"
    assert edit_form(staff.browser.get(address))["output_price_nanos"] == ["0.40"]
    edit(staff.browser, address, input_price_nanos="0", output_price_nanos="$1.25")
    changes = AuditEvent.objects.get(action="model.changed").details["changes"]
    assert changes == {"input_price_nanos": 0, "output_price_nanos": 1_250_000_000}


@pytest.mark.parametrize(
    ("field", "typed", "cause"),
    [
        ("name", "TINY", "already exists"),
        ("input_price_nanos", "-1", "negative"),
        ("context_length", "9" * 30, "less than"),
        ("pools", "9" * 30, "hoose"),
        ("private_to", "nobody", "no organisation"),
    ],
)
def test_a_bad_model_is_refused(staff, model, field, typed, cause):
    terms = {"name": "new", "context_length": 8, "input_price_nanos": 1, "output_price_nanos": 1}
    refused = edit(staff.browser, "/console/models/new/", **terms | {"pools": model.pools.get().pk, field: typed})
    assert cause in text(refused, f"id_{field}_error").replace("Select a valid choice", "Choose")
    assert Model.objects.count() == 1


def test_a_model_is_removed_once_no_alias_names_it(staff, model):
    alias, address = aliases.point("latest", "tiny", None), f"/console/models/{model.pk}/remove/"
    assert "The alias latest names it" in staff.browser.post(address, follow=True).text
    aliases.remove(alias, None)
    staff.browser.post(address)
    assert not Model.objects.exists()


def test_a_workers_address_is_tidied_so_that_it_cannot_be_added_twice(staff, model):
    def add(url):
        return edit(staff.browser, "/console/fleet/workers/new/", url=url, pool=model.pools.get().pk)

    with closing(ScriptedWorker()) as worker:
        add(f" {worker.url}/v1/ ")
        assert "already in the pool" in text(add(f"{worker.url}/"), "id_url_error")
    assert "looks like" in text(add("localhost"), "id_url_error")
    assert (Worker.objects.get().url, Pool.objects.get().served_model) == (worker.url, "scripted")


def test_all_of_a_pools_settings_are_saved_or_explained(staff, owner):
    address = f"/console/fleet/pools/{pools.named('main').pk}/settings/"
    edit(staff.browser, address, default_parameters="temperature=0.6, top_k=20", reasoning_efforts="low,high")
    changes = {"default_parameters": {"temperature": 0.6, "top_k": 20}, "reasoning_efforts": ["low", "high"]}
    assert AuditEvent.objects.latest("pk").details == {"name": "main", "changes": changes}
    edit(staff.browser, address, default_parameters="", dedicated_to=owner.user.email)
    assert Pool.objects.values_list("default_parameters", "dedicated_to").get() == ({}, owner.organisation.pk)
    edit(staff.browser, address, dedicated_to="")
    assert Pool.objects.get().dedicated_to is None
    assert "control characters" in text(edit(staff.browser, address, drafter="a\x07b"), "id_drafter_error")
    assert "not a setting" in text(edit(staff.browser, address, default_parameters="hot"))


def test_pins_and_dedication_are_refused_beside_their_fields(staff, owner, stranger):
    pool, address = pools.named("main"), f"/console/organisations/{owner.organisation.pk}/pin/"
    assert "is not one of" in text(edit(staff.browser, address, pool=pool.pk, key=stranger.key.pk), "id_key_error")
    for _ in range(2):
        assert "All its keys, to main" in text(edit(staff.browser, address, pool=pool.pk), "pins")
    refused = edit(staff.browser, f"/console/fleet/pools/{pool.pk}/settings/", dedicated_to=stranger.organisation.slug)
    assert "First unpin" in text(refused, "id_dedicated_to_error")
    staff.browser.post(f"/console/organisations/pins/{Pin.objects.get().pk}/remove/")
    assert owner.organisation.events.filter(action__startswith="pin.").count() == 2


def test_removing_a_pool_is_recorded_with_its_pins(staff, owner):
    pool = pools.named("spare")
    pins.add(owner.organisation, pool, None)
    staff.browser.post(f"/console/fleet/pools/{pool.pk}/remove/")
    assert not Pool.objects.exists()
    assert AuditEvent.objects.get(action="pool.removed").details == {"name": "spare"}
    assert owner.organisation.events.filter(action="pin.removed").exists()
