# ruff: noqa: F811 - the fixtures are imported
from playwright.sync_api import expect

from draftline.sso.models import Domain
from tests.e2e.visits import follow, press
from tests.support.sso import name_server, provider, redirect_uri  # noqa: F401 - fixtures


def sign_in_at_the_provider(page, email):
    page.locator("input[name=sub]").fill(email)
    press(page, "Authorize")


def test_an_owner_sets_up_single_sign_on_and_a_newcomer_joins(
    owner, developer, gateway, visit, check, name_server, provider
):
    page = visit(owner, "/team/")
    follow(page, "Single sign-on")
    page.get_by_label("Domain", exact=True).fill("example.com")
    press(page, "Add domain")
    expect(page.locator("#domains")).to_contain_text("Not proved")
    check(page, "sso-domain")
    domain = Domain.objects.get()
    name_server[domain.record_name] = [domain.record_value]
    press(page, "Check the record of example.com")
    follow(page, "Set provider")
    client = provider.register(redirect_uri(owner.organisation, gateway.url))
    for label, name in {"Issuer URL": "issuer", "Client ID": "client_id", "Client secret": "secret"}.items():
        page.get_by_label(label).fill(client[name])
    check(page, "sso-provider")
    press(page, "Save provider")
    follow(page, "Try it")
    press(page, "Continue")
    sign_in_at_the_provider(page, owner.user.email)
    press(page, "Require single sign-on")
    expect(page.locator("#recovery-code")).to_be_visible()
    check(page, "sso-required")

    page = visit(developer)
    expect(page.get_by_role("heading", name="requires single sign-on")).to_be_visible()
    check(page, "sso-locked")
    press(page, "Sign out")
    page.goto("/accounts/login/")
    check(page, "sso-login")
    press(page, "Use single sign-on")
    page.get_by_label("Work email").fill("new@example.com")
    check(page, "sso-start")
    press(page, "Continue")
    sign_in_at_the_provider(page, "new@example.com")
    expect(page.locator("#organisations summary")).to_contain_text(owner.organisation.name)
    page.goto("/accounts/2fa/")
    expect(page.get_by_role("heading", name="Confirm that it is you")).to_be_visible()
    check(page, "sso-confirm")
