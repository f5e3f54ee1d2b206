from contextlib import closing

import pytest

from tests.support.stripe_stand_in.server import SECRET_KEY, WEBHOOK_SECRET, StandIn


@pytest.fixture
def stand_in():
    with closing(StandIn()) as server:
        yield server
    assert server.malformed == []


@pytest.fixture
def shop(transactional_db, owner, stand_in, settings):
    """Buying is on. Whatever the test does, the books must balance after it."""
    from draftline.usage import audit  # pytest may read this file before Django is set up
    from tests.platform.payments.shopping import Shop

    settings.STRIPE_SECRET_KEY, settings.STRIPE_WEBHOOK_SECRETS = SECRET_KEY, ["whsec_older", WEBHOOK_SECRET]
    settings.STRIPE_API_URL = stand_in.url
    yield Shop(owner, stand_in)
    assert audit.check_books().faults == []


@pytest.fixture(params=["twice", "out of order", "never"])
def any_shop(request, shop):
    """The same, for each way that Stripe's events can come."""
    shop.delivery = request.param
    return shop
