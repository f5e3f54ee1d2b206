"""Which pool a request reaches."""

import random

import pytest

from draftline.catalogue.models import Pin
from draftline.fleet.models import Pool, Worker
from draftline.keys import api_keys
from draftline.usage.models import Receipt
from tests.support.calls import HELLO, Api, answer

pytestmark = pytest.mark.usefixtures("no_lag")


def pool_of(response):
    return Receipt.objects.get(response_id=answer(response).id).pool


def pools_reached(api, count=8):
    return {pool_of(api.chat()) for _ in range(count)}


@pytest.fixture
def other(gateway, stranger):
    stranger.give("1")
    return Api(gateway.url, stranger.secret)


def test_a_canary_gets_its_weight_and_keeps_its_conversations(api, worker, add_worker, monkeypatch):
    canary = add_worker("canary", weight=25)
    monkeypatch.setattr(random, "random", iter([number / 20 + 0.01 for number in range(20)] + [0] * 9).__next__)
    for _ in range(20):
        api.chat().json()
    assert (len(worker.requests), len(canary.requests)) == (16, 4)
    follow_up = [*HELLO, {"role": "assistant", "content": "Hello"}, *HELLO]
    assert pool_of(api.chat(messages=follow_up)) == "canary"  # where its first turn went, whatever the draw
    Pool.objects.filter(name="canary").update(weight=0)
    assert pool_of(api.chat(messages=follow_up)) == "main"


def test_a_fallback_takes_only_what_has_no_room_or_no_worker(api, worker, add_worker):
    add_worker("spare", is_fallback=True)
    Worker.objects.filter(url=worker.url).update(max_concurrency=1)
    assert pools_reached(api) == {"main"}
    worker.script.pause_after = 1
    running = api.chat(stream=True)
    assert pools_reached(api, 2) == {"spare"}
    worker.script.resume.set()
    assert pool_of(running) == "main"
    worker.close()
    assert pools_reached(api, 3) == {"spare"}


def test_a_full_pool_spills_into_its_equal_but_not_into_a_canary(api, worker, add_worker, monkeypatch):
    monkeypatch.setattr("draftline.gateway.routing.router.MAX_WAIT_SECONDS", 0.2)
    monkeypatch.setattr(random, "random", lambda: 0)
    add_worker("second", weight=5)
    Worker.objects.filter(url=worker.url).update(max_concurrency=1)
    worker.script.pause_after = 1
    running = api.chat(stream=True)
    assert answer(api.chat()).status == 503
    Pool.objects.update(weight=100)
    assert pool_of(api.chat()) == "second"
    worker.script.resume.set()
    assert pool_of(running) == "main"


def test_a_dedicated_pool_serves_its_owner_and_shows_to_nobody_else(api, other, owner, add_worker):
    own = add_worker("own", dedicated_to=owner.organisation, drafter="tuned-for-owner")
    assert (pools_reached(api), pools_reached(other)) == ({"own"}, {"main"})
    assert [each.get("/v1/models")[0]["drafter"] for each in (api, other)] == ["tuned-for-owner", None]
    Pool.objects.get(name="main").offered_models.clear()
    assert (answer(other.chat()).status, other.get("/v1/models")) == (404, [])
    own.close()
    assert answer(api.chat()).error["code"] == "worker_failed"


def test_a_keys_pin_outranks_its_organisations_and_binds_nobody_else(api, other, owner, add_worker):
    first, second = (add_worker(name, weight=0).row.pool for name in ("first", "second"))
    key, secret = api_keys.create(owner.organisation, "Pinned", None)
    Pin.objects.create(pool=first, organisation=owner.organisation)
    Pin.objects.create(pool=second, organisation=owner.organisation, key=key)
    reached = [pools_reached(each, 4) for each in (api, Api(api.url, secret), other)]
    assert reached == [{"first"}, {"second"}, {"main"}]


def test_a_drained_worker_finishes_its_stream_and_gets_no_more(api, worker, add_worker):
    worker.script.pause_after = 1
    running = api.chat(stream=True)
    add_worker()
    Worker.objects.filter(url=worker.url).update(enabled=False)
    assert [answer(api.chat()).status for _ in range(4)] == [200] * 4
    worker.script.resume.set()
    assert (answer(running).text, len(worker.requests)) == ("word " * 12, 1)
