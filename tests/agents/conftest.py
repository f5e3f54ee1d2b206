from contextlib import closing

import pytest

from draftline.catalogue import offers
from draftline.fleet.workers import adding
from tests.agents.clients import CONTEXT, MODEL, ClaudeCode, Codex, Opencode, require_isolation
from tests.platform.gateway.conftest import gateway  # noqa: F401 - a fixture
from tests.support.scripted_worker import ScriptedWorker


@pytest.fixture(scope="session", autouse=True)
def _isolated():
    require_isolation()


@pytest.fixture
def worker(transactional_db):
    """Serves a model with room for an agent's prompt, at 1,000 nano-dollars a token in and 2,000 out."""
    with closing(ScriptedWorker(context=CONTEXT)) as worker:
        prices = {"input_price_nanos": 10**9, "output_price_nanos": 2 * 10**9}
        offers.offer_model(MODEL, "main", None, context_length=CONTEXT, **prices)
        adding.register(worker.url, "main", None)
        yield worker


@pytest.fixture(params=[Codex, ClaudeCode, Opencode], ids=lambda kind: kind.__name__)
def agent(request, gateway, owner, tmp_path):  # noqa: F811
    owner.give("10")
    return request.param(tmp_path, gateway.url, owner.secret)
