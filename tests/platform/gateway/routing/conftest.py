from contextlib import ExitStack, closing

import pytest

from draftline.catalogue import offers
from draftline.fleet.models import Pool
from draftline.fleet.workers import adding
from tests.support.scripted_worker import ScriptedWorker


@pytest.fixture
def add_worker(worker):
    """One more for `tiny`, in the pool `main` or in another, which gets these settings."""
    prices = {"input_price_nanos": 10**9, "output_price_nanos": 2 * 10**9}

    def add(pool="main", max_concurrency=0, **settings):
        added = stack.enter_context(closing(ScriptedWorker(context=8192)))
        offers.offer_model("tiny", pool, None, context_length=8192, **prices)
        added.row = adding.register(added.url, pool, None, max_concurrency=max_concurrency)
        if settings:
            Pool.objects.filter(name=pool).update(**settings)
        return added

    with ExitStack() as stack:
        yield add


@pytest.fixture
def no_lag(monkeypatch):
    """A change to the fleet shows in the next request."""
    monkeypatch.setattr("draftline.gateway.lookups.FRESH_SECONDS", 0)
