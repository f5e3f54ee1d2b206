import time

import pytest
from allauth.account.models import EmailAddress
from cryptography.hazmat.primitives.asymmetric import rsa
from django.test import Client

from draftline.accounts.models import User
from draftline.core import encryption
from draftline.site import policies, profile
from draftline.site.models import Acceptance, Profile
from draftline.sso.models import Connection
from draftline.teams import closing, invitations, members
from tests.support import sso
from tests.support.people import PASSWORD, person
from tests.support.sso import sign_on, who
from tests.web.reading import element, text

pytestmark = pytest.mark.usefixtures("connection")
NEW = "new@example.com"
DISCOVERY = "/.well-known/openid-configuration"
METHODS = ["client_secret_basic", "client_secret_post"]


def roles_of(email):
    return list(User.objects.get(email=email).memberships.values_list("organisation", "role"))


def test_a_newcomer_joins_with_the_default_role_and_later_comes_back(owner, provider, mail):
    page = sign_on(provider, "New@Example.COM", subject="1", start="/sso/?next=/keys/")
    assert page.request["PATH_INFO"] == "/keys/" and mail == []
    assert roles_of(NEW) == [(owner.organisation.pk, "developer")]
    renamed = sign_on(provider, "renamed@example.com", subject="1", start="/sso/?next=https://elsewhere.test/")
    assert who(renamed.client) == who(page.client) and renamed.redirect_chain == [("/", 302)]
    actions = owner.organisation.events.filter(actor=NEW).order_by("pk").values_list("action", flat=True)
    assert list(actions) == ["sso.account_linked", "member.joined"]


def test_a_domain_with_no_provider_is_told_so(client):
    for domain in ("example.org", "sub.example.com"):
        assert f"not set up for {domain}" in text(client.post("/sso/", {"email": f"a@{domain}"}))


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        ({"email": "new@example.org"}, "vouched for new@example.org, but may vouch only for example.com"),
        ({"email": "new@sub.example.com"}, "may vouch only for"),
        ({"email": '"a@example.com"@example.org'}, "may vouch only for"),
        ({"email": "\u212aim@example.com"}, "no mail address in ASCII"),
        ({"email": [NEW]}, "no mail address"),
        ({"email_verified": False}, "has not verified"),
        ({"email_verified": "false"}, "has not verified"),
        ({"iss": "https://other.test"}, "another issuer"),
        ({"aud": "another"}, "another client"),
        ({"azp": "another"}, "another client"),
        ({"nonce": "another"}, "another sign-in"),
        ({"exp": int(time.time()) - 3600}, "expired"),
        ({"exp": None}, "has no exp"),
        ({"sub": ""}, "its sub must be"),
        ({"key": rsa.generate_private_key(65537, 2048)}, "not signed with"),
        ({"key": "s" * 32, "algorithm": "HS256"}, "not signed with"),
        ({"key": "", "algorithm": "none"}, "not signed with"),
    ],
)
def test_a_bad_id_token_is_refused_with_its_cause(provider, claims, cause):
    provider.changes_id_token(**claims)
    page = sign_on(provider, NEW)
    assert cause in text(page) and "_auth_user_id" not in page.client.session and User.objects.count() == 1


def test_an_address_may_come_from_userinfo_that_is_about_the_same_person(provider):
    provider.changes_id_token(email=None, email_verified=None)
    assert who(sign_on(provider, NEW).client) == User.objects.get(email=NEW).pk
    provider.changes["/userinfo"] = lambda found: found | {"sub": "another"}
    assert "about someone other" in text(sign_on(provider, NEW))


def test_a_personal_google_account_is_refused(provider, monkeypatch):
    monkeypatch.setattr("draftline.sso.oidc._GOOGLE", provider.url)
    assert "personal Google account" in text(sign_on(provider, NEW))
    assert who(sign_on(provider, NEW, hd="example.com").client)


def test_google_may_leave_the_scheme_out_of_its_issuer_and_no_other_provider_may(provider, monkeypatch):
    provider.changes_id_token(iss=provider.url.removeprefix("http://"), hd="example.com")
    assert "another issuer" in text(sign_on(provider, NEW))
    monkeypatch.setattr("draftline.sso.oidc._GOOGLE", provider.url)
    assert who(sign_on(provider, NEW).client)


def test_an_issuer_may_end_in_a_slash_as_auth0s_does(provider):
    provider.changes[DISCOVERY] = lambda found: found | {"issuer": f"{provider.url}/"}
    provider.changes_id_token(iss=f"{provider.url}/")
    assert who(sign_on(provider, NEW).client)


@pytest.mark.parametrize("registered", METHODS)
@pytest.mark.parametrize("listed", [METHODS, None])
def test_the_secret_is_sent_in_the_way_that_the_client_was_registered_for(
    owner, provider, connection, registered, listed
):
    connection.delete()
    sso.connect(owner.organisation, provider, token_endpoint_auth_method=registered)
    provider.changes[DISCOVERY] = lambda found: found | {"token_endpoint_auth_methods_supported": listed}
    assert who(sign_on(provider, NEW).client)


def test_a_wrong_or_unreadable_secret_is_refused_with_its_cause(provider):
    Connection.objects.update(sealed_secret=encryption.seal("wrong"))
    assert "refused the client ID or secret" in text(sign_on(provider, NEW))
    Connection.objects.update(sealed_secret="under another key")
    assert "must enter it again" in text(sign_on(provider, NEW))


def test_a_code_that_the_provider_refuses_is_not_sent_again(provider, client):
    page = client.get(sso.leave_for(provider, client, NEW).replace("code=", "code=wrong"))
    assert "(invalid_grant)" in text(page) and provider.paths.count("/oauth2/token") == 1


def test_an_answer_counts_once_in_its_own_browser_and_at_its_own_providers_address(owner, stranger, provider, client):
    sso.connect(stranger.organisation, provider, "example.org")
    back = sso.leave_for(provider, client, NEW)
    assert "has expired" in text(Client().get(back))
    assert "has expired" in text(client.get(back.replace(owner.organisation.slug, stranger.organisation.slug)))
    assert "/oauth2/token" not in provider.paths
    assert client.get(back).status_code == 302
    assert "has expired" in text(client.get(back))
    assert "(access_denied)" in text(client.get(sso.redirect_uri(owner.organisation) + "?error=access_denied"))


def test_an_existing_account_is_linked_only_after_its_holder_has_signed_in(owner, provider):
    holder = person("holder@example.com")
    page = sign_on(provider, "Holder@example.com")
    assert "First sign in to it" in text(page) and not who(page.client) and len(roles_of("holder@example.com")) == 1
    start = page.client.post(page.redirect_chain[-1][0], {"login": holder.user.email, "password": PASSWORD}).url
    assert "is linked to the provider" in text(page.client.get(start))
    assert "is now linked" in text(sign_on(provider, "Holder@example.com", page.client, start=start))
    assert (owner.organisation.pk, "developer") in roles_of("holder@example.com")
    assert who(sign_on(provider, "Holder@example.com").client) == holder.user.pk


def test_being_signed_in_links_nobody_else_and_nothing_begun_earlier(owner, developer, provider, client):
    assert "You are signed in as owner@" in text(sign_on(provider, developer.user.email, owner.browser))
    back = sso.leave_for(provider, client, developer.user.email)
    client.post("/accounts/login/", {"login": developer.user.email, "password": PASSWORD})
    assert "has expired" in text(client.get(back))
    assert not owner.organisation.sso_identities.exists()


def test_an_unconfirmed_sign_up_neither_blocks_the_real_person_nor_keeps_its_password(provider, client, mail):
    client.post("/accounts/signup/", {"email": NEW, "password1": PASSWORD})
    squatted = User.objects.get(email=NEW)
    assert who(sign_on(provider, NEW).client) == squatted.pk
    client.post("/accounts/login/", {"login": NEW, "password": PASSWORD})
    assert not who(client)


def test_a_second_address_counts_only_once_it_is_verified(stranger, provider):
    address = EmailAddress.objects.create(user=stranger.user, email="second@example.com", verified=True)
    EmailAddress.objects.create(user=stranger.user, email=NEW)
    assert "First sign in to it" in text(sign_on(provider, address.email))
    assert who(sign_on(provider, NEW).client) == User.objects.get(email=NEW).pk


def test_a_new_subject_does_not_inherit_an_account_unless_the_owner_changed_the_provider(owner, provider):
    user = who(sign_on(provider, NEW, subject="1").client)
    assert "cannot open by itself" in text(sign_on(provider, NEW, subject="2"))
    owner.browser.post("/team/sso/provider/remove/")
    sso.connect(owner.organisation, provider)
    assert who(sign_on(provider, "other@example.com", subject="1").client) not in (0, user)
    assert who(sign_on(provider, NEW, subject="2").client) == user


def test_someone_who_was_removed_needs_an_invitation_even_with_a_new_account(owner, developer, provider):
    browser = sign_on(provider, NEW, subject="1").client
    for member in owner.organisation.memberships.exclude(user=owner.user):
        members.remove(owner.member, member)
    assert not who(browser)
    assert "no longer a member" in text(sign_on(provider, NEW, subject="1"))
    assert "no longer a member" in text(sign_on(provider, developer.user.email, developer.browser))
    closing.close_account(User.objects.get(email=NEW))
    assert "no longer a member" in text(sign_on(provider, "renamed@example.com", subject="1"))
    invited = invitations.create(owner.member, NEW, "billing", "")
    assert "Join with single sign-on" in text(Client().get(invited.link))
    sign_on(provider, NEW, subject="1")
    assert roles_of(NEW) == [(owner.organisation.pk, "billing")] and not owner.organisation.invitations.exists()


def test_a_deactivated_account_and_paused_sign_ups_hold(provider):
    sign_on(provider, NEW)
    User.objects.filter(email=NEW).update(is_active=False)
    assert "deactivated" in text(sign_on(provider, NEW))
    Profile.objects.update_or_create(pk=profile.read().pk, defaults={"sign_ups_paused": True})
    assert "Sign-ups are paused" in text(sign_on(provider, "other@example.com"))


def test_a_newcomer_first_accepts_the_terms(provider, client):
    policies.publish("terms", "Be kind.", None)
    page = sign_on(provider, NEW)
    assert "Tick the box" in text(page.client.post("/sso/join/")) and User.objects.count() == 1
    accepts = {"accepts": element(page, "id_accepts")["value"]}
    assert "has expired" in text(client.post("/sso/join/", accepts))
    page.client.post("/sso/join/", accepts)
    assert who(page.client) == Acceptance.objects.get().user_id


def test_an_invitation_offers_the_provider_only_to_an_address_that_it_can_vouch_for(owner, client):
    invited = invitations.create(owner.member, "contractor@example.org", "developer", "")
    assert "single sign-on" not in text(client.get(invited.link))
