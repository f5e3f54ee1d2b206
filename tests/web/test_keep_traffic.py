import pytest

from draftline.tuning.models import Exchange
from tests.support.traffic import keep
from tests.web.reading import text


@pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume")
def test_an_owner_turns_keeping_on_exports_deletes_and_turns_it_off(owner):
    assert text(owner.browser.get("/privacy/"), "state") == "Off"
    assert "less than or equal to 90" in text(owner.browser.post("/privacy/", {"days": 400}))
    assert text(owner.browser.post("/privacy/", {"days": 14}, follow=True), "state") == "On, for 14 days"
    keep(owner, "first", "second")
    assert text(owner.browser.get("/privacy/"), "kept") == "2 requests are kept."
    assert owner.browser.get("/privacy/export/")["content-disposition"] == 'attachment; filename="traffic.jsonl"'
    assert text(owner.browser.post("/privacy/delete/", follow=True), "kept") == "0 requests are kept."
    keep(owner, "third")
    assert text(owner.browser.post("/privacy/stop/", follow=True), "state") == "Off"
    assert not Exchange.objects.exists()


@pytest.mark.parametrize("address", ["/privacy/", "/privacy/export/"])
def test_a_visitor_is_asked_to_sign_in(client, db, address):
    assert client.get(address).url.startswith("/accounts/login/")
