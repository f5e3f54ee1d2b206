import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext


@pytest.fixture
def model(db):
    from draftline.catalogue import offers  # pytest may read this file before Django is set up

    terms = {"input_price_nanos": 100_000_000, "output_price_nanos": 400_000_000, "context_length": 8192}
    return offers.offer_model("tiny", "main", None, **terms)[0]


@pytest.fixture
def mail(settings, mailoutbox):
    """Mail is on, and lands in this list."""
    settings.MAIL_ENABLED = True
    settings.ACCOUNT_EMAIL_VERIFICATION = "mandatory"
    return mailoutbox


@pytest.fixture
def queries_of(db):
    def count(browser, address):
        with CaptureQueriesContext(connection) as queries:
            assert browser.get(address).status_code in (200, 204)
        return len(queries)

    return count
