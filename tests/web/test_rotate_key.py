from django.utils import timezone

from draftline.accounts.models import TemporarySecret
from draftline.keys import key_limits
from tests.web.reading import once, submit, text


def this_key(client, secret):
    return client.get("/v1/key", headers={"authorization": f"Bearer {secret}"}).json().get("data")


def test_the_new_secret_keeps_the_budget_and_the_spend_and_the_old_one_stops(owner, client):
    owner.give("5")
    key_limits.change(owner.key, owner.user, budget_nanos=10**9)
    owner.spend()
    secret = text(submit(owner.browser, f"/keys/{owner.key.pk}/rotate/", overlap_hours=0), "secret")
    assert this_key(client, secret)["budget_remaining"] == 0.9998
    assert this_key(client, owner.secret) is None


def test_the_old_secret_works_through_the_overlap_and_no_longer(owner, client):
    page = submit(owner.browser, f"/keys/{owner.key.pk}/rotate/", overlap_hours=24)
    assert "Its old secret works until" in text(page, "keys") and this_key(client, owner.secret)
    TemporarySecret.objects.update(expires_at=timezone.now())
    assert this_key(client, owner.secret) is None


def test_revoking_ends_both_secrets(owner, client):
    route = f"/api/v1/keys/{owner.key.pk}"
    secret = owner.browser.post(f"{route}/rotate", {"overlap_hours": 1}, "application/json").json()["data"]["secret"]
    owner.browser.delete(route)
    assert this_key(client, secret) is this_key(client, owner.secret) is None
    assert owner.browser.post(f"{route}/rotate", {}, "application/json").status_code == 400


def test_a_reload_does_not_end_the_secret_that_was_just_copied(owner, client):
    address = f"/keys/{owner.key.pk}/rotate/"
    form = {"overlap_hours": 0, "once": once(owner.browser.get(address))}
    secret = text(owner.browser.post(address, form), "secret")
    assert "already rotated" in text(owner.browser.post(address, form, follow=True))
    assert this_key(client, secret)


def test_a_key_shows_when_it_was_last_used(owner):
    assert "Never" in text(owner.browser.get("/keys/"), "keys")
    owner.give("5")
    assert f"{owner.spend().settled_at:%Y-%m-%d %H:%M}" in text(owner.browser.get("/keys/"), "keys")
