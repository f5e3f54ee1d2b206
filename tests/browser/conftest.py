"""Chromium on a real gateway, with a scripted worker as the model."""

import pytest
from axe_playwright_python.sync_playwright import Axe

from tests.e2e.conftest import browser, complaints  # noqa: F401
from tests.e2e.visits import open_page
from tests.platform.gateway.conftest import gateway, worker  # noqa: F401

SCREENS = {"desk": (1280, 800, "light"), "phone": (390, 800, "dark")}
RULES = {"resultTypes": ["violations"]}


@pytest.fixture(autouse=True)
def _orm_beside_playwright(monkeypatch):
    monkeypatch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "true")  # Playwright keeps an event loop in this thread


@pytest.fixture(params=["desk", pytest.param("phone", marks=pytest.mark.repeat)])
def screen(request):
    return request.param


@pytest.fixture
def visit(gateway, browser, complaints, screen):  # noqa: F811
    """Opens a page for one more person, who is signed in if they are given."""
    width, height, scheme = SCREENS[screen]
    options = {"viewport": {"width": width, "height": height}, "color_scheme": scheme, "timezone_id": "Asia/Kolkata"}

    def start(person=None, path="/"):
        page = open_page(browser, complaints, base_url=gateway.url, **options)
        if person:
            cookies = person.browser.cookies.items()
            page.context.add_cookies([{"name": name, "value": it.value, "url": gateway.url} for name, it in cookies])
        page.goto(path)
        return page

    yield start
    for context in browser.contexts:
        context.close()
    assert complaints == []


@pytest.fixture
def check(request, screen):
    """That a page fits its screen, and that axe-core finds nothing serious in it."""
    axe, folder = Axe(), request.config.getoption("--screenshots")

    def check_page(page, name):
        page.wait_for_load_state()
        if folder:
            page.evaluate("scrollTo(0, 0)")
            page.screenshot(path=folder / f"{name}-{screen}.png", full_page=True, caret="initial")
        assert page.evaluate("document.documentElement.scrollWidth") == SCREENS[screen][0], name
        found = axe.run(page, options=RULES).response["violations"]
        serious = [each for each in found if each["impact"] in ("serious", "critical")]
        assert [(each["id"], each["nodes"][0]["html"]) for each in serious] == [], name

    return check_page
