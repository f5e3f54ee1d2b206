import pytest
from standardwebhooks import Webhook

from draftline.outbox.models import WebhookEndpoint
from draftline.outbox.webhooks import endpoints, events, sending
from tests.support.receivers import names, receiver  # noqa: F401 - fixtures
from tests.web.reading import edit, edit_form, elements, once, submit, text
from tests.web.test_every_page import assert_in_our_design


@pytest.fixture
def server(receiver):  # noqa: F811
    return receiver


@pytest.fixture
def address(owner, server):
    return f"/webhooks/{endpoints.create(owner.member, f'{server.url}/')[0].pk}/"


def test_a_secret_is_shown_once_and_verifies_the_test_event(developer, server):
    form = {"once": once(developer.browser.get("/webhooks/")), "url": server.url, "event_types": ["balance.low"]}
    secret = text(developer.browser.post("/webhooks/", form), "secret")
    again = developer.browser.post("/webhooks/", form, follow=True)
    assert "already added" in text(again) and secret not in again.text
    address = f"/webhooks/{WebhookEndpoint.objects.get(event_types=['balance.low']).pk}/"

    waiting = developer.browser.post(f"{address}test/", follow=True)
    assert "Waiting" in text(waiting, "deliveries") and "data-refreshed" in waiting.text
    sending.send_due()
    assert Webhook(secret).verify(server.posts[0].body, server.posts[0].headers)["type"] == "webhook.test"
    log = developer.browser.get(address)
    assert "Delivered It answered 204 in" in text(log, "deliveries") and "data-refreshed" not in log.text
    assert secret not in log.text
    assert_in_our_design(log)

    rotated = text(submit(developer.browser, f"{address}rotate/", overlap_hours=24), "secret")
    assert rotated.startswith("whsec_") and rotated != secret
    assert "The old secret signs too" in text(developer.browser.get(address))


def test_a_refusal_is_shown_beside_the_form(owner, server, address, monkeypatch):
    assert "not on the public internet" in text(
        submit(owner.browser, "/webhooks/", url="https://localhost/"), "id_url_error"
    )
    assert "must begin with https" in text(edit(owner.browser, f"{address}edit/", url="hooks.test"), "id_url_error")
    monkeypatch.setattr(endpoints, "MAX_ENDPOINTS", 1)
    assert "Delete one first" in text(submit(owner.browser, "/webhooks/", url=server.url))


def test_an_edit_changes_only_what_was_typed(owner, server, address):
    opened = edit_form(owner.browser.get(f"{address}edit/"))
    edit(owner.browser, f"{address}edit/", url=f"{server.url}/<script>")
    page = owner.browser.post(f"{address}edit/", opened | {"event_types": ["batch.failed"]}, follow=True)
    assert f"{server.url}/<script> Eventsbatch.failed" in text(page, "endpoint")
    assert "Every event" in text(edit(owner.browser, f"{address}edit/", event_types=[]), "endpoint")


def test_the_log_says_why_an_endpoint_is_off_and_resends_once_it_is_enabled(owner, server, address):
    server.answers["/"] = 410, {}
    events.publish(owner.organisation.pk, "batch.completed", {"id": "<b>batch_1"}, key="batch_1")
    sending.send_due()
    assert "Switched off" in text(owner.browser.get("/webhooks/"), "endpoints")
    page = owner.browser.post(f"{address}test/", follow=True)
    assert all(each in text(page) for each in ("Enable it first", "It answered 410 Gone.", "<b>batch_1"))

    server.answers.clear()
    page = owner.browser.post(f"{address}enable/", follow=True)
    [resend] = [each["action"] for each in elements(page) if each["tag"] == "form" and each["text"] == "Resend"]
    owner.browser.post(resend)
    sending.send_due()
    assert len(server.posts) == 2
    assert "Paused" in text(owner.browser.post(f"{address}pause/", follow=True), "endpoint")
    assert "None yet" in text(owner.browser.post(f"{address}delete/", follow=True), "endpoints")


def test_a_longer_log_takes_no_more_queries(owner, address, queries_of):
    def after(keys):
        for key in keys:
            events.publish(owner.organisation.pk, "batch.completed", {}, key=key)
        return queries_of(owner.browser, address), queries_of(owner.browser, f"/api/v1{address}deliveries")

    after("a")
    assert after("b") == after("cdefg")
