"""What a receiver gets, and what follows each of its answers."""

import ssl
from datetime import timedelta
from email.utils import format_datetime

import pytest
from django.db import transaction
from django.utils import timezone
from openai import InvalidWebhookSignatureError, OpenAI
from openai.types import webhooks as typed
from standardwebhooks import Webhook, WebhookVerificationError

from draftline.core import public_http
from draftline.outbox.models import Notice, WebhookDelivery, WebhookEndpoint
from draftline.outbox.webhooks import addresses, deliveries, endpoints, events, outcomes, posting, sending
from tests.support import manual, receivers
from tests.support.receivers import PRIVATE, PUBLIC, Receiver, let_time_pass

pytestmark = pytest.mark.postgres


@pytest.fixture
def hook(owner, receiver):
    endpoint, endpoint.secret = endpoints.create(owner.member, f"{receiver.url}/")
    return endpoint


def publish(person, kind="batch.completed", key="batch_1"):
    events.publish(person.organisation.pk, kind, {"id": key}, key=key)


def attempt():
    """Send what waits, and return the only delivery."""
    let_time_pass()
    sending.send_due()
    return WebhookDelivery.objects.get()


def seconds_to(moment):
    return (moment - timezone.now()).total_seconds()


def test_both_libraries_verify_an_event_and_openais_gives_its_type(owner, receiver, hook):
    kinds = ["completed", "failed", "expired", "cancelled"]
    for kind in kinds:
        publish(owner, f"batch.{kind}", f"batch_“{kind}”")
    sending.send_due()
    client = OpenAI(api_key="unused", webhook_secret=hook.secret)
    for kind, post in zip(kinds, receiver.posts, strict=True):
        event = client.webhooks.unwrap(post.body, post.headers)
        assert type(event) is getattr(typed, f"Batch{kind.title()}WebhookEvent")
        assert (event.id, event.object, event.data.id) == (post.headers["webhook-id"], "event", f"batch_“{kind}”")
        assert type(event).model_validate(post.event).created_at == pytest.approx(timezone.now().timestamp(), abs=60)
        assert Webhook(hook.secret).verify(post.body, post.headers)["timestamp"].endswith("Z")
        assert post.headers["content-type"] == "application/json"
    with pytest.raises(InvalidWebhookSignatureError):
        client.webhooks.unwrap(post.body + b" ", post.headers)


def test_the_manuals_receiver_reads_a_batchs_event_and_one_of_our_own(owner, receiver, hook, monkeypatch, capsys):
    publish(owner)
    events.publish(owner.organisation.pk, "balance.low", {"balance_nanos": 1_500_000_000}, key="low")
    sending.send_due()
    monkeypatch.setenv("DRAFTLINE_API_KEY", owner.secret)
    monkeypatch.setenv("WEBHOOK_SECRET", hook.secret)
    [code], example = manual.examples("docs/api/webhooks.md", "py"), {}
    exec(code, example)
    assert [example["receive"](post.body, post.headers) for post in receiver.posts] == [204, 204]
    assert capsys.readouterr().out == "batch_1 is done\n$1.5 is left\n"
    assert example["receive"](b"{}", receiver.posts[0].headers) == 400


def test_an_event_goes_once_to_each_endpoint_of_its_organisation_that_wants_it(owner, stranger, receiver):
    for person, path, kinds in [
        (owner, "/a%2Fb?token=x%2By%3D", []),
        (owner, "/batches", ["batch.completed"]),
        (owner, "/credit", ["balance.low"]),
        (stranger, "/theirs", []),
    ]:
        endpoints.create(person.member, addresses.check(receiver.url + path), kinds)
    with transaction.atomic():
        publish(owner, key="never true")
        transaction.set_rollback(True)
    for _ in range(2):
        publish(owner)
        sending.send_due()
    assert sorted(post.path for post in receiver.posts) == ["/a%2Fb?token=x%2By%3D", "/batches"]


def test_a_rotation_signs_with_both_secrets_until_its_overlap_ends(owner, receiver, hook):
    def secrets_that_verify():
        deliveries.send_test(hook)
        sending.send_due()
        for secret in secrets:
            try:
                yield Webhook(secret).verify(receiver.posts[-1].body, receiver.posts[-1].headers) and secret
            except WebhookVerificationError:
                continue

    secrets = [hook.secret, endpoints.rotate(hook, owner.member, timedelta(hours=1))]
    assert list(secrets_that_verify()) == secrets
    WebhookEndpoint.objects.update(old_secret_ends_at=timezone.now())
    assert list(secrets_that_verify()) == secrets[1:]
    secrets.append(endpoints.rotate(hook, owner.member, timedelta(0)))
    assert list(secrets_that_verify()) == secrets[2:]
    assert not any(secret[6:] in str(WebhookEndpoint.objects.values().get()) for secret in secrets)


def test_a_secret_under_another_site_key_is_explained_and_a_rotation_mends_it(owner, receiver, hook, settings):
    publish(owner)
    settings.SECRET_KEY = "another"
    assert "Rotate it" in attempt().attempts[0]["error"] and not receiver.posts
    secret = endpoints.rotate(hook, owner.member, timedelta(hours=1))
    assert attempt().status == "delivered"
    assert Webhook(secret).verify(receiver.posts[0].body, receiver.posts[0].headers)


def test_a_failure_is_retried_with_the_same_id_for_three_days_and_can_then_be_resent(owner, receiver, hook):
    receiver.answers["/"] = 500, {}
    publish(owner)
    waits = [seconds_to(attempt().due_at) for _ in outcomes.RETRIES]
    stretches = [wait / retry.total_seconds() for wait, retry in zip(waits, outcomes.RETRIES, strict=True)]
    assert all(0.99 < each < 1.2 for each in stretches[1:]) and len({round(each, 3) for each in stretches}) > 2
    assert sum(waits) > outcomes.SWITCH_OFF_AFTER.total_seconds()
    sending.send_due()
    assert len(receiver.posts) == 9

    assert attempt().status == attempt().status == "failed"
    del receiver.answers["/"]
    deliveries.resend(WebhookDelivery.objects.get())
    sending.send_due()
    delivery = WebhookDelivery.objects.get()
    assert (delivery.status, [each["status_code"] for each in delivery.attempts]) == ("delivered", [500] * 10 + [204])
    assert {(post.headers["webhook-id"], post.body) for post in receiver.posts} == {
        (delivery.event_id, delivery.body.encode())
    }
    assert (delivery.endpoint.failures, delivery.endpoint.failing_since) == (0, None)


def test_a_redirect_is_a_failure_and_is_not_followed(owner, receiver, hook):
    receiver.answers["/"] = 307, {"location": "/elsewhere"}
    publish(owner)
    assert attempt().attempts[0]["error"] == "It answered 307. Redirects are not followed: change the URL."
    assert [post.path for post in receiver.posts] == ["/"]


def test_retry_after_holds_back_all_of_an_endpoints_events(owner, receiver, hook):
    in_an_hour = format_datetime(timezone.now() + timedelta(hours=1), usegmt=True)
    for number, (header, seconds) in enumerate(
        [("600", 600), (in_an_hour, 3600), ("9" * 30, 86_400), ("soon", 0), ("-5", 0), ("1 Jan 99999 0:0", 0)]
    ):
        receiver.answers["/"] = 429, {"retry-after": header}
        publish(owner, key=f"batch_{number}")
        let_time_pass()
        WebhookEndpoint.objects.update(failures=3)
        sending.send_due()
        assert len(receiver.posts) == number + 1
        assert seconds_to(WebhookEndpoint.objects.get().rests_until) == pytest.approx(seconds, abs=30)


def test_410_switches_an_endpoint_off_and_its_events_wait_until_it_is_enabled(owner, receiver, hook):
    receiver.answers["/"] = 410, {}
    publish(owner)
    assert attempt().endpoint.disabled_for == "It answered 410 Gone."
    notice = Notice.objects.get()
    assert notice.to_everyone and "410 Gone" in notice.body and f"/webhooks/{hook.pk}/" in notice.body
    publish(owner, key="batch_2")
    del receiver.answers["/"]
    let_time_pass()
    sending.send_due()
    assert len(receiver.posts) == 1

    endpoints.change(hook, owner.member, enabled=True)
    sending.send_due()
    assert [post.event["data"]["id"] for post in receiver.posts[1:]] == ["batch_1", "batch_2"]
    assert WebhookEndpoint.objects.get().disabled_for == ""


@pytest.mark.parametrize(("failures", "days", "stays_on"), [(9, 3, False), (500, 2, True), (1, 20, True)])
def test_an_endpoint_is_switched_off_after_many_failures_over_days(owner, receiver, hook, failures, days, stays_on):
    receiver.answers["/"] = 503, {}
    WebhookEndpoint.objects.update(failures=failures, failing_since=timezone.now() - timedelta(days=days))
    publish(owner)
    assert attempt().endpoint.enabled == stays_on
    assert Notice.objects.filter(body__contains="It answered 503.").exists() != stays_on


def test_failures_before_days_of_silence_are_forgotten(owner, receiver, hook):
    receiver.answers["/"], long_ago = (503, {}), timezone.now() - timedelta(days=7)
    WebhookEndpoint.objects.update(failures=9, failing_since=long_ago, rests_until=long_ago)
    publish(owner)
    sending.send_due()
    endpoint = WebhookEndpoint.objects.get()
    assert (endpoint.enabled, endpoint.failures) == (True, 1) and endpoint.failing_since > long_ago


def test_a_test_passes_a_backlog_and_is_tried_once(owner, receiver, hook):
    receiver.answers["/"] = 500, {}
    publish(owner)
    WebhookEndpoint.objects.update(failures=9, rests_until=timezone.now() + timedelta(minutes=5))
    assert deliveries.send_test(hook) == deliveries.send_test(hook)
    sending.send_due()
    assert [post.event["type"] for post in receiver.posts] == ["webhook.test"]
    assert dict(hook.deliveries.values_list("event_type", "status")) == {
        "batch.completed": "waiting",
        "webhook.test": "failed",
    }


def test_each_way_of_not_answering_has_its_cause(owner, receiver, hook, monkeypatch):
    def cause(answer):
        receiver.answers["/"] = answer
        return attempt().attempts[-1]["error"]

    publish(owner)
    assert "closed the connection" in cause(lambda handler: None)
    assert "was not HTTP" in cause(lambda handler: handler.wfile.write(b"an inner secret\r\n\r\n"))
    assert "was not HTTP" in cause((200, {"x-huge": "a" * 100_000}))
    with monkeypatch.context() as patch:
        patch.setattr(public_http, "tls", lambda: ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        assert cause((200, {})) == "Its certificate is not valid."
    with monkeypatch.context() as patch:
        patch.setattr(posting, "TIMEOUT_SECONDS", 0.2)
        assert cause(receivers.dribbles) == cause(receivers.stalls) == "It did not answer in 0.2 seconds."
    assert cause(receivers.floods) is None


def test_a_name_that_turns_private_after_it_was_saved_is_never_connected_to(owner, names):
    with Receiver(PRIVATE) as inner:
        names["turns.hooks.test"] = PUBLIC
        endpoints.create(owner.member, addresses.check(inner.named("turns")))
        names["turns.hooks.test"] = PRIVATE
        publish(owner)
        assert attempt().attempts[-1]["error"] == "It is not at a public address that answers."
        WebhookEndpoint.objects.update(url=inner.url)
        assert attempt().attempts[-1]["error"] == "It is not at a public address that answers."
        assert inner.connections == 0


def test_the_log_is_pruned(owner, hook):
    publish(owner, key="old")
    WebhookDelivery.objects.update(created_at=timezone.now() - deliveries.KEPT_FOR)
    publish(owner, key="new")
    deliveries.delete_old()
    assert [event["data"]["id"] for event in receivers.queued_events()] == ["new"]
