import re
import time

from allauth.mfa.totp.internal.auth import format_hotp_value, hotp_value
from playwright.sync_api import expect

from draftline.promos import campaigns
from tests.e2e.visits import PASSWORD, create_key, follow, open_tab, press
from tests.support.calls import Api, answer

NAME = "<script>alert(1)</script>"


def test_from_a_promo_link_to_a_first_answer_a_key_and_its_receipt(gateway, visit, check):
    campaigns.create("LAUNCH", None, amount_nanos=5 * 10**9)
    page = visit()
    check(page, "landing")
    for name in ("Models", "Quickstart", "API reference", "Status"):
        open_tab(page, name)
        check(page, name.lower().replace(" ", "-"))

    page.goto("/signup?promo=LAUNCH")
    check(page, "sign-up")
    page.get_by_label("Email").fill("ada@example.com")
    page.get_by_label("Password").fill(PASSWORD)
    press(page, "Sign up")
    expect(page.locator(".steps .done")).to_have_count(1)
    expect(page.locator("#zone")).to_contain_text(re.compile("Kolkata|Calcutta"))
    check(page, "overview-empty")

    follow(page, "Get a first answer")
    page.get_by_label("Message", exact=True).fill("Say hello to me please")
    press(page, "Send")
    expect(page.locator(".answer .about")).to_contain_text("$0.000034")
    expect(page.locator("#balance")).to_have_text("$4.999966")
    check(page, "playground")

    secret = create_key(page, NAME)
    check(page, "keys-secret")
    open_tab(page, "Overview")
    expect(page.locator(".steps .done")).to_have_count(3)
    called = answer(Api(gateway.url, secret).chat(stream=True))
    expect(page.locator(".steps")).to_have_count(0)
    expect(page.locator("#figure-spend")).to_have_text("$0.000068")
    page.get_by_label("Key", exact=True).select_option(label=NAME)
    expect(page).to_have_url(re.compile(r"/\?range=quarter-hour&key=\d+$"))
    expect(page.locator("#figure-spend")).to_have_text("$0.000034")
    check(page, "overview")

    open_tab(page, "Requests")
    page.get_by_label("Search").fill(called.id)
    press(page, "Apply")
    expect(page.locator("#log tbody tr")).to_have_count(1)
    check(page, "requests")
    with page.expect_download() as download:
        press(page, "Export CSV")
    assert NAME in download.value.path().read_text()
    page.locator("#log tbody a").click()
    expect(page.locator("#cost")).to_contain_text("LAUNCH")
    check(page, "receipt")

    for name in ("Spend", "Credits", "Statements", "Limits", "Privacy"):
        open_tab(page, name)
        check(page, name.lower())

    open_tab(page, "Keys")
    follow(page, "Management tokens")
    page.get_by_label("Token name").fill("Finance")
    page.get_by_label("billing:read").check()
    press(page, "Create token")
    check(page, "tokens")

    page.get_by_label("Account", exact=True).click()
    press(page, "Two-factor sign-in", "link")
    follow(page, "Activate")
    page.get_by_label("Password").fill(PASSWORD)
    press(page, "Confirm")
    check(page, "second-factor")
    code = hotp_value(page.get_by_label("Authenticator secret").input_value(), int(time.time()) // 30)
    page.get_by_label("Authenticator code").fill(format_hotp_value(code))
    press(page, "Activate")
    expect(page.get_by_label("Unused codes")).to_be_visible()
    check(page, "recovery-codes")
