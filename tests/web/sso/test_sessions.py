import re
import time
from datetime import timedelta
from unittest.mock import Mock

import pytest
import time_machine
from allauth.account.models import EmailAddress
from allauth.mfa.totp.internal import auth as totp
from allauth.socialaccount.models import SocialAccount
from django.test import Client
from django.utils import timezone

from draftline.accounts import organisations, tokens
from draftline.accounts.models import TemporarySecret, User
from draftline.core import environment
from draftline.keys import api_keys
from draftline.outbox import notices
from draftline.sso.models import Connection, Domain
from draftline.teams import closing, invitations, users
from tests.support.admin_commands import printed
from tests.support.people import PASSWORD, person
from tests.support.sso import sign_on, who
from tests.web.reading import filled_in, text
from tests.web.test_every_route import address_of, all_routes, is_refusal, methods_of  # noqa: F401 - a fixture
from tests.web.test_second_factor_and_providers import github, through_github  # noqa: F401 - a fixture

NEW = "new@example.com"


@pytest.fixture
def holder(provider, connection):
    """Has an organisation of their own, and has joined the owner's through its provider."""
    holder = person("holder@example.com")
    organisations.rename(holder.organisation, "Side project", None)
    sign_on(provider, holder.user.email, holder.browser)
    return holder


def with_password(email):
    browser = Client()
    browser.post("/accounts/login/", {"login": email, "password": PASSWORD})
    return browser


def is_locked_out(browser, organisation):
    named = {"x-organisation": organisation.slug}
    page, answer = browser.get("/keys/", headers=named), browser.get("/api/v1/credits", headers=named)
    if page.status_code == answer.status_code == 200:
        return False
    assert page.url.startswith(f"/sso/start/{organisation.slug}/") and answer.json()["error"]["code"] == "sso_required"
    return True


def a_day_later():
    return time_machine.travel(timezone.now() + timedelta(hours=24, minutes=1))


# A session that a customer's provider opened


def test_it_reaches_no_other_organisation_until_the_holder_gives_their_password(owner, stranger, holder, provider):
    EmailAddress.objects.create(user=holder.user, email=holder.user.email, verified=True)
    invitations.create(stranger.member, holder.user.email, "owner", "")
    notices.tell(holder.user, "News", "Something about Side project.")
    page = sign_on(provider, holder.user.email)
    browser, slug = page.client, holder.organisation.slug
    assert "Side project" not in page.text and "invited you" not in page.text
    assert [each["slug"] for each in browser.get("/api/v1/organisations").json()["data"]] == [owner.organisation.slug]
    for address in ("/keys/", "/api/v1/credits"):
        assert browser.get(address, headers={"x-organisation": slug}).status_code == 403
    for address in (f"/organisations/{slug}/choose/", f"/sso/leave/{slug}/"):
        assert browser.post(address).status_code == 404
    assert browser.post("/api/v1/organisations", {"name": "Mine"}, "application/json").status_code == 403
    browser.post("/accounts/reauthenticate/", {"password": "wrong"})
    assert "Side project" not in browser.get("/").text
    browser.post("/accounts/reauthenticate/", {"password": PASSWORD})
    assert not is_locked_out(browser, holder.organisation)
    assert (
        "invited you"
        in Client().post("/accounts/login/", {"login": holder.user.email, "password": PASSWORD}, follow=True).text
    )


def test_it_cannot_change_the_account_until_the_holder_gives_a_mailed_code(stranger, provider, connection, mail):
    browser = sign_on(provider, NEW).client
    pages = "email/ password/set/ password/change/ 2fa/totp/activate/ 2fa/recovery-codes/ 3rdparty/ github/login/"
    others = [
        "/privacy/close-account/",
        "/organisations/new/",
        invitations.create(stranger.member, NEW, "owner", "").link,
    ]
    for address in (*(f"/accounts/{each}" for each in pages.split()), *others):
        assert browser.post(address).url.startswith("/sso/confirm/"), address
    assert "Get a code by mail" in text(browser.get("/sso/confirm/"))
    browser.post("/accounts/reauthenticate/code/", {"recipient": NEW, "email": NEW})
    [code] = re.findall(r"^[A-Z0-9-]{6,}$", mail[-1].body, re.MULTILINE)
    browser.post("/accounts/reauthenticate/code/confirm/", {"code": code})
    assert browser.get("/accounts/password/set/").status_code == 200


def test_it_is_not_shown_the_holders_other_addresses(holder, provider, mail):
    for email in (holder.user.email, "private@example.org"):
        EmailAddress.objects.create(user=holder.user, email=email, verified=True)
    assert "private@" in holder.browser.get("/accounts/reauthenticate/code/").text
    browser = sign_on(provider, holder.user.email).client
    page = browser.get("/accounts/reauthenticate/code/")
    assert "private@" not in page.text
    [form] = [each for each in filled_in(page) if "recipient" in each]
    browser.post("/accounts/reauthenticate/code/", form)
    assert mail[-1].to == [holder.user.email]


def test_it_is_not_told_to_wait_for_a_code_while_mail_is_off(provider, connection):
    browser = sign_on(provider, NEW).client
    User.objects.get(email=NEW).memberships.update(role="owner")
    assert "this site sends no mail" in text(browser.get("/privacy/close-organisation/", follow=True))


def test_it_is_told_if_the_code_could_not_be_mailed(provider, connection, mail, monkeypatch):
    browser = sign_on(provider, NEW).client
    monkeypatch.setattr("django.core.mail.EmailMessage.send", Mock(side_effect=ConnectionRefusedError))
    page = browser.post("/accounts/reauthenticate/code/", {"recipient": NEW}, follow=True)
    assert "could not mail you" in text(page) and "has been sent" not in page.text


def test_it_still_takes_the_second_factor(holder, provider):
    totp.TOTP.activate(holder.user, secret := totp.generate_totp_secret())
    page = sign_on(provider, holder.user.email)
    assert page.request["PATH_INFO"] == "/accounts/2fa/authenticate/" and "_auth_user_id" not in page.client.session
    code = totp.format_hotp_value(totp.hotp_value(secret, int(time.time()) // 30))
    home = page.client.post("/accounts/2fa/authenticate/", {"code": code}, follow=True)
    assert who(page.client) == holder.user.pk and "Side project" not in home.text
    later = totp.format_hotp_value(totp.hotp_value(secret, int(time.time()) // 30 + 1))
    confirmed = page.client.post("/accounts/2fa/reauthenticate/", {"code": later}, follow=True)
    assert confirmed.redirect_chain == [("/", 302)] and "Side project" not in confirmed.text


def test_it_is_never_a_staff_session(holder, provider):
    browser = sign_on(provider, holder.user.email).client
    User.objects.filter(pk=holder.user.pk).update(is_staff=True, is_superuser=True)
    assert browser.get("/api/v1/tiers").status_code == 403 and not who(browser)
    page = sign_on(provider, holder.user.email)
    assert "cannot open by itself" in text(page) and not who(page.client)


@pytest.mark.parametrize("ended_by", ["provider", "domain", "closing", "time"])
def test_it_ends_with_what_it_rests_on(owner, provider, connection, ended_by):
    browser = sign_on(provider, NEW).client
    assert who(browser)
    if ended_by == "time":
        with a_day_later():
            assert not who(browser)
        return
    if ended_by == "closing":
        closing.close_organisation(owner.member)
    else:
        what = "provider" if ended_by == "provider" else f"domains/{Domain.objects.get().pk}"
        owner.browser.post(f"/team/sso/{what}/remove/")
    assert not who(browser) and "not set up" in text(browser.post("/sso/", {"email": NEW}))


# Requiring it


def test_requiring_it_locks_open_sessions_but_not_keys_or_tokens(owner, developer, provider, request):
    _, token = tokens.create(developer.member, "CI", ["usage:read"])
    api_keys.new_playground_token(developer.member)
    owner.give("7")
    request.getfixturevalue("recovery_code")
    assert is_locked_out(developer.browser, owner.organisation) and not TemporarySecret.objects.exists()
    for address in ("/", "/models/", "/quickstart/", "/accounts/2fa/", "/nowhere/"):
        assert "$7.00" not in (page := developer.browser.get(address, follow=True).text) and "data-ticket" not in page
    assert developer.browser.get("/live/", headers={"hx-request": "true"})["hx-redirect"].startswith("/sso/start/")
    assert developer.program.get("/v1/key").status_code == 200
    assert Client().get("/api/v1/usage", headers={"authorization": f"Bearer {token}"}).status_code == 200
    sign_on(provider, developer.user.email, developer.browser)
    assert not is_locked_out(developer.browser, owner.organisation)
    with a_day_later():
        assert is_locked_out(developer.browser, owner.organisation)


def test_no_route_that_needs_a_member_serves_a_locked_session(owner, recovery_code, address_of):  # noqa: F811
    browser, tried, served = with_password(owner.user.email), 0, []
    for route, view in all_routes():
        if route.startswith(("accounts/", "admin/", "sso/")):
            continue
        for method in methods_of(view):
            if is_refusal(Client().generic(method, address := address_of(route))):
                answer, tried = browser.generic(method, address), tried + 1
                if not (is_refusal(answer) or answer.get("location", "").startswith("/sso/start/")):
                    served.append(f"{method} {route}")
    assert tried > 200 and served == []


def test_no_other_way_in_reaches_the_organisation(owner, developer, recovery_code, mail):
    confirmed = Client()
    confirmed.post("/accounts/login/", {"login": developer.user.email, "password": PASSWORD})
    confirmed.post(re.search(r"/accounts/confirm-email/\S+", mail[-1].body)[0])
    browsers = [confirmed, with_password(developer.user.email)]
    for browser in browsers:
        assert who(browser) == developer.user.pk and is_locked_out(browser, owner.organisation)
    developer.user.refresh_from_db()  # a reset link is tied to the last sign-in
    reset = Client()
    reset.post(
        reset.get(users.set_password_path(developer.user)).url, {"password1": "a" * 9 + "z", "password2": "a" * 9 + "z"}
    )
    assert who(reset) == developer.user.pk and is_locked_out(reset, owner.organisation)


@pytest.mark.usefixtures("github", "recovery_code")
@pytest.mark.parametrize("name", ["GitHub", "Google"])
def test_github_and_google_are_no_way_round_it(owner, developer, client, name):
    SocialAccount.objects.create(user=developer.user, provider=name.lower(), uid="1")
    through_github(client, client.get("/accounts/login/"), name)
    assert who(client) == developer.user.pk and is_locked_out(client, owner.organisation)


def test_an_invitation_is_no_way_round_it(owner, recovery_code):
    refused = owner.browser.post("/api/v1/invitations", {"email": "a@example.org", "role": "owner"}, "application/json")
    assert "not at one of its proved domains" in refused.json()["error"]["message"]
    invited = person(NEW)
    invited.browser.post(invitations.create(owner.member, NEW, "owner", "").link)
    assert is_locked_out(invited.browser, owner.organisation)


def test_someone_who_is_locked_out_keeps_their_other_organisations_and_can_leave(owner, stranger, recovery_code):
    owner.organisation.memberships.create(user=stranger.user, role="developer", chosen_at=timezone.now())
    browser, slug = stranger.browser, owner.organisation.slug
    assert "requires single sign-on" in text(browser.get("/", follow=True))
    assert browser.post(f"/organisations/{stranger.organisation.slug}/choose/", follow=True).redirect_chain == [
        ("/", 302)
    ]
    assert browser.post("/keys/", {"_organisation": slug, "name": "Key"}).url.startswith("/sso/start/")
    assert "You have left" in text(browser.post(f"/sso/leave/{slug}/", follow=True))


def test_a_member_whose_account_has_no_address_at_the_domain_is_led_to_add_one(
    owner, developer, provider, recovery_code, mail
):
    member = person("home@example.org", joins=owner.organisation)
    assert "/accounts/email/" in member.browser.get("/", follow=True).text
    assert "/accounts/email/" not in developer.browser.get("/", follow=True).text
    assert "add that address to it" in text(sign_on(provider, NEW, member.browser))
    member.browser.post("/accounts/email/", {"email": NEW, "action_add": ""})
    member.browser.post(re.search(r"/accounts/confirm-email/\S+", mail[-1].body)[0])
    sign_on(provider, NEW, member.browser)
    assert not is_locked_out(member.browser, owner.organisation)


def test_an_owner_who_came_through_the_provider_is_told_that_it_is_no_longer_required(owner, provider, recovery_code):
    browser = sign_on(provider, owner.user.email).client
    assert "no longer require" in text(browser.post("/team/sso/stop-requiring/", follow=True))


def test_closing_an_account_does_not_close_a_locked_organisation(owner, recovery_code):
    other = organisations.create_for(owner.user, "Other")
    browser = with_password(owner.user.email)
    browser.post(f"/organisations/{other.slug}/choose/")
    browser.post("/accounts/reauthenticate/", {"password": PASSWORD})
    assert "requires single sign-on" in text(browser.post("/privacy/close-account/", {"typed": owner.user.email}))


def test_a_customers_requirement_never_keeps_staff_from_the_console(owner, recovery_code):
    staff = person("staff@example.com", joins=owner.organisation, is_staff=True, is_superuser=True)
    assert staff.browser.get("/console/users/").status_code == 200
    assert is_locked_out(staff.browser, owner.organisation)


def test_the_recovery_code_lets_an_owner_back_in_once(owner, developer, recovery_code):
    browser, address = with_password(owner.user.email), f"/sso/recover/{owner.organisation.slug}/"
    assert (
        address in browser.get("/", follow=True).text
        and recovery_code not in Connection.objects.get().recovery_code_hash
    )
    assert developer.browser.post(address, {"code": recovery_code}).status_code == 403
    assert "not the recovery code" in text(browser.post(address, {"code": "wrong"}))
    assert is_locked_out(browser, owner.organisation)
    assert "no longer requires" in text(browser.post(address, {"code": recovery_code}, follow=True))
    assert "not the recovery code" in text(browser.post(address, {"code": recovery_code}))
    assert "through: the recovery code" in text(browser.get("/team/audit-log/"))


@pytest.mark.parametrize("stopped_by", ["owner", "staff"])
def test_an_owner_or_staff_can_stop_requiring_it(owner, developer, recovery_code, stopped_by):
    if stopped_by == "staff":
        printed("stop-requiring-sso", owner.organisation.slug)
    else:
        owner.browser.post("/team/sso/stop-requiring/")
    assert not is_locked_out(developer.browser, owner.organisation)
    assert owner.organisation.events.filter(action="sso.no_longer_required").count() == 1


# The operator's provider


@pytest.fixture
def staff_sign_on(provider, settings, monkeypatch):
    client = provider.register("http://testserver/sso/staff/callback/")
    variables = {"ISSUER": f"{provider.url}/", "CLIENT_ID": client["client_id"], "CLIENT_SECRET": client["secret"]}
    for name, value in (variables | {"DOMAINS": "Example.com"}).items():
        monkeypatch.setenv(f"DRAFTLINE_STAFF_SSO_{name}", value)
    settings.STAFF_SSO, settings.SSO_PRIVATE_ISSUERS = environment.staff_provider(), []
    return lambda email, browser=None, **options: sign_on(
        provider, email, browser, **{"start": "/sso/staff/"} | options
    )


def test_staff_reach_the_console_and_the_admin_through_their_provider(staff, staff_sign_on):
    page = staff_sign_on(staff.user.email, start="/sso/?next=/admin/")
    assert (page.request["PATH_INFO"], page.status_code) == ("/admin/", 200)
    assert page.client.get("/console/users/").status_code == 200


def test_the_staffs_provider_opens_only_staff_accounts_of_its_domains(owner, staff, staff_sign_on):
    outsider = person("staff@example.org", is_staff=True)
    assert "may vouch only for" in text(staff_sign_on(outsider.user.email))
    for email in (owner.user.email, NEW):
        assert "has no staff account" in text(staff_sign_on(email))
    assert "cannot open by itself" in text(staff_sign_on(staff.user.email, email_verified=None))
    staff_sign_on(staff.user.email, staff.browser, email_verified=None)
    assert who(staff_sign_on(staff.user.email, email_verified=None).client) == staff.user.pk
    assert "cannot open by itself" in text(staff_sign_on(staff.user.email, subject="a successor"))


def test_it_can_be_required_of_staff(owner, staff, staff_sign_on, settings):
    settings.STAFF_SSO_REQUIRED = True
    for address in ("/console/users/", "/admin/", "/accounts/password/change/"):
        assert staff.browser.get(address).url.startswith("/sso/staff/")
    assert staff.browser.get("/api/v1/tiers").json()["error"]["code"] == "sso_required"
    assert owner.browser.get("/").status_code == 200
    staff_sign_on(staff.user.email, staff.browser)
    assert staff.browser.get("/admin/").status_code == staff.browser.get("/api/v1/tiers").status_code == 200
