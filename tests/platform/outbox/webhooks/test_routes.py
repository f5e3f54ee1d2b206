import json
import threading

import pytest
from django.test import Client
from standardwebhooks import Webhook

from draftline.accounts import tokens
from draftline.outbox.models import WebhookDelivery, WebhookEndpoint
from draftline.outbox.webhooks import addresses, endpoints, events, sending
from draftline.teams import closing, export
from tests.support.receivers import PRIVATE, PUBLIC

ALL = "/api/v1/webhooks"


@pytest.fixture
def call(developer, names):
    secret = tokens.create(developer.member, "Deploy", ["webhooks:write"])[1]
    client = Client(headers={"authorization": f"Bearer {secret}"})

    def call(method, path, status=200, **body):
        response = client.generic(method, path, json.dumps(body) if body else "", "application/json")
        assert response.status_code == status, response.text
        return response.content and response.json()["error" if status >= 400 else "data"]

    return call


@pytest.mark.postgres
def test_an_endpoints_life(call, owner, receiver):
    made = call(
        "POST", ALL, 201, url=f" {receiver.url}/token-in-path ", event_types=["balance.low", "batch.failed"] * 2
    )
    one, secret = f"{ALL}/{made['id']}", made.pop("secret")
    assert call("GET", ALL) == [call("GET", one)] == [made]
    assert (made["url"], made["event_types"]) == (f"{receiver.url}/token-in-path", ["batch.failed", "balance.low"])

    test = call("POST", f"{one}/test", 202)
    assert (test["status"], test["attempts"], test["event"]["type"]) == ("waiting", [], "webhook.test")
    sending.send_due()
    [logged] = call("GET", f"{one}/deliveries?status=delivered")
    assert logged["event"] == Webhook(secret).verify(receiver.posts[0].body, receiver.posts[0].headers)
    assert [(each["status_code"], each["error"]) for each in logged["attempts"]] == [(204, None)]
    assert logged["next_attempt_at"] is None and call("GET", f"{one}/deliveries?status=failed") == []

    rotated = call("POST", f"{one}/rotate")
    assert rotated["secret"] != secret and rotated["old_secret_ends_at"]
    assert call("PATCH", one, url=f"{receiver.url}/token-too")["event_types"] == made["event_types"]
    assert call("POST", f"{one}/deliveries/{logged['id']}/resend", 202)["status"] == "waiting"
    assert call("PATCH", one, enabled=False, event_types=[])["event_types"] == []
    assert "Enable it first" in call("POST", f"{one}/test", 409)["message"]
    sending.send_due()
    assert len(receiver.posts) == 1
    call("PATCH", one, enabled=True)
    sending.send_due()
    assert [post.body for post in receiver.at("/token-too")] == [receiver.posts[0].body]

    call("DELETE", one, 204)
    assert call("GET", ALL) == [] and not WebhookDelivery.objects.exists()
    audited = list(owner.organisation.events.filter(action__startswith="webhook.").order_by("pk").values())
    assert [each["action"][8:] for each in audited] == ["created", "rotated", *["changed"] * 3, "deleted"]
    assert "token-" not in str(audited) and "whsec_" not in str(audited)


def test_a_url_that_nothing_could_be_sent_to_is_refused_with_the_cause(call, names):
    names["inner.hooks.test"] = PRIVATE
    private = ["127.0.0.1", "localhost", "inner.hooks.test", "unknown.hooks.test", "[::1]", "[::ffff:127.0.0.1]"]
    causes = dict.fromkeys([f"https://{host}/" for host in private], "not on the public internet")
    causes |= dict.fromkeys([f"http://{PUBLIC}/", PUBLIC, "javascript:alert(1)"], "must begin with https://")
    broken = ["", "/path", "[", f"{PUBLIC}:99999", f"{PUBLIC}:0", f"{PUBLIC}:x", f"{PUBLIC}/a b", f"{PUBLIC}/a\r\nb:c"]
    causes |= dict.fromkeys([f"https://{rest}" for rest in [*broken, "[:]/"]], "not a valid URL")
    causes |= {f"https://me:pass@{PUBLIC}/": "user or a password", f"https://{PUBLIC}/{'a' * 2048}": "2,048 characters"}
    one = f"{ALL}/{call('POST', ALL, 201, url=f'https://{PUBLIC}/')['id']}"
    for url, cause in causes.items():
        for error in (call("POST", ALL, 400, url=url), call("PATCH", one, 400, url=url)):
            assert error["param"] == "url" and cause in error["message"], url
    assert WebhookEndpoint.objects.get().url == f"https://{PUBLIC}/"


def test_a_slow_name_server_holds_up_no_saving(call, names, monkeypatch):
    monkeypatch.setattr(addresses, "LOOKUP_SECONDS", 0.01)
    answered = threading.Event()
    names["slow.hooks.test"] = lambda: answered.wait(30) and PUBLIC
    assert call("POST", ALL, 201, url="https://slow.hooks.test/")["enabled"]
    answered.set()


def test_other_mistakes_name_their_field(call):
    url = f"https://{PUBLIC}/"
    error = call("POST", ALL, 400, url=url, event_types=["batch.done"])
    assert error["param"] == "event_types" and "batch.completed" in error["message"]
    assert call("POST", ALL, 400, url=url, events=[])["param"] == "events"
    assert call("POST", ALL, 400, event_types=[])["param"] == "url"
    one, *_ = [f"{ALL}/{call('POST', ALL, 201, url=url)['id']}" for _ in range(endpoints.MAX_ENDPOINTS)]
    assert "at most 10 endpoints" in call("POST", ALL, 409, url=url)["message"]
    assert call("POST", f"{one}/rotate", 400, overlap_hours=169)["param"] == "overlap_hours"
    assert call("GET", f"{one}/deliveries?status=lost", 400)["param"] == "status"


def test_another_organisations_delivery_cannot_be_resent(call, stranger):
    endpoints.create(stranger.member, f"https://{PUBLIC}/")
    events.publish(stranger.organisation.pk, "batch.failed", {}, key="theirs")
    mine = call("POST", ALL, 201, url=f"https://{PUBLIC}/")["id"]
    assert (
        call("POST", f"{ALL}/{mine}/deliveries/{WebhookDelivery.objects.get().pk}/resend", 404)["code"] == "not_found"
    )


@pytest.mark.postgres
def test_they_are_exported_without_their_secrets_and_go_when_the_organisation_closes(owner, stranger):
    for member in (stranger, owner):
        endpoint, secret = endpoints.create(member.member, f"https://{PUBLIC}/{member.organisation.slug}")
        events.publish(member.organisation.pk, "batch.failed", {"id": "batch_1"}, key=member.organisation.slug)
    file = b"".join(export.for_owner(owner.member)).decode()
    records = [each for each in map(json.loads, file.splitlines()) if each["type"].startswith("webhook_")]
    assert [each.get("url") or each["event_type"] for each in records] == [endpoint.url, "batch.failed"]
    assert secret not in file and endpoint.sealed_secret not in file
    closing.close_organisation(owner.member)
    assert WebhookDelivery.objects.get().endpoint == WebhookEndpoint.objects.get() != endpoint
