"""A real gateway on a real socket, in a thread, so that a test can shorten its waits."""

import socket
import threading
from contextlib import closing

import pytest
import uvicorn

from draftline.accounts.models import Tier
from draftline.catalogue import offers
from draftline.fleet.workers import adding
from draftline.server.asgi import Application
from draftline.server.http_protocol import Http1Protocol
from draftline.usage import audit
from draftline_billing.models import Hold
from tests.support.calls import Api
from tests.support.scripted_worker import ScriptedWorker
from tests.support.waiting import wait_until


@pytest.fixture
def worker(transactional_db):
    """Serves `tiny`, at 1,000 nano-dollars a token in and 2,000 out."""
    with closing(ScriptedWorker(context=8192)) as worker:
        offers.offer_model(
            "tiny", "main", None, input_price_nanos=10**9, output_price_nanos=2 * 10**9, context_length=8192
        )
        worker.row = adding.register(worker.url, "main", None)
        yield worker


@pytest.fixture
def gateway(worker, request):
    Tier.objects.all().delete()  # a test that is about limits sets its own
    if request.config.getoption("--stores") == "production":
        request.config.redis.flush()
    listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
    config = uvicorn.Config(Application(), log_config=None, http=Http1Protocol, ws="none", timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    server.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    wait_until(lambda: server.started, "the gateway")
    yield server
    server.should_exit = True
    thread.join()
    # Whatever a test did, it must leave the books balanced and nothing held.
    assert audit.check_books().faults == []
    assert not Hold.objects.exists()


@pytest.fixture
def penniless(gateway, owner):
    return Api(gateway.url, owner.secret)


@pytest.fixture
def api(penniless, owner):
    owner.give("1")
    return penniless


@pytest.fixture(params=[True, False], ids=["streamed", "whole"])
def stream(request):
    return request.param
