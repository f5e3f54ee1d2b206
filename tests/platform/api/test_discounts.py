from datetime import timedelta

import pytest
from django.utils import timezone

from draftline.accounts.models import AuditEvent
from draftline.catalogue import access, offers, price_changes, price_history
from draftline.catalogue.models import PriceChange
from draftline.catalogue.snapshot import load_fleet
from draftline.core.errors import DraftlineError
from tests.support.admin_commands import admin
from tests.web.conftest import model  # noqa: F401
from tests.web.reading import edit, text

pytestmark = pytest.mark.usefixtures("model")

TOMORROW = timezone.now() + timedelta(days=1)


def in_force():
    return load_fleet().offer("tiny", access.VISITOR).discount_percent


def published(owner):
    return owner.program.get("/v1/models/tiny").json()


def test_a_model_is_half_price_at_first_and_both_prices_are_published(owner, client):
    listed = published(owner)
    assert (listed["discount_percent"], listed["pricing"]["completion"]) == (50, "0.0000004")
    assert listed["discounted_pricing"]["completion"] == "0.0000002"
    page = text(client.get("/models/"))
    assert "Output $0.40" in page and '"flex": input $0.05, cached input $0.05, output $0.20.' in page
    admin("set-model", "tiny", "--discount", 0)
    assert "% off" not in text(client.get("/models/"))


def test_staff_set_it_wherever_they_set_prices_and_it_is_logged(staff):
    pk = offers.find_model("tiny").pk
    edit(staff.browser, f"/console/models/{pk}/", discount_percent=60)
    assert in_force() == 60 and "60%" in text(staff.browser.get("/console/models/"), "offers")
    changed = staff.browser.patch(f"/api/v1/models/{pk}", {"discount_percent": 70}, "application/json")
    assert changed.json()["data"]["discount_percent"] == in_force() == 70
    assert admin("set-model", "tiny", "--discount", 100)["discount_percent"] == 100 and load_fleet().has_free_input
    logged = AuditEvent.objects.filter(action="model.changed").order_by("pk")
    assert [event.details["changes"] for event in logged] == [{"discount_percent": each} for each in (60, 70, 100)]
    assert [each["discount_percent"] for each in admin("list-prices", "tiny")["prices"]] == [50, 60, 70, 100]


@pytest.mark.parametrize("percent", [-1, 101])
def test_it_is_from_0_to_100(staff, percent):
    tiny = offers.find_model("tiny")
    refused = staff.browser.patch(f"/api/v1/models/{tiny.pk}", {"discount_percent": percent}, "application/json")
    assert (refused.status_code, refused.json()["error"]["param"]) == (400, "discount_percent")
    with pytest.raises(DraftlineError, match="discount percent"):
        price_changes.schedule(tiny, None, starts_at=TOMORROW, discount_percent=percent)


def test_a_smaller_one_is_scheduled_as_a_rise_is_and_starts_with_no_job(owner, client):
    admin("schedule-price", "tiny", "--starts-at", f"{TOMORROW:%Y-%m-%d}", "--discount", 25)
    [coming] = published(owner)["price_changes"]
    assert (in_force(), coming["discount_percent"], coming["discounted_pricing"]["completion"]) == (50, 25, "0.0000003")
    assert "The discount will be 25%." in text(client.get("/models/"))
    with pytest.raises(DraftlineError, match="would undo this"):
        admin("set-model", "tiny", "--discount", 40)
    PriceChange.objects.filter(is_applied=False).update(starts_at=timezone.now())
    for _ in ("before the job", "after it"):
        assert in_force() == published(owner)["discount_percent"] == 25
        price_history.apply_all_due()
    assert admin("schedule-price", "tiny", "--starts-at", "2199-01-01", "--input-price", 1)["discount_percent"] == 25
