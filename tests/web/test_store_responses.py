import pytest
from django.utils import timezone

from draftline.core import request_ids
from draftline.stored_responses import stores
from draftline.stored_responses.models import StoredTurn
from tests.web.reading import element, text


def store_one(owner):
    turn = StoredTurn(request_ids.new_request_id(), owner.organisation.pk, size=3 << 19, created_at=timezone.now())
    assert stores.add(turn)


def press(person, name, **fields):
    return person.browser.post(f"/privacy/responses/{name}/", fields, follow=True)


def test_an_owner_shortens_the_days_deletes_all_and_switches_off_and_on(owner, settings):
    settings.STORED_RESPONSES_MIB = 1024
    store_one(owner)
    page = owner.browser.get("/privacy/")
    assert (text(page, "store-switch"), element(page, "store-switch")["aria-checked"]) == ("Store responses", "true")
    assert text(page, "stored") == "1 response is stored, in 1.5 MiB of your 1,024 MiB."
    assert text(press(owner, "days", days=7), "store-state") == "On, for 7 days"
    assert text(press(owner, "delete"), "stored").startswith("0 responses are stored, in 0 KiB")
    store_one(owner)
    assert element(press(owner, "off"), "store-switch")["aria-checked"] == "false"
    assert not StoredTurn.objects.exists()
    assert text(press(owner, "on"), "store-state") == "On, for 30 days"
    log = text(owner.browser.get("/team/audit-log/"), "events")
    for said in ("Stored responses days setdays: 7", "Stored responses deleted", "Stored responses switched off"):
        assert said in log


@pytest.mark.parametrize("days", ["0", "31", "", "1.5", "many"])
def test_days_that_are_out_of_range_change_nothing(owner, days):
    page = press(owner, "days", days=days)
    assert "for 1 to 30 days" in text(page) and text(page, "store-state") == "On, for 30 days"


def test_a_page_that_is_out_of_date_stores_no_more_than_another_owner_chose(owner):
    stores.choose(owner.member, 2)
    assert text(press(owner, "on"), "store-state") == "On, for 2 days"
    stores.choose(owner.member, None)
    assert text(press(owner, "days", days=9), "store-state") == "Off"


def test_another_member_sees_the_store_and_has_nothing_to_press(owner, developer):
    store_one(owner)
    page = developer.browser.get("/privacy/")
    assert "disabled" in element(page, "store-switch") and "1 response is stored" in text(page, "stored")
    assert "Delete all" not in text(page) and "Save days" not in text(page)
