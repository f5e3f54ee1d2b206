import pytest

from tests.support import sso
from tests.support.receivers import names  # noqa: F401
from tests.support.sso import name_server, provider  # noqa: F401
from tests.web.reading import elements, text


@pytest.fixture(autouse=True)
def _no_real_lookups(names):  # noqa: F811
    pass


@pytest.fixture
def connection(owner, provider):  # noqa: F811
    return sso.connect(owner.organisation, provider)


@pytest.fixture
def recovery_code(owner, provider, connection):  # noqa: F811
    """The owner has signed in through the provider, and now requires it."""
    page = sso.sign_on(provider, owner.user.email, owner.browser, start="/sso/?next=/team/sso/")
    [once] = [each["value"] for each in elements(page) if each.get("name") == "once"]
    return text(owner.browser.post("/team/sso/require/", {"once": once}), "recovery-code")
