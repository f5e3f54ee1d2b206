"""An organisation that would rather have a 429 than wait, as a marketplace would."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from draftline.accounts import organisations
from draftline.batches import checking
from draftline.catalogue.snapshot import ListedWorker
from draftline.fleet import load
from draftline.fleet.models import Pool, Worker
from draftline.gateway.counters import Counters
from draftline.gateway.routing.pool_queue import PoolQueue, Priority, Ticket
from draftline.gateway.routing.spare_queue import SpareQueue
from draftline.usage.models import Receipt
from draftline_billing.ledger import grants
from draftline_billing.models import Grant, Hold
from tests.support import batches
from tests.support.calls import HELLO, Api, answer
from tests.support.people import caller_of
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True)
def _never_queues(transactional_db, owner, monkeypatch):
    monkeypatch.setattr("draftline.fleet.load.REPORT_SECONDS", 0.05)
    monkeypatch.setattr("draftline.batches.runner.POLL_SECONDS", 0.02)
    organisations.set_limits(owner.organisation, None, never_queues=True)


@pytest.fixture
def running(api, worker):
    """A stream that has the worker's one slot, until the worker's script resumes."""
    Worker.objects.update(max_concurrency=1)
    worker.script.pause_after = 1
    with api.chat(stream=True) as response:
        yield response


def test_a_full_pool_is_a_free_429_while_others_queue(api, stranger, worker, running):
    stranger.give("1")
    body = json.dumps({"model": "tiny", "messages": HELLO, "stream": True})
    refusals = [api.post(body, **{"idempotency-key": "once"}), api.chat(n=2)]
    with ThreadPoolExecutor() as threads:
        patient = threads.submit(Api(api.url, stranger.secret).chat)
        wait_until(lambda: load.read().pools["main"].queued, "the other organisation to queue")
        refusals.append(api.chat())
        worker.script.resume.set()
    assert (answer(running).status, patient.result().status_code) == (200, 200)
    for each in refusals:
        assert (each.status_code, each.headers["retry-after"]) == (429, "1")
        assert each.json()["error"]["code"] == "resource_unavailable"
        assert api.get("/v1/generation", id=each.headers["x-request-id"])["cost"] == 0
    assert len(worker.requests) == 2
    assert answer(api.post(body, **{"idempotency-key": "once"})).finish_reason == "stop"


def test_a_fallback_pool_is_tried_first(api, add_worker, no_lag, running):
    fallback = add_worker("overflow", is_fallback=True)
    assert (api.chat().status_code, len(fallback.requests)) == (200, 1)


def test_a_retry_that_finds_no_slot_gives_the_first_failure(api, add_worker, no_lag, running):
    add_worker().script.refusal = 500, {}
    assert answer(api.chat()).error["code"] == "worker_failed"


def test_a_refusal_still_wakes_a_pool_that_has_no_worker(api, worker):
    Worker.objects.all().delete()
    Pool.objects.update(max_workers=2)
    wait_until(lambda: api.chat().status_code == 429 and load.read().pools["main"].demand, "the demand")
    assert api.chat().headers["retry-after"] == "10"


def test_a_batchs_lines_still_wait(api, worker, running):
    batches.submit(api.sdk(), batches.chats(1))
    checking.check_all()
    wait_until(lambda: Hold.objects.count() == 2, "the line to wait")
    worker.script.resume.set()
    wait_until(Receipt.objects.filter(service_tier="batch").exists, "the line")
    assert Receipt.objects.get(service_tier="batch").outcome == "completed"


@pytest.fixture
def in_two_processes(own_redis):
    """Run a story with each process's queue for a pool that has one worker."""

    def run(story, slots, kept_for_paid_percent=0):
        async def told():
            pool = Pool(pk=1, name="main", kept_for_paid_percent=kept_for_paid_percent)
            counters = [Counters(own_redis.url) for _ in range(2)]
            queues = [PoolQueue(pool, each) for each in counters]
            for queue in queues:
                queue.update(pool, [ListedWorker("http://127.0.0.1:1", slots, has_joined=False, is_silent=False)])
            await story(*queues, counters[0])
            for each in counters:
                await each.close()

        asyncio.run(told())

    return run


@pytest.mark.parametrize("priority", [Priority.LIVE, Priority.FLEX])
def test_no_slot_is_kept_for_a_request_that_another_process_refused(owner, in_two_processes, priority):
    marketplace = caller_of(owner.organisation)

    async def story(here, there, counters):
        lease = await here.take_now(Ticket(marketplace))
        assert not await there.take_now(Ticket(replace(marketplace, organisation_id=0)))
        here.release(lease)
        ticket = Ticket(replace(marketplace, never_queues=False), priority=priority)
        take = here.take_now if priority is Priority.LIVE else SpareQueue(here, counters)._take
        assert await take(ticket)

    in_two_processes(story, slots=1)


def test_it_gets_a_slot_that_is_kept_for_payers_while_promo_requests_wait(api, stranger, worker):
    grants.add(stranger.organisation.wallet_id, 10**9, Grant.Source.PROMO, key="promo")
    Worker.objects.update(max_concurrency=2)
    Pool.objects.update(kept_for_paid_percent=50)
    worker.script.pause_after, promo = 1, Api(api.url, stranger.secret)
    with ThreadPoolExecutor() as threads, promo.chat(stream=True):
        threads.submit(lambda: promo.chat(stream=True).close())
        wait_until(lambda: load.read().pools["main"].queued, "a promo request to queue")
        with api.chat(stream=True) as first:
            statuses = first.status_code, api.chat(stream=True).status_code
    assert statuses == (200, 429)


@pytest.mark.parametrize("is_paying", [True, False])
def test_it_leaves_a_free_slot_to_a_waiting_request_that_may_use_it(owner, in_two_processes, is_paying):
    marketplace = replace(caller_of(owner.organisation), is_paying=True)
    patient = replace(marketplace, organisation_id=0, never_queues=False, is_paying=is_paying)

    async def story(here, there, counters):
        here.waiting.add(Ticket(patient), 0, is_paying=is_paying)  # it has not asked since a slot came free
        assert not await here.take_now(Ticket(marketplace))
        assert await there.take_now(Ticket(patient))  # a promo request fills the promo share
        assert bool(await here.take_now(Ticket(marketplace))) is not is_paying

    in_two_processes(story, slots=2, kept_for_paid_percent=50)


def test_it_does_not_wait_for_credit_that_its_other_requests_hold(penniless, owner, worker, monkeypatch):
    monkeypatch.setattr("draftline.gateway.metering.admission.WAIT_SECONDS", 3600)
    owner.give("0.0001")
    worker.script.pause_after = 1
    with penniless.chat(stream=True):
        assert "hold all of your credit" in answer(penniless.chat()).error["message"]
