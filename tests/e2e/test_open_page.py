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


@pytest.mark.usefixtures("migrated")
def test_a_page_rests_while_hidden_outlasts_a_restart_and_leaves_when_the_session_ends(site, page):
    page.clock.install()
    page.reload()
    set_hidden(page, True)
    grant(site, "1")
    page.evaluate("() => { const ask = fetch; window.fetch = (...given) => (window.polled = true) && ask(...given); }")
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
    set_hidden(page, False)  # as when they come back from the tab in which they signed out
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


@pytest.mark.usefixtures("migrated")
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
