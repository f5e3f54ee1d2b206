"""What a server that Draftline did not start brings with it: sampling defaults, and earlier users' prompts."""

from contextlib import ExitStack, closing

import pytest

from draftline.core.errors import DraftlineError
from draftline.fleet import lookups
from draftline.fleet.models import Pool
from draftline.fleet.pools import pools
from draftline.fleet.workers import adding
from tests.support.guarded_worker import CachingWorker, GuardedWorker, LlamaCpp
from tests.support.people import person


@pytest.fixture
def added(worker, monkeypatch):
    monkeypatch.setattr("draftline.gateway.lookups.FRESH_SECONDS", 0)
    worker.row.delete()
    with ExitStack() as stack:

        def add(server):
            adding.add_worker(stack.enter_context(closing(server)).url, "main", None)
            return server

        yield add


def dedicate(organisation):
    pools.change(Pool.objects.get(), None, dedicated_to=organisation)


def stock_vllm():
    server = GuardedWorker()
    server.describe(owned_by="vllm")
    return server


@pytest.mark.parametrize(("make", "penalty"), [(stock_vllm, "repetition_penalty"), (LlamaCpp, "repeat_penalty")])
def test_a_servers_own_sampling_defaults_never_apply(api, added, make, penalty):
    server = added(make())
    Pool.objects.update(default_parameters={"temperature": 0.6})
    assert api.chat(top_p=0.5).status_code == 200
    _, sent = server.requests[-1]
    assert [sent.get(name) for name in ("temperature", "top_p", "top_k", "min_p", penalty)] == [0.6, 0.5, -1, 0, 1]


def test_a_cache_that_ignores_the_salt_never_changes_hands(owner, added):
    other = person("other@example.com").organisation
    dedicate(owner.organisation)
    server = added(CachingWorker(honours_salt=False))
    for before in (owner.organisation, None):
        dedicate(before)
        with pytest.raises(DraftlineError, match=f"detect others' prompts in the cache of {server.url}"):
            dedicate(other)
        assert Pool.objects.get().dedicated_to == before
    lookups.find_worker(server.url).delete()
    dedicate(other)
