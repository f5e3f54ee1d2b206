import ssl
import threading
import uuid

import flask
import pytest
from django.utils import timezone

from draftline.accounts.models import Organisation
from draftline.core import encryption, environment
from draftline.core.errors import DraftlineError
from draftline.sso import domains, oidc
from draftline.sso.models import Connection, Domain
from tests.support import receivers, sso
from tests.support.admin_commands import printed
from tests.web.reading import edit, text

DISCOVERY = "/.well-known/openid-configuration"


def prove(person, name_server, name="example.com"):
    domain = domains.claim(person.member, name)
    name_server.setdefault(domain.record_name, ["v=spf1 -all"]).append(domain.record_value)
    return text(person.browser.post(f"/team/sso/domains/{domain.pk}/prove/", follow=True))


def set_provider(owner, **fields):
    owner.organisation.sso_domains.get_or_create(name="example.com", defaults={"proved_at": timezone.now()})
    return edit(owner.browser, "/team/sso/provider/", **fields)


def test_a_domain_is_proved_only_by_its_own_claims_record(owner, stranger, name_server):
    page = owner.browser.post("/team/sso/", {"domain": " @Example.COM. "}, follow=True)
    domain, theirs = Domain.objects.get(name="example.com"), domains.claim(stranger.member, "example.com")
    assert "_draftline.example.com" in text(page) and domain.record_value in text(page)
    for values, cause in [([], "no TXT record"), ([theirs.record_value], "no TXT record"), (None, "No name server")]:
        name_server[domain.record_name] = values
        assert cause in text(owner.browser.post(f"/team/sso/domains/{domain.pk}/prove/", follow=True))
    name_server.clear()
    assert "example.com is proved" in prove(owner, name_server)
    assert list(domains.proved()) == [domain]


@pytest.mark.parametrize("freed_by", ["closing", "staff"])
def test_a_proved_domain_has_one_organisation_until_it_is_freed(owner, stranger, name_server, freed_by):
    prove(stranger, name_server)
    assert "Another organisation has already proved" in prove(owner, name_server)
    if freed_by == "staff":
        assert stranger.organisation.slug in printed("release-domain", "Example.com")
    else:
        Organisation.objects.filter(pk=stranger.organisation.pk).update(closed_at=timezone.now())
    assert "example.com is proved" in prove(owner, name_server)


def test_public_and_malformed_domains_cannot_be_claimed(owner, settings):
    settings.PUBLIC_MAIL_DOMAINS = ["mail.example"]
    for name in ("Gmail.com", "googlemail.com", "co.uk", "mail.example"):
        assert "Anyone can get an address" in text(owner.browser.post("/team/sso/", {"domain": name}))
    for name in ("com", "a b.com", "*.example.com", "127.0.0.1", "\u212aey.com", "a." * 130 + "com"):
        assert "Type a domain" in text(owner.browser.post("/team/sso/", {"domain": name}))
    assert not Domain.objects.exists()


def test_a_provider_needs_a_proved_domain(owner, provider):
    domains.claim(owner.member, "example.com")
    page = edit(owner.browser, "/team/sso/provider/", **provider.register(sso.redirect_uri(owner.organisation)))
    assert "First prove a mail domain" in text(page) and provider.paths == ["/oauth2/clients"]


def test_the_secret_is_encrypted_never_shown_and_never_sent_to_another_client(owner, provider):
    client = provider.register(sso.redirect_uri(owner.organisation))
    assert "is saved" in text(set_provider(owner, **client | {"issuer": provider.url + DISCOVERY}))
    assert "is saved" in text(set_provider(owner, default_role="billing"))
    assert "needs its secret" in text(set_provider(owner, client_id="another"))
    assert "Select a valid choice" in text(set_provider(owner, default_role="owner"))
    stored = Connection.objects.get()
    assert (stored.issuer, stored.client_id, stored.default_role) == (provider.url, client["client_id"], "billing")
    assert encryption.unseal(stored.sealed_secret) == client["secret"] not in stored.sealed_secret
    pages = "".join(owner.browser.get(f"/team/{each}/").text for each in ("sso", "sso/provider", "audit-log"))
    assert client["secret"] not in pages and "Single sign-on: provider set" in pages


def test_a_public_provider_works_over_tls_and_cannot_point_at_a_private_one(owner, provider, names):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    receivers.AUTHORITY.issue_cert(receivers.PUBLIC).configure_cert(tls)
    with sso.running_provider(receivers.PUBLIC, tls) as public, receivers.Receiver(receivers.PRIVATE) as private:
        assert "is saved" in text(set_provider(owner, **public.register(sso.redirect_uri(owner.organisation))))
        assert sso.who(sso.sign_on(public, "new@example.com").client)
        names["inside.hooks.test"] = receivers.PRIVATE
        for issuer in (private.url, private.named("inside"), private.named("unknown")):
            assert "not at a public address" in text(set_provider(owner, issuer=issuer, secret="s"))
        for name in ("token_endpoint", "jwks_uri"):
            public.changes[DISCOVERY] = lambda found, name=name: found | {name: private.url}
            assert "not at a public address" in text(sso.sign_on(public, "new@example.com"))
        public.changes[DISCOVERY] = lambda found: found | {"token_endpoint": provider.url}  # allowed, but not to it
        assert "must be a valid https" in text(owner.browser.post("/sso/", {"email": owner.user.email}))
        public.changes[DISCOVERY] = lambda found: flask.redirect(private.url)
        assert "answered 302" in text(owner.browser.post("/sso/", {"email": owner.user.email}))
        assert private.connections == 0


def test_a_private_provider_is_reached_only_if_the_operator_names_it(owner, provider, settings):
    settings.SSO_PRIVATE_ISSUERS = [f"{provider.url}/another"]
    assert "must be a valid https" in text(set_provider(owner, issuer=provider.url, client_id="a", secret="s"))
    assert provider.paths == []


def test_a_broken_provider_is_refused_with_its_cause(owner, provider, monkeypatch):
    released = threading.Event()
    causes = {
        "names another issuer": lambda found: found | {"issuer": "https://other.test"},
        "authorization_endpoint must be": lambda found: found | {"authorization_endpoint": "javascript:alert(1)"},
        "jwks_uri must be": lambda found: found | {"jwks_uri": 7},
        "not a JSON object": lambda found: flask.Response("<html>"),
        "larger than 256 KiB": lambda found: found | {"padding": "a" * oidc.MAX_BYTES},
        "did not answer": lambda found: released.wait(),
    }
    try:
        for cause, provider.changes[DISCOVERY] in causes.items():
            monkeypatch.setattr(oidc, "TIMEOUT_SECONDS", 0.05 if cause == "did not answer" else 10)
            assert cause in text(set_provider(owner, issuer=provider.url, client_id="a", secret="s"))
    finally:
        released.set()
    assert not Connection.objects.exists()


def test_it_cannot_be_required_before_the_owner_has_come_through_the_provider(owner, provider, connection):
    sso.sign_on(provider, "new@example.com")
    assert "First sign in through" in text(owner.browser.post("/team/sso/require/", {"once": uuid.uuid4()}))
    sso.sign_on(provider, owner.user.email, owner.browser)
    set_provider(owner, **provider.register(sso.redirect_uri(owner.organisation)))  # which they have not tried
    assert "First sign in through" in text(owner.browser.post("/team/sso/require/", {"once": uuid.uuid4()}))
    assert not Connection.objects.get().is_required


def test_while_it_is_required_nothing_that_it_needs_can_be_taken_away(owner, recovery_code):
    assert "Stop requiring it" in text(set_provider(owner, client_id="another", secret="s"))
    for address in ("provider", f"domains/{Domain.objects.get().pk}"):
        assert owner.browser.post(f"/team/sso/{address}/remove/").status_code == 409
    assert "is saved" in text(set_provider(owner, secret="rotated"))


@pytest.mark.parametrize(
    ("name", "value", "read"),
    [
        ("DRAFTLINE_STAFF_SSO_CLIENT_ID", "alone", lambda _: environment.staff_provider()),
        ("DRAFTLINE_STAFF_SSO_REQUIRED", "on", lambda _: environment.staff_provider()),
        ("DRAFTLINE_SSO_PRIVATE_ISSUERS", "id.example.com", environment.issuers),
        ("DRAFTLINE_SSO_NAME_SERVER", "dns://names.example.com", environment.name_server),
    ],
)
def test_a_wrong_setting_is_named(monkeypatch, name, value, read):
    monkeypatch.setenv(name, value)
    with pytest.raises(DraftlineError, match=name.removesuffix("REQUIRED")):
        read(name)
