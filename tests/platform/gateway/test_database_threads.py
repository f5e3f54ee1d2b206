import asyncio
import threading
from unittest.mock import patch

import pytest
import requests
from django.db import IntegrityError, connection, transaction

from draftline.catalogue.snapshot import load_fleet
from draftline.core.errors import DraftlineError
from draftline.gateway import lookups
from draftline.gateway.metering import commits
from draftline.gateway.metering.commits import Admit, Committer, Settle
from draftline.gateway.services import start_services
from draftline.usage.models import Receipt
from draftline_billing.database import execute
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.postgres, pytest.mark.django_db(transaction=True)]


def admit(person):
    return Admit(person.organisation.wallet_id, person.facts(), least_nanos=1, wanted_nanos=10**6)


def settle(admitted, **facts):
    return Settle(admitted.wallet_id, {**admitted.fields, **facts})


def in_one_batch(make_calls, then=lambda tasks: None):
    """Queue calls while the committing thread is busy, so that it takes them together."""

    async def run():
        committer, busy, go_on = Committer(), threading.Event(), threading.Event()
        with patch.object(commits, "commit", lambda changes: [busy.set() or go_on.wait()]):
            first = asyncio.create_task(committer.settle(Settle(0, {})))
            await asyncio.to_thread(busy.wait)
        tasks = [asyncio.create_task(call) for call in make_calls(committer)]
        await asyncio.sleep(0)
        then(tasks)
        go_on.set()
        results = await asyncio.gather(first, *tasks, return_exceptions=True)
        await committer.close()
        return results[1:]

    return asyncio.run(run())


def with_services(story):
    async def run():
        async with start_services() as services:
            return await story(services)

    return asyncio.run(run())


def test_forty_changes_cost_a_handful_of_statements(owner, stranger, django_assert_max_num_queries):
    for person in (owner, stranger):
        person.give("1")
    running = [admit(person) for person in (owner, stranger) * 10]
    commits.commit(running)
    with django_assert_max_num_queries(16):
        results = commits.commit([*map(settle, running), *(admit(person) for person in (owner, stranger) * 10)])
    assert [receipt.cost_nanos for receipt in results[:20]] == [200_000] * 20
    assert owner.balance().reserved_nanos == 10 * 10**6


def test_changes_that_are_carried_out_twice_act_once(owner):
    owner.give("1")
    admitted = admit(owner)
    assert commits.commit([admitted]) == commits.commit([admitted])
    assert owner.balance().reserved_nanos == 10**6
    assert commits.commit([settle(admitted)]) == commits.commit([settle(admitted)])
    assert owner.balance().balance_nanos == 10**9 - 200_000


def test_a_change_that_cannot_commit_takes_no_other_with_it(owner):
    owner.give("1")
    first, bad, last = running = [admit(owner) for _ in range(3)]
    commits.commit(running)
    results = in_one_batch(
        lambda committer: map(committer.settle, [settle(first), settle(bad, steps=-1), settle(last)])
    )
    assert [type(result) for result in results] == [Receipt, IntegrityError, Receipt]
    assert owner.balance().balance_nanos == 10**9 - 400_000


def test_settling_survives_cancellation(owner):
    owner.give("1")
    admitted = admit(owner)
    commits.commit([admitted])
    [result] = in_one_batch(
        lambda committer: [committer.settle(settle(admitted))], then=lambda tasks: tasks[0].cancel()
    )
    assert isinstance(result, asyncio.CancelledError)
    assert Receipt.objects.get().cost_nanos == 200_000


def test_a_full_queue_refuses_new_requests_but_not_settling(owner, monkeypatch):
    monkeypatch.setattr("draftline.gateway.database.MAX_QUEUED", 1)
    owner.give("1")
    running = admit(owner)
    commits.commit([running])
    admitted, refused, settled = in_one_batch(
        lambda committer: [
            committer.admit(admit(owner)),
            committer.admit(admit(owner)),
            committer.settle(settle(running)),
        ]
    )
    assert (admitted.held_nanos, settled.cost_nanos) == (10**6, 200_000)
    assert isinstance(refused, DraftlineError)
    assert refused.status == 503


def test_a_transaction_may_not_idle_and_leaves_no_setting_in_its_session():
    if connection.vendor != "postgresql":
        pytest.skip("SQLite has no sessions")

    def limit():
        return execute("SHOW idle_in_transaction_session_timeout")[0][0]

    async def story(services):
        return [await services.queries.run(query) for query in (transaction.atomic(limit), limit)]

    assert with_services(story) == ["10s", "0"]


def kill_the_connection():
    connection.ensure_connection()
    connection.connection.close()


def test_a_dead_connection_is_replaced(owner):
    async def story(services):
        return [await services.queries.run(query) for query in (kill_the_connection, Receipt.objects.count)]

    assert with_services(story) == [None, 0]


def test_a_commit_on_a_dead_connection_is_made_on_a_new_one(owner):
    owner.give("1")
    first, second = admit(owner), admit(owner)

    async def story(services):
        with patch.object(commits, "commit", lambda changes: [kill_the_connection()]):
            await services.committer.admit(first)
        return await services.committer.admit(second)

    assert with_services(story).held_nanos == 10**6


def test_a_slow_lookup_does_not_delay_a_commit(owner, monkeypatch):
    owner.give("1")
    admitted, is_looking, go_on = admit(owner), threading.Event(), threading.Event()

    def slow_load_fleet():
        is_looking.set()
        go_on.wait()
        return load_fleet()

    async def story(services):
        lookup = asyncio.create_task(services.lookups.fleet())
        assert await asyncio.to_thread(is_looking.wait, 20)
        try:
            await services.committer.admit(admitted)
            return await services.committer.settle(settle(admitted)), lookup.done()
        finally:
            go_on.set()
            await lookup

    monkeypatch.setattr(lookups, "load_fleet", slow_load_fleet)
    receipt, had_looked_up = with_services(story)
    assert (receipt.cost_nanos, had_looked_up) == (200_000, False)


def test_a_query_that_nobody_waits_for_is_not_run():
    go_on, ran = threading.Event(), []

    async def story(services):
        tasks = [asyncio.create_task(services.queries.run(query)) for query in (go_on.wait, lambda: ran.append(1))]
        await asyncio.sleep(0)
        tasks[1].cancel()
        await asyncio.wait(tasks[1:])
        go_on.set()
        await tasks[0]

    with_services(story)
    assert ran == []


def test_a_gateway_is_not_ready_while_a_commit_hangs(api, gateway, monkeypatch):
    monkeypatch.setattr("draftline.gateway.database.MAX_WAIT_SECONDS", 0.5)
    go_on, commit = threading.Event(), commits.commit
    monkeypatch.setattr(commits, "commit", lambda changes: go_on.wait() and commit(changes))
    try:
        assert api.chat().status_code == 503
        wait_until(lambda: requests.get(f"{gateway.url}/readyz").status_code == 503, "the refusal")
    finally:
        go_on.set()
    wait_until(lambda: requests.get(f"{gateway.url}/readyz").ok, "readiness")
