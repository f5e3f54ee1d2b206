"""What only a browser can show about the pages. These need no model."""

import pytest
from playwright.sync_api import expect

from tests.e2e import visits


@pytest.fixture
def page(site, new_page):
    site.start("--no-worker")
    page = new_page()
    visits.sign_up(page, f"http://draftline.test:{site.port}")
    return page


def grant(site, dollars):
    site.draftline("admin", "grant", "developer@example.com", "--credit", dollars)


def set_hidden(page, hidden):
    """A headless tab is never really hidden."""
    page.evaluate(
        """(value) => {
            Object.defineProperty(document, "hidden", { value, configurable: true });
            document.dispatchEvent(new Event("visibilitychange"));
        }""",
        hidden,
    )


def test_a_page_rests_while_hidden_outlasts_a_restart_and_leaves_when_the_session_ends(site, page):
    page.clock.install()
    page.reload()
    set_hidden(page, True)
    expect(page.locator("#live.htmx-request")).to_have_count(0)
    grant(site, "1")
    page.evaluate("document.addEventListener('htmx:beforeRequest', () => (window.polled = true))")
    page.clock.run_for(60_000)
    assert not page.evaluate("window.polled")
    set_hidden(page, False)
    expect(page.locator("#balance")).to_have_text("$1.00")

    site.press_ctrl_c()
    expect(page.locator("#offline")).to_be_visible()
    site.start("--no-worker")
    grant(site, "2")
    expect(page.locator("#figure-balance")).to_have_text("$3.00")
    expect(page.locator("#offline")).to_be_hidden()
    assert page.evaluate("window.polled")  # still the same page

    page.context.clear_cookies()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_an_open_page_asks_for_changes_within_half_a_second_of_each_answer(page):
    page.clock.install()
    page.reload()
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 60)
    for _ in range(3):
        expect(page.locator("#live.htmx-request")).to_have_count(0)
        with page.expect_response("**/live/*"):
            page.clock.run_for(500)


def test_on_a_phone_over_plain_http_a_key_is_made_once_copied_and_revoked(page, complaints):
    page.set_viewport_size({"width": 390, "height": 800})
    assert not page.evaluate("isSecureContext")
    visits.open_tab(page, "Keys")
    page.get_by_label("Key name").fill("<b>" + "long" * 20)
    page.get_by_role("button", name="Create key").evaluate("(button) => { button.click(); button.click(); }")
    secret = page.locator("#secret").inner_text()
    assert visits.copy(page, "Copy the key") == secret

    for tab in ("Credits", "Overview", "Keys"):
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        visits.open_tab(page, tab)
    page.go_back()
    page.go_back()
    page.go_back()
    expect(page.locator("#keys tbody tr")).to_have_count(1)
    assert secret not in page.content()

    page.reload()
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Revoke").click()
    expect(page.locator("#keys tbody")).to_contain_text("Revoked")
    assert complaints == []
