"""What people hear of their account, their team and their models, through a real SMTP conversation."""

from datetime import timedelta
from urllib.parse import urlsplit

import pytest
from allauth.account.models import EmailAddress
from django.test import Client
from django.utils import timezone

from draftline.catalogue import announcements
from draftline.outbox import notices
from draftline.teams import closing, members
from tests.support.people import PASSWORD
from tests.web.reading import element, elements, submit, text
from tests.web.test_own_site import smtp  # noqa: F401
from tests.web.test_second_factor_and_providers import code_of

# ruff: noqa: F811


def verify(*people):
    for each in people:
        EmailAddress.objects.create(user=each.user, email=each.user.email, verified=True, primary=True)


def link_in(message):
    [link] = [word for word in message.get_content().split() if word.startswith("http")]
    return urlsplit(link).path


def test_an_invitee_who_verifies_their_address_in_another_browser_finds_the_invitation(owner, smtp):
    submit(owner.browser, "/team/", email="new@example.com", role="billing")
    laptop, phone = Client(), Client()
    [sign_up] = [
        each["href"]
        for each in elements(laptop.get(link_in(smtp.received[0])))
        if "Create" in each["text"] and "href" in each
    ]
    laptop.post(sign_up, {"email": "new@example.com", "password1": PASSWORD})
    assert laptop.get("/keys/").status_code == 302
    phone.post(link_in(smtp.received[1]))
    page = phone.post("/accounts/login/", {"login": "new@example.com", "password": PASSWORD}, follow=True)
    assert "owner@example.com has invited you to owner" in text(page)
    [link] = [each["href"] for each in elements(page) if each["text"] == "Open the invitation"]
    assert "You have joined owner" in text(phone.post(link, follow=True))
    assert phone.get(link).status_code == 404


def test_an_address_that_is_not_verified_is_shown_no_invitation(owner, client):
    submit(owner.browser, "/team/", email="new@example.com", role="billing")
    page = client.post("/accounts/signup/", {"email": "new@example.com", "password1": PASSWORD}, follow=True)
    assert "First steps" in text(page) and "invited you" not in text(page)


@pytest.mark.parametrize("what", ["removed you from", "closed"])
def test_someone_who_loses_their_organisation_is_told_once(owner, developer, smtp, what):
    verify(owner, developer)
    closing.close_organisation(owner.member) if what == "closed" else members.remove(owner.member, developer.member)
    notices.send_due()
    news = f"owner@example.com {what} the organisation “owner”."
    assert smtp.recipients == ["developer@example.com"] and news in smtp.received[0].get_content()
    assert [news in text(each.browser.get("/")) for each in (owner, developer, developer)] == [False, True, False]


def test_a_changed_password_or_second_factor_is_mailed(transactional_db, owner, smtp):
    verify(owner)
    owner.browser.post("/accounts/reauthenticate/", {"password": PASSWORD})
    secret = element(owner.browser.get("/accounts/2fa/totp/activate/"), "authenticator_secret")["value"]
    owner.browser.post("/accounts/2fa/totp/activate/", {"code": code_of(secret)})
    owner.browser.post("/accounts/2fa/totp/deactivate/")
    new = dict.fromkeys(["password1", "password2"], "another long password")
    owner.browser.post("/accounts/password/change/", {"oldpassword": PASSWORD, **new})
    subjects = [each["subject"].removeprefix("[Draftline] ") for each in smtp.received]
    assert subjects == ["Authenticator App Activated", "Authenticator App Deactivated", "Password Changed"]


def test_a_password_still_changes_while_the_mail_server_is_down(owner, smtp):
    verify(owner)
    smtp.is_down = True
    new = dict.fromkeys(["password1", "password2"], "another long password")
    page = owner.browser.post("/accounts/password/change/", {"oldpassword": PASSWORD, **new}, follow=True)
    assert "Password successfully changed" in text(page) and smtp.connections == 1


def test_a_price_rise_and_a_retirement_are_mailed_once_to_the_models_users(
    owner, developer, stranger, staff, model, smtp
):
    verify(owner, developer, stranger)
    owner.give("5")
    owner.spend()
    soon, route = timezone.now() + timedelta(days=40), f"/api/v1/models/{model.pk}"
    staff.browser.post(f"{route}/prices", {"starts_at": soon.isoformat(), "output_price": "0.9"}, "application/json")
    staff.browser.patch(route, {"retires_at": (soon + timedelta(days=1)).isoformat()}, "application/json")
    for _ in range(2):
        announcements.sweep()
        notices.send_due()
    assert smtp.recipients == ["developer@example.com"] * 2 + ["owner@example.com"] * 2
    rise, retirement = (each.get_content() for each in smtp.received if each["to"] == "owner@example.com")
    assert "Output: $0.90 (from $0.40)" in rise and f"tiny retires on {soon + timedelta(days=1):%Y-%m-%d}" in retirement
