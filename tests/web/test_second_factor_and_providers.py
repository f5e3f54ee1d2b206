import time
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from allauth.mfa.models import Authenticator
from allauth.mfa.totp.internal.auth import format_hotp_value, hotp_value
from allauth.socialaccount.providers.github.views import GitHubOAuth2Adapter
from allauth.socialaccount.providers.google.views import GoogleOAuth2Adapter
from django.test import Client

from draftline.core import environment
from draftline.core.errors import DraftlineError
from draftline.promos import campaigns
from draftline.teams import users
from tests.support.people import PASSWORD
from tests.support.sign_in_providers import CLIENT_ID, CLIENT_SECRET, Providers
from tests.web.reading import element, elements, text


def code_of(secret):
    return format_hotp_value(hotp_value(secret, int(time.time()) // 30))


def sign_in(client, person):
    return client.post("/accounts/login/", {"login": person.user.email, "password": PASSWORD}, follow=True)


@pytest.fixture
def secret(owner):
    """The owner has turned a second factor on."""
    owner.browser.post("/accounts/reauthenticate/", {"password": PASSWORD})
    secret = element(owner.browser.get("/accounts/2fa/totp/activate/"), "authenticator_secret")["value"]
    owner.browser.post("/accounts/2fa/totp/activate/", {"code": code_of(secret)})
    return secret


def test_with_a_second_factor_a_password_is_not_enough(client, owner, secret):
    assert "authenticator code" in text(sign_in(client, owner))
    assert "Incorrect code" in text(client.post("/accounts/2fa/authenticate/", {"code": "000000x"}))
    assert client.get("/keys/").status_code == 302
    client.post("/accounts/2fa/authenticate/", {"code": code_of(secret)})
    assert client.get("/keys/").status_code == 200


def test_a_recovery_code_works_once(client, owner, secret):
    code = text(owner.browser.get("/accounts/2fa/recovery-codes/"), "recovery_codes").split()[0]
    for status in (200, 302):
        client.logout()
        sign_in(client, owner)
        client.post("/accounts/2fa/authenticate/", {"code": code})
        assert client.get("/keys/").status_code == status


def test_an_admin_can_turn_a_lost_factor_off(client, owner, staff, secret):
    staff.browser.post(f"/console/users/{owner.user.pk}/remove-second-factor/")
    assert "Overview" in text(sign_in(client, owner))


def test_whoever_had_an_address_before_it_was_made_an_admins_keeps_no_way_in(owner, secret):
    owner.user.socialaccount_set.create(provider="github", uid="1")
    users.appoint(owner.user.email)
    assert not Authenticator.objects.exists() and not owner.user.socialaccount_set.exists()


@pytest.fixture
def github(db, settings, monkeypatch):
    """Both providers are set up, and the person is octo@example.com at each."""
    for name in ("GITHUB", "GOOGLE"):
        monkeypatch.setenv(f"DRAFTLINE_{name}_CLIENT_ID", CLIENT_ID)
        monkeypatch.setenv(f"DRAFTLINE_{name}_CLIENT_SECRET", CLIENT_SECRET)
    settings.SOCIALACCOUNT_PROVIDERS = environment.sign_in_providers("github", "google")
    with closing(Providers("octo@example.com")) as providers:
        for adapter, name, path in (
            (GitHubOAuth2Adapter, "access_token", "login/oauth/access_token"),
            (GitHubOAuth2Adapter, "profile", "user"),
            (GitHubOAuth2Adapter, "emails", "user/emails"),
            (GoogleOAuth2Adapter, "access_token", "token"),
        ):
            monkeypatch.setattr(adapter, f"{name}_url", f"{providers.url}/{path}")
        monkeypatch.setattr(Client, "providers", providers, raising=False)
        yield providers


def through_github(client, page, provider="GitHub"):
    [action] = [each["action"] for each in elements(page) if each["tag"] == "form" and provider in each["text"]]
    away = client.post(action).url
    assert f"https://{urlsplit(away).netloc}" in page["content-security-policy"].partition("form-action")[2]
    return client.get(client.providers.consent(away), follow=True)


each_provider = pytest.mark.parametrize("provider", ["GitHub", "Google"])


@each_provider
@pytest.mark.parametrize("then", ["/accounts/signup/", "/accounts/login/"])
def test_a_promo_link_and_a_provider_give_an_account_with_its_credit(client, github, mail, provider, then):
    campaigns.create("LAUNCH", None, amount_nanos=5 * 10**9)
    client.get("/signup?promo=launch", follow=True)
    overview = through_github(client, client.get(then), provider)
    assert (text(overview, "balance"), overview.request["PATH_INFO"], mail) == ("$5.00", "/", [])
    assert "Use it" not in text(overview)
    again = Client()
    assert text(through_github(again, again.get("/accounts/login/"), provider), "balance") == "$5.00"


@each_provider
def test_an_address_that_the_provider_has_not_verified_is_verified_by_mail(client, github, mail, provider):
    github.is_verified = False
    through_github(client, client.get("/accounts/login/"), provider)
    assert client.get("/keys/").status_code == 302 and [each.to for each in mail] == [["octo@example.com"]]


@each_provider
def test_a_provider_does_not_open_an_account_that_merely_has_the_same_address(client, github, owner, provider):
    owner.user.email = "octo@example.com"
    owner.user.save()
    through_github(client, client.get("/accounts/login/"), provider)
    assert client.get("/keys/").status_code == 302


def test_a_provider_that_is_not_set_up_is_not_there_and_half_of_one_is_refused(client, db, monkeypatch):
    assert "Continue with" not in text(client.get("/accounts/login/"))
    assert client.post("/accounts/google/login/").status_code == 404
    monkeypatch.setenv("DRAFTLINE_GOOGLE_CLIENT_ID", "an id")
    with pytest.raises(DraftlineError, match="DRAFTLINE_GOOGLE_CLIENT_SECRET"):
        environment.sign_in_providers("google")


def test_guessing_a_password_is_cut_off(client, owner):
    for _ in range(5):
        client.post("/accounts/login/", {"login": owner.user.email, "password": "a wrong guess"})
    assert "Too many failed" in text(sign_in(client, owner))


def test_sign_ups_from_one_address_are_cut_off(client, db):
    statuses = [client.post("/accounts/signup/", {"email": "not yet"}).status_code for _ in range(21)]
    assert statuses == [200] * 20 + [429]
