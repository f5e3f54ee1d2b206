import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from draftline.fleet import load
from draftline.fleet.models import Pool, Worker
from draftline_billing.ledger import grants
from draftline_billing.models import Grant
from tests.support.calls import Api, answer
from tests.support.formats import COMPLETIONS
from tests.support.people import has_paid
from tests.support.scraping import METRICS_TOKEN, scrape
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True)
def _report_often(monkeypatch, settings):
    monkeypatch.setattr("draftline.fleet.load.REPORT_SECONDS", 0.05)
    settings.METRICS_TOKEN = METRICS_TOKEN


@pytest.fixture
def threads(gateway):
    with ThreadPoolExecutor(20) as threads:
        yield threads


@pytest.fixture
def on_promo(gateway, stranger):
    grants.add(stranger.organisation.wallet_id, 10**9, Grant.Source.PROMO, key="promo")
    return Api(gateway.url, stranger.secret)


def wait_for(running, queued):
    def is_so():
        now = load.read().pools["main"]
        return (now.running, now.queued) == (running, queued)

    wait_until(is_so, f"{running} running and {queued} queued")


def test_some_slots_are_kept_for_those_who_pay(api, on_promo, worker, threads):
    Worker.objects.update(max_concurrency=4)
    Pool.objects.update(kept_for_paid_percent=25)
    worker.script.pause_after = 1
    flood = [threads.submit(lambda: answer(on_promo.chat())) for _ in range(6)]
    wait_for(running=3, queued=3)
    paid = api.chat(stream=True)
    wait_for(running=4, queued=3)
    worker.script.resume.set()
    assert {each.finish_reason for each in (answer(paid), *(future.result() for future in flood))} == {"stop"}
    assert worker.most_running == 4


def test_a_request_takes_a_slot_for_each_choice(api, worker, threads):
    Worker.objects.update(max_concurrency=5)
    worker.script.pause_after = 1
    wide = threads.submit(COMPLETIONS.ask, api, prompt=["a", "b"], n=2)
    wait_for(running=1, queued=0)
    narrow = [threads.submit(api.chat) for _ in range(2)]
    wait_for(running=2, queued=1)
    assert load.read().pools["main"].demand == 6
    worker.script.resume.set()
    assert [wide.result().status, *(each.result().status_code for each in narrow)] == [200] * 3


def test_a_request_wider_than_its_worker_gets_all_of_it_before_later_ones(api, on_promo, worker, threads):
    Worker.objects.update(max_concurrency=3)
    worker.script.pause_after = 1
    first = api.chat(stream=True)
    wide = threads.submit(api.chat, n=9)
    wait_for(running=2, queued=0)  # it has booked the slots
    later = threads.submit(on_promo.chat)
    wait_for(running=2, queued=1)
    assert (len(worker.requests), load.read().pools["main"].demand) == (1, 1 + 3 + 1)
    worker.script.resume.set()
    assert (answer(first).status, len(wide.result().json()["choices"]), later.result().ok) == (200, 9, True)
    assert ([body.get("n") for _, body in worker.requests], worker.most_running) == ([None, 9, None], 1)


@pytest.mark.parametrize("widths", [[5, 5, 5], random.Random(0).choices([1, 2, 3, 5, 8], k=16)], ids=["alike", "mixed"])
def test_wide_requests_never_wait_for_each_others_bookings(api, worker, threads, monkeypatch, widths):
    monkeypatch.setattr("draftline.gateway.routing.router.MAX_WAIT_SECONDS", 10)
    Worker.objects.update(max_concurrency=8)
    worker.script.pause_after = 1
    asked = [threads.submit(api.chat, n=n) for n in widths]
    wait_until(lambda: (now := load.read().pools["main"]).running + now.queued == len(widths), "all to arrive")
    assert 0 < sum(body.get("n", 1) for _, body in worker.requests) <= 8
    worker.script.resume.set()
    assert [each.result().status_code for each in asked] == [200] * len(widths)


def test_a_wide_request_that_waits_too_long_gives_its_slots_back(api, worker, monkeypatch):
    monkeypatch.setattr("draftline.gateway.routing.router.MAX_WAIT_SECONDS", 0.3)
    Worker.objects.update(max_concurrency=2)
    worker.script.reply = lambda body: {"pause_after": 1} if body["max_tokens"] == 99 else {}
    first = api.chat(stream=True, max_tokens=99)
    assert [api.chat(n=n, max_tokens=9).status_code for n in (2, 1)] == [503, 200]
    worker.script.resume.set()
    assert answer(first).finish_reason == "stop"


def test_a_wide_request_moves_on_when_the_worker_that_it_waits_for_is_drained(api, worker, add_worker, threads):
    Worker.objects.update(max_concurrency=2)
    worker.script.pause_after = 1
    first, wide = api.chat(stream=True), threads.submit(api.chat, n=2)
    wait_for(running=2, queued=0)
    other = add_worker(max_concurrency=2)
    Worker.objects.filter(url=worker.url).update(enabled=False)
    assert (wide.result().status_code, len(other.requests)) == (200, 1)
    worker.script.resume.set()
    assert answer(first).finish_reason == "stop"


def test_a_wide_request_on_promo_credit_leaves_the_kept_slots(api, on_promo, worker, threads):
    Worker.objects.update(max_concurrency=4)
    Pool.objects.update(kept_for_paid_percent=25)
    worker.script.pause_after = 1
    waiting = [threads.submit(on_promo.chat, n=8)]
    wait_for(running=1, queued=0)
    waiting.append(threads.submit(on_promo.chat))
    wait_for(running=1, queued=1)
    paid = api.chat(stream=True)
    worker.script.resume.set()
    assert answer(paid).finish_reason == "stop" and all(each.result().ok for each in waiting)


def test_a_wide_request_on_promo_credit_keeps_no_slot_from_those_who_pay(api, on_promo, worker, threads):
    Worker.objects.update(max_concurrency=4)
    worker.script.pause_after = 1
    first, wide = api.chat(stream=True), threads.submit(on_promo.chat, n=4)
    wait_for(running=1, queued=1)
    second = api.chat(stream=True)
    assert len(worker.requests) == 2
    worker.script.resume.set()
    assert [answer(first).status, answer(second).status, wide.result().status_code] == [200] * 3


def test_paying_means_any_credit_that_is_not_a_promo(owner, stranger):
    grants.add(owner.organisation.wallet_id, 10**9, Grant.Source.PROMO, key="promo")
    assert not has_paid(owner.organisation.wallet_id)
    bought, granted = owner.buy("5"), stranger.give("5")
    assert all(has_paid(each.wallet_id) for each in (bought, granted))
    Grant.objects.filter(pk=bought.pk).update(disputed_nanos=bought.amount_nanos)
    assert not has_paid(bought.wallet_id)


def test_a_full_queue_turns_the_flood_away_and_lets_another_in(api, on_promo, worker, threads, monkeypatch):
    monkeypatch.setattr("draftline.gateway.routing.pool_queue.MAX_QUEUED", 3)
    Worker.objects.update(max_concurrency=1)
    worker.script.pause_after = 1
    flood = [threads.submit(api.chat) for _ in range(4)]
    wait_for(running=1, queued=3)
    refused = api.chat()
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "2")
    single = threads.submit(on_promo.chat)
    assert wait_until(lambda: [each.result().status_code for each in flood if each.done()], "a refusal") == [503]
    worker.script.resume.set()
    assert single.result().ok
    assert sorted(each.result().status_code for each in flood) == [200, 200, 200, 503]


def test_wanted_workers_follows_load_from_zero_and_back(api, worker, add_worker, threads):
    Worker.objects.all().delete()
    Pool.objects.update(max_workers=3, worker_concurrency=4, target_load_percent=50)

    def wait_for_wanted(count):
        wait_until(lambda: scrape(api.url)("draftline_pool_wanted_workers", pool="main") == count, f"{count} wanted")

    wait_for_wanted(0)
    waiting = []
    for requests, wanted in [(1, 1), (2, 2), (9, 3)]:
        waiting += [threads.submit(api.chat, max_tokens=8100) for _ in range(requests)]
        wait_for_wanted(wanted)
    add_worker(max_concurrency=4)
    assert [each.result().status_code for each in waiting] == [200] * 12
    wait_for_wanted(0)
    Pool.objects.update(min_workers=1)
    figure = scrape(api.url)
    assert [figure("draftline_pool_wanted_workers"), figure("draftline_pool_workers", status="ready")] == [1, 1]


def test_what_a_fallback_serves_still_wakes_the_pool_that_it_was_meant_for(api, worker, add_worker):
    Worker.objects.all().delete()
    Pool.objects.update(max_workers=3)
    spare = add_worker("spare", is_fallback=True)
    spare.script.pause_after = 1
    running = api.chat(stream=True)
    wait_until(lambda: scrape(api.url)("draftline_pool_wanted_workers", pool="main") == 1, "one to be wanted")
    spare.script.resume.set()
    assert answer(running).finish_reason == "stop"


@pytest.mark.usefixtures("no_lag")
def test_a_retry_that_waits_for_another_worker_holds_nobody_up(api, worker, add_worker, threads):
    Worker.objects.update(max_concurrency=1)
    worker.script.pause_after = 1
    running = api.chat(stream=True)
    add_worker(max_concurrency=8).script.reply = lambda body: {"refusal": (500, {})} if "seed" in body else {}
    retried = threads.submit(api.chat, seed=1)
    wait_for(running=1, queued=1)
    assert (api.chat().status_code, retried.done()) == (200, False)
    worker.script.resume.set()
    assert (answer(running).status, retried.result().status_code) == (200, 200)


@pytest.mark.parametrize("max_tokens", [None, 8100], ids=["uncounted", "counted"])
def test_a_pool_whose_last_worker_died_queues_and_asks_for_another(api, worker, add_worker, threads, max_tokens):
    Pool.objects.update(max_workers=3)
    worker.close()
    waiting = threads.submit(api.chat, max_tokens=max_tokens)
    wait_for(running=0, queued=1)
    assert scrape(api.url)("draftline_pool_wanted_workers") == 1
    add_worker()
    assert waiting.result().ok


def test_a_queue_wakes_an_empty_fallback(api, worker, add_worker, threads):
    add_worker("spare", is_fallback=True, max_workers=3).row.delete()
    Worker.objects.update(max_concurrency=1)
    worker.script.pause_after = 1
    running, waiting = api.chat(stream=True), threads.submit(api.chat)
    wait_until(lambda: scrape(api.url)("draftline_pool_wanted_workers", pool="spare") == 1, "one to be wanted")
    add_worker("spare")
    assert waiting.result().ok
    worker.script.resume.set()
    assert answer(running).finish_reason == "stop"
