"""What a gateway says when its database fails. tests/cluster/test_health.py has PostgreSQL's own faults."""

import asyncio
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import requests
from django.core.cache import cache
from django.db import connection, transaction

from draftline.gateway import database_health
from draftline.gateway.database_health import DatabaseHealth
from draftline.site import incidents, profile
from draftline_billing.database import execute
from draftline_web.pages import public
from tests.support.calls import answer
from tests.support.commands import is_ready
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.postgres, pytest.mark.django_db(transaction=True)]


@contextmanager
def writes_failing():
    execute("ALTER TABLE draftline_cache RENAME TO away")
    try:
        yield
    finally:
        execute("ALTER TABLE away RENAME TO draftline_cache")


@contextmanager
def writes_hanging():
    with transaction.atomic():  # on SQLite that alone takes the lock
        if connection.vendor == "postgresql":
            execute("LOCK draftline_cache")
        yield


@pytest.fixture
def named_site(transactional_db):
    profile.change(None, name="Acme <AI>", support_email="help@example.com")
    incidents.post("We are moving the database.", None)


def test_the_status_page_says_down_to_a_signed_in_visitor_and_chats_get_503(named_site, api, owner, worker):
    cookies = {name: each.value for name, each in owner.browser.cookies.items()}
    with writes_failing():
        wait_until(lambda: not is_ready(api.url), "/readyz to fail")
        page = requests.get(f"{api.url}/status/", cookies=cookies)
        chat, message = api.chat(), api.post("{}", "/v1/messages")
    assert page.status_code == 503
    for words in ("The service is down", "Acme &lt;AI&gt;", "help@example.com", "We are moving the database."):
        assert words in page.text
    assert "/static/" not in page.text
    assert (chat.status_code, chat.headers["retry-after"], answer(chat).error["code"]) == (503, "2", "overloaded")
    assert (message.status_code, message.json()["type"]) == (503, "error")
    assert worker.requests == []

    wait_until(lambda: is_ready(api.url), "/readyz to pass")
    assert owner.user.email in requests.get(f"{api.url}/status/", cookies=cookies).text
    assert answer(api.chat()).status == 200


def test_a_status_page_that_is_stuck_in_django_gives_way_once_the_fault_is_known(gateway, monkeypatch):
    go_on = threading.Event()

    def hang(request):
        with writes_failing():
            go_on.wait()
        return []

    monkeypatch.setattr(public, "offered_to", hang)
    try:
        assert "The service is down" in requests.get(f"{gateway.url}/status/", timeout=30).text
    finally:
        go_on.set()
    wait_until(lambda: is_ready(gateway.url), "/readyz to pass")


def test_a_probe_leaves_no_row():
    cache.clear()
    database_health.try_writing()
    assert execute("SELECT * FROM draftline_cache") == []


def test_a_silent_database_is_down_unless_money_is_being_committed():
    loop, committer = asyncio.new_event_loop(), SimpleNamespace(commits=0, busy_since=None)

    def fault_after(ticks, *, commits):
        for _ in range(ticks):
            committer.commits += commits
            loop.run_until_complete(health.tick())
        return health.fault

    patience = database_health.SILENT_TICKS[connection.vendor]
    with writes_hanging():
        health = DatabaseHealth(committer, lookups=committer)
        assert fault_after(3 * patience, commits=1) == ""
        assert fault_after(patience - 1, commits=0) == ""
        wait_until(lambda: fault_after(1, commits=0), "the fault")
    wait_until(lambda: not fault_after(1, commits=0), "its end")
    loop.run_until_complete(health.close())
    loop.close()


@pytest.mark.parametrize("stuck", ["committer", "lookups", "probe"])
def test_one_hung_connection_is_a_fault_and_a_hung_probe_is_replaced(monkeypatch, stuck):
    threads = {
        name: SimpleNamespace(commits=0, busy_since=1 if name == stuck else None) for name in ("committer", "lookups")
    }
    go_on, waits = threading.Event(), iter([60] * (stuck == "probe"))
    monkeypatch.setattr(database_health, "try_writing", lambda: go_on.wait(next(waits, 0)))
    loop, health = asyncio.new_event_loop(), DatabaseHealth(**threads)
    try:
        wait_until(lambda: [loop.run_until_complete(health.tick()) for _ in range(9)] and health.fault, "the fault")
        assert not health.takes_writes
        for thread in threads.values():
            thread.busy_since = None
        wait_until(lambda: [loop.run_until_complete(health.tick()) for _ in range(9)] and not health.fault, "its end")
    finally:
        go_on.set()
        loop.run_until_complete(health.close())
        loop.close()
