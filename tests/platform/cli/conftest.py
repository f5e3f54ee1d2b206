from contextlib import closing

import pytest

from draftline.catalogue import offers
from tests.support.scripted_worker import ScriptedWorker


@pytest.fixture
def worker():
    with closing(ScriptedWorker()) as worker:
        yield worker


@pytest.fixture(autouse=True)
def _start_migrated(request):
    if "environment" in request.fixturenames:
        request.getfixturevalue("migrated")


@pytest.fixture
def tiny_offer(db, monkeypatch):
    monkeypatch.setattr("draftline.core.startup.open_database", lambda: None)  # the test's database is open already
    offers.offer_model("tiny", "main", None, input_price_nanos=1, output_price_nanos=1, context_length=99)
