import pytest

from tests.e2e.conftest import browser, complaints, new_page  # noqa: F401
from tests.engines.fleet import opened as opened_fleet
from tests.engines.servers import LLAMA_CPP, VLLM, started
from tests.engines.shop import opened
from tests.support.calls import Api


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    """One server's tests run together, or it would start again for each."""

    def server_of(item):
        params = item.callspec.params if hasattr(item, "callspec") else {}
        return params["server"].name if "server" in params else params.get("source", "")

    yield
    items.sort(key=lambda item: (item.path, server_of(item)))


@pytest.fixture(scope="module", params=[LLAMA_CPP, VLLM], ids=lambda engine: engine.name)
def server(request, tmp_path_factory):
    with started(request.param, tmp_path_factory.mktemp("server") / "log") as server:
        yield server


@pytest.fixture(scope="module")
def shop(server, tmp_path_factory):
    """Its books are audited after the last test."""
    pool_options = ["--share-cache"] if server.engine is LLAMA_CPP else []  # or it would be told to keep no prompt
    with opened(server, tmp_path_factory.mktemp("data"), *pool_options) as shop:
        yield shop


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with opened_fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        yield fleet


@pytest.fixture(scope="module")
def api(shop):
    return shop.customer()


@pytest.fixture
def direct(server):
    return Api(server.url, "unused")


@pytest.fixture(params=[True, False], ids=["streamed", "whole"])
def stream(request):
    return request.param
