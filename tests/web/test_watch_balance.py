from datetime import timedelta

import pytest
from django.utils import timezone

from tests.web.reading import element, text


def seen(page):
    return element(page, "seen")["value"]


def test_while_nothing_changes_a_poll_is_empty_and_cheap(owner, stranger, queries_of):
    address = f"/live/?page=overview&seen={seen(owner.browser.get('/'))}"
    stranger.give("5")
    stranger.spend()
    owner.browser.defaults["HTTP_HX_REQUEST"] = "true"  # as a page's poll has it
    assert owner.browser.get(address).status_code == 204
    assert queries_of(owner.browser, address) <= 4  # session, user, organisation, version


@pytest.mark.parametrize(
    ("page", "part", "shown"),
    [("", "balance", "$4.999999999"), ("overview", "requests", "$0.000000001"), ("credits", "ledger", "-$0.000000001")],
)
def test_the_smallest_charge_reaches_an_open_page_once(owner, page, part, shown):
    owner.give("5")
    before = seen(owner.browser.get("/"))
    owner.spend(prompt_tokens=1, completion_tokens=0, input_price_nanos=10**6)
    changes = owner.browser.get("/live/", {"page": page, "seen": before})
    assert shown in text(changes, part)
    assert text(changes, "balance") == "$4.999999999"
    assert owner.browser.get("/live/", {"page": page, "seen": seen(changes)}).status_code == 204


def test_a_free_request_reaches_it_too(owner):
    owner.give("5")
    before = seen(owner.browser.get("/"))
    owner.spend(outcome="failed")
    assert "Failed" in text(owner.browser.get("/live/", {"page": "overview", "seen": before}), "requests")


@pytest.mark.parametrize(("open_page", "back_to"), [("http://testserver/credits/", "/credits/"), ("http://[", "/")])
def test_an_ended_session_sends_the_open_page_to_sign_in(client, db, open_page, back_to):
    answer = client.get("/live/", headers={"hx-request": "true", "hx-current-url": open_page})
    assert answer["hx-redirect"] == f"/accounts/login/?next={back_to}"


def test_an_idle_overview_moves_on_when_its_last_period_has_ended(owner, monkeypatch):
    page, now = owner.browser.get("/?range=week"), timezone.now()
    query = {"page": "overview", "range": "week", "seen": seen(page), "until": element(page, "until")["value"]}
    assert owner.browser.get("/live/", query).status_code == 204
    monkeypatch.setattr(timezone, "now", lambda: now + timedelta(days=1))
    assert element(owner.browser.get("/live/", query), "until")["value"] > query["until"]
