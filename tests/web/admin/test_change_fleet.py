import pytest

from draftline.accounts.models import AuditEvent
from draftline.fleet.models import Model, Pool, Worker
from tests.web.reading import element, text


def terms(model, **changes):
    prices = {"input_price_nanos": "0.10", "output_price_nanos": "0.40"}
    return {"name": "tiny", "context_length": 8192, "pools": model.pools.get().pk, "enabled": "on", **prices, **changes}


def test_prices_are_shown_and_typed_in_dollars_for_a_million_tokens(staff, model):
    address = f"/admin/fleet/model/{model.pk}/change/"
    assert element(staff.browser.get(address), "id_output_price_nanos")["value"] == "0.40"
    staff.browser.post(address, terms(model, input_price_nanos="0", output_price_nanos="$1.25"))
    model.refresh_from_db()
    assert (model.input_price_nanos, model.output_price_nanos) == (0, 1_250_000_000)
    changes = AuditEvent.objects.get(action="model.changed").details["changes"]
    assert changes == {"input_price_nanos": 0, "output_price_nanos": 1_250_000_000}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"name": "TINY"}, "already exists"),
        ({"name": "new", "input_price_nanos": "-1"}, "negative"),
        ({"name": "new", "context_length": "9" * 30}, "less than"),
    ],
)
def test_a_bad_model_is_refused(staff, model, changes, cause):
    assert cause in staff.browser.post("/admin/fleet/model/add/", terms(model, **changes)).text
    assert Model.objects.count() == 1


def test_a_workers_address_is_tidied_so_that_it_cannot_be_added_twice(staff, model):
    def add(url):
        return staff.browser.post(
            "/admin/fleet/worker/add/", {"url": url, "pool": model.pools.get().pk, "max_concurrency": 0}
        )

    add(" http://LOCALHOST:8001/v1/ ")
    assert "already exists" in text(add("http://localhost:8001/"), "id_url_error")
    assert "looks like" in text(add("localhost"), "id_url_error")
    assert Worker.objects.get().url == "http://localhost:8001"


def test_removing_a_pool_is_recorded(staff):
    staff.browser.post("/admin/fleet/pool/add/", {"name": "spare"})
    selection = {"action": "delete_selected", "_selected_action": Pool.objects.get().pk, "post": "yes"}
    staff.browser.post("/admin/fleet/pool/", selection)
    assert not Pool.objects.exists()
    assert AuditEvent.objects.get(action="pool.removed").details == {"name": "spare"}
