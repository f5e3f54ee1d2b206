import asyncio
import threading

import pytest
from django.db import IntegrityError, connection

from draftline.core.errors import DraftlineError
from draftline.gateway.database import Books
from draftline.gateway.metering import commits
from draftline.gateway.metering.commits import Admit, Settle
from draftline.usage.models import Receipt

pytestmark = [pytest.mark.postgres, pytest.mark.django_db(transaction=True)]


def admit(person):
    return Admit(person.organisation.wallet_id, person.facts(), least_nanos=1, wanted_nanos=10**6)


def settle(admitted, **facts):
    return Settle(admitted.wallet_id, {**admitted.facts, **facts})


def in_one_batch(make_calls, then=lambda tasks: None):
    """Queue calls while the books' thread is busy, so that it takes them together."""

    async def run():
        books, busy, go_on = Books(), threading.Event(), threading.Event()
        first = asyncio.create_task(books.run(lambda: busy.set() or go_on.wait()))
        await asyncio.to_thread(busy.wait)
        tasks = [asyncio.create_task(call) for call in make_calls(books)]
        await asyncio.sleep(0)
        then(tasks)
        go_on.set()
        results = await asyncio.gather(first, *tasks, return_exceptions=True)
        await books.close()
        return results[1:]

    return asyncio.run(run())


def test_forty_orders_cost_a_handful_of_statements(owner, stranger, django_assert_max_num_queries):
    for person in (owner, stranger):
        person.give("1")
    running = [admit(person) for person in (owner, stranger) * 10]
    commits.commit(running)
    with django_assert_max_num_queries(16):
        results = commits.commit([*map(settle, running), *(admit(person) for person in (owner, stranger) * 10)])
    assert [receipt.cost_nanos for receipt in results[:20]] == [200_000] * 20
    assert owner.balance().reserved_nanos == 10 * 10**6


def test_orders_that_are_carried_out_twice_act_once(owner):
    owner.give("1")
    admitted = admit(owner)
    assert commits.commit([admitted]) == commits.commit([admitted])
    assert owner.balance().reserved_nanos == 10**6
    assert commits.commit([settle(admitted)]) == commits.commit([settle(admitted)])
    assert owner.balance().balance_nanos == 10**9 - 200_000


def test_an_order_that_cannot_commit_takes_no_other_with_it(owner):
    owner.give("1")
    first, bad, last = running = [admit(owner) for _ in range(3)]
    commits.commit(running)
    results = in_one_batch(lambda books: map(books.settle, [settle(first), settle(bad, steps=-1), settle(last)]))
    assert [type(result) for result in results] == [Receipt, IntegrityError, Receipt]
    assert owner.balance().balance_nanos == 10**9 - 400_000


def test_settling_survives_cancellation(owner):
    owner.give("1")
    admitted = admit(owner)
    commits.commit([admitted])
    [result] = in_one_batch(lambda books: [books.settle(settle(admitted))], then=lambda tasks: tasks[0].cancel())
    assert isinstance(result, asyncio.CancelledError)
    assert Receipt.objects.get().cost_nanos == 200_000


def test_a_full_queue_refuses_new_requests_but_not_settling(owner, monkeypatch):
    monkeypatch.setattr("draftline.gateway.database.MAX_QUEUED", 1)
    owner.give("1")
    running = admit(owner)
    commits.commit([running])
    admitted, refused, settled = in_one_batch(
        lambda books: [books.admit(admit(owner)), books.admit(admit(owner)), books.settle(settle(running))]
    )
    assert (admitted.held_nanos, settled.cost_nanos) == (10**6, 200_000)
    assert isinstance(refused, DraftlineError)
    assert refused.status == 503


def test_a_dead_connection_is_replaced(owner):
    def kill_the_connection():
        connection.ensure_connection()
        connection.connection.close()

    assert in_one_batch(lambda books: [books.run(kill_the_connection), books.run(Receipt.objects.count)]) == [None, 0]
