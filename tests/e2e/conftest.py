import sys
from contextlib import closing
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.e2e.running import Site
from tests.support import programs

PATIENCE_MS = 60_000  # only keeps a broken test from hanging
# Chromium counts localhost as secure. Under this name the same server is a plain http site.
PLAIN_HTTP_RULE = "--host-resolver-rules=MAP draftline.test 127.0.0.1"


@pytest.fixture
def browser():
    # Playwright runs an event loop in this thread, which Django's ORM and asyncio.run refuse: it ends with the test.
    chromium = programs.require(programs.chromium(), "Chromium")
    expect.set_options(timeout=PATIENCE_MS)
    arguments = ["--disable-gpu", "--disable-quic", "--no-proxy-server", PLAIN_HTTP_RULE]
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=chromium, args=arguments)) as it,
    ):
        yield it


@pytest.fixture
def complaints():
    """Script errors, failed requests and breaches of the Content-Security-Policy, as the console reports them."""
    return []


@pytest.fixture
def new_page(browser, complaints):
    """Opens a page for one more person."""

    def open_page():
        context = browser.new_context()
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        return page

    return open_page


@pytest.fixture
def python():
    return Path(sys.executable)


@pytest.fixture
def site(browser, python, environment, tmp_path):
    """Not yet started. It comes after the browser, so that nothing is started for a test that has none."""
    with closing(Site(python, environment, tmp_path)) as site:
        yield site
