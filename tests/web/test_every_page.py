import contextvars

import pytest
from django.contrib.staticfiles import finders

from draftline.catalogue import offers
from draftline.core import request_ids
from tests.web.reading import elements, text

FOR_VISITORS = [
    "/",
    "/models/",
    "/quickstart/",
    "/reference/",
    "/status/",
    "/invitations/wrong/",
    "/sso/",
    "/accounts/3rdparty/login/error/",
    "/accounts/login/",
    "/accounts/signup/",
    "/accounts/inactive/",
    "/accounts/confirm-email/",
    "/accounts/confirm-email/wrong/",
    "/accounts/password/reset/",
    "/accounts/password/reset/done/",
    "/accounts/password/reset/key/1-wrong/",
    "/accounts/password/reset/key/done/",
    "/nowhere/",
]
FOR_MEMBERS = [
    "/",
    "/keys/",
    "/credits/",
    "/limits/",
    "/privacy/",
    "/statements/",
    "/playground/",
    "/requests/",
    "/team/",
    "/team/sso/",
    "/console/",
    "/accounts/2fa/",
    "/accounts/3rdparty/",
    "/accounts/email/",
    "/accounts/logout/",
    "/accounts/password/change/",
    "/accounts/reauthenticate/",
    "/admin/",
    "/nowhere/",
]


def assert_in_our_design(page):
    assert "default-src 'self'" in page["content-security-policy"]
    found = elements(page)
    files = [each.get("src") or each.get("href") for each in found if each["tag"] in ("script", "link", "img")]
    assert "/static/draftline/css/theme.css" in files
    assert all(finders.find(file.removeprefix("/static/")) for file in files if file)
    for each in found:
        assert each["tag"] != "style" and not any(name == "style" or name.startswith("on") for name in each)
        assert each["tag"] != "script" or "src" in each or each["type"] == "application/json"


@pytest.mark.parametrize("address", FOR_VISITORS)
def test_a_visitors_page_is_in_our_design(client, model, mail, address):
    assert_in_our_design(client.get(address, follow=True))


@pytest.mark.parametrize("address", FOR_MEMBERS)
def test_a_members_page_is_in_our_design_with_the_balance_in_its_header(owner, model, mail, address):
    owner.give("5")
    owner.spend()
    page = owner.browser.get(address, follow=True)
    assert_in_our_design(page)
    assert text(page, "balance") == "$4.9998"


def test_a_crash_gets_our_page_without_the_database(client, monkeypatch):
    monkeypatch.setattr(offers, "on_offer", lambda: 1 / 0)
    client.raise_request_exception = False
    page = contextvars.Context().run(lambda: request_ids.current.set("req_1") and client.get("/"))
    assert (page.status_code, text(page, "request-id")) == (500, "req_1")
    assert "Something went wrong on our side" in text(page)
    assert_in_our_design(page)


def test_a_wrong_host_gets_our_page(client, settings, db):
    settings.ALLOWED_HOSTS = ["llm.example.com"]
    page = client.get("/")
    assert page.status_code == 400
    assert "not understood" in text(page)


def test_the_favicon_is_found_at_its_customary_address(client):
    assert finders.find(client.get("/favicon.ico").url.removeprefix("/static/"))
