"""Each pool's own worker key, and its rotation."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from threading import Event

import pytest
from typer.testing import CliRunner

from draftline.accounts.models import AuditEvent
from draftline.catalogue import embedded
from draftline.cli.main import app
from draftline.core.errors import DraftlineError
from draftline.fleet import lookups
from draftline.fleet.models import Pool, Worker
from draftline.fleet.pools import worker_keys
from draftline.fleet.workers import adding, health_probes
from draftline.ops.doctor import pools as doctor
from draftline.ops.doctor.findings import CheckFailed
from draftline.ops.pool_check import runs
from draftline.usage.models import Receipt
from tests.support.admin_commands import admin, printed, row
from tests.support.calls import answer
from tests.support.guarded_worker import GuardedWorker, LlamaCpp
from tests.support.joiner import Joiner
from tests.support.waiting import wait_until

FLEET, FIRST, SECOND = "the-fleets-own-key", "the-pools-first-key", "the-pools-second-key"


@pytest.fixture(autouse=True)
def _fleet_key(settings):
    settings.WORKER_API_KEY = FLEET


@pytest.fixture
def pool(worker):
    """It serves `tiny`, and has no worker."""
    worker.row.delete()
    return Pool.objects.get()


@pytest.fixture
def started():
    with ExitStack() as stack:
        yield lambda server: stack.enter_context(closing(server))


@contextmanager
def traffic(api):
    """Yields a function that waits for a few more answers. No request may fail."""
    statuses, stop = [], Event()

    def call():
        while not stop.is_set():
            statuses.append(api.chat().status_code)

    def more():
        wanted = len(statuses) + 4
        wait_until(lambda: len(statuses) >= wanted, "more answers")

    with ThreadPoolExecutor(2) as threads:
        callers = [threads.submit(call) for _ in range(2)]
        try:
            yield more
        finally:
            stop.set()
    assert [each.exception() for each in callers] == [None, None] and set(statuses) == {200}


def test_a_joined_worker_follows_rotations_under_traffic(api, pool, client, started):
    engine = started(GuardedWorker(FLEET))
    joiner = Joiner(client, engine.url)
    assert joiner.serve()["keys"] == []
    steps = [
        (lambda: worker_keys.give(pool, None, FIRST), [FIRST, ""], [FIRST]),
        (lambda: worker_keys.give(pool, None, SECOND), [SECOND, FIRST], [SECOND]),
        (lambda: worker_keys.use_default(pool, None), ["", SECOND], []),
    ]
    with traffic(api) as more:
        for rotate, meanwhile, at_the_end in steps:
            rotate()
            for expected in (meanwhile, meanwhile, at_the_end):
                more()
                assert joiner.beat().json()["data"]["keys"] == expected
                engine.keys = {key or FLEET for key in expected or [""]}
        more()


def test_a_worker_of_the_last_release_serves_on_with_its_former_key(api, pool, client, started):
    joiner = Joiner(client, started(GuardedWorker(FLEET)).url)
    joiner.serve()
    for key in (FIRST, SECOND):
        worker_keys.give(pool, None, key)
        assert [joiner.beat().json()["data"]["keys"] for _ in range(2)] == [[key, ""]] * 2
    assert api.chat().status_code == 200
    assert row(joiner.url, "list-workers").endswith("It is still on its former key.")


@pytest.mark.parametrize("server_first", [False, True], ids=["the server changes at once", "it takes both"])
def test_a_worker_added_by_address_is_rotated_under_traffic(api, pool, started, server_first):
    engine = started(GuardedWorker(FIRST, open_paths=("/health", "/v1/models")))
    worker_keys.give(pool, None, FIRST)
    adding.add_worker(engine.url, "main", None)
    with traffic(api) as more:
        more()
        engine.keys = {FIRST, SECOND} if server_first else {FIRST}
        worker_keys.give(pool, None, SECOND)
        health_probes.probe_workers()
        more()
        engine.keys = {SECOND}
        more()
        health_probes.probe_workers()
        more()
    assert worker_keys.at(engine.url, "main") == [SECOND] and lookups.live_workers().get().problem == ""
    assert FLEET not in engine.keys_seen


def test_a_pools_key_goes_to_its_own_workers_and_no_other_key_does(api, pool, started):
    ours, theirs = started(GuardedWorker(FLEET)), started(GuardedWorker(FIRST))
    for server in (ours, theirs):
        server.describe(escapes_control_tokens=True)
    worker_keys.give(pool, None, FIRST)
    admin("add-pool", "other")
    admin("add-worker", ours.url, "--pool", "other")
    admin("add-worker", theirs.url, "--pool", "main")
    for server, name in ((theirs, "other"), (theirs, "new"), (ours, "main")):
        with pytest.raises(DraftlineError, match="already in the pool"):
            admin("add-worker", server.url, "--pool", name)
    with pytest.raises(DraftlineError, match="would be sent the fleet's key"):
        admin("set-worker-key", "main", "--default")
    health_probes.probe_workers()
    assert [doctor.serves(each) for each in Pool.objects.all()] == ["Workers that answer: 1."] * 2
    runs.run(check := runs.create(pool, None, {"concurrency": [1], "tool_calls": 0}, starts_now=True))
    assert check.report and api.chat().status_code == 200
    assert (ours.keys_seen, theirs.keys_seen) == ({FLEET}, {FIRST})


@pytest.mark.parametrize("kind", [GuardedWorker, LlamaCpp])
def test_a_worker_with_another_key_is_never_ready_and_is_not_sent_the_wrong_one_again(pool, started, kind):
    engine = started(kind(FIRST))
    with pytest.raises(DraftlineError, match=r"401\. Give the worker .* set-worker-key"):
        embedded.register(engine.url, "m", {"id": "scripted", "max_model_len": 64}, 0)
    assert "set-worker-key" in admin("add-worker", engine.url, "--pool", "main")["problem"]
    assert not lookups.live_workers()
    engine.keys_seen.clear()
    worker_keys.give(pool, None, SECOND)
    health_probes.probe_workers()
    assert "pool's key" in Worker.objects.get(state="loading").problem and SECOND not in Worker.objects.get().problem
    worker_keys.give(pool, None, FIRST)
    health_probes.probe_workers()
    assert lookups.live_workers() and engine.keys_seen == {FIRST, SECOND}


def test_a_misspelt_pool_does_not_send_the_fleets_key_to_another_pools_server(pool, started):
    worker_keys.generate(pool, None)
    server = started(GuardedWorker("its-own"))
    with pytest.raises(DraftlineError, match="There is no pool mian"):
        adding.add_worker(server.url, "mian", None)
    assert server.paths == []


def test_ups_own_worker_keeps_the_default_key(pool):
    worker_keys.give(pool, None, FIRST)
    own = Worker.objects.create(pool=pool, url="http://127.0.0.1:1", embedded=True)
    worker_keys.give(pool, None, SECOND)
    assert worker_keys.at(own.url, "main") == [FLEET]


def test_a_key_that_can_no_longer_be_read_is_not_replaced_by_the_default(api, pool, client, started, settings):
    worker_keys.give(pool, None, FIRST)
    joiner = Joiner(client, (engine := started(GuardedWorker(FIRST))).url)
    joiner.serve()
    settings.SECRET_KEY = "u" * 50
    assert answer(api.chat()).error["code"] == "worker_failed" and Receipt.objects.get().cost_nanos == 0
    assert "keys" not in joiner.beat().json()["data"] and engine.keys_seen == {FIRST}
    with pytest.raises(CheckFailed, match="another DRAFTLINE_SECRET_KEY"):
        doctor.serves(pool)


def test_staff_set_a_key_in_three_ways_and_it_is_never_seen_again(pool, staff, monkeypatch):
    route, page = f"/api/v1/pools/{pool.pk}/worker-key", f"/console/fleet/pools/{pool.pk}/worker-key/"
    browser, keys = staff.browser, []

    def in_force(key=None):
        keys.append(stored := worker_keys.unsealed(Pool.objects.get().sealed_key))
        return stored == key if key else stored

    def submit(source, key="", once=None):
        once = once or browser.get(page).context["form"]["once"].value()
        return browser.post(page, {"source": source, "key": key, "once": once}), once

    monkeypatch.setenv("THEIR_KEY", FIRST)
    assert FIRST not in printed("set-worker-key", "main", "--from-env", "THEIR_KEY") and in_force(FIRST)
    typed = CliRunner().invoke(app, ["admin", "set-worker-key", "main", "--from-stdin"], input=SECOND + "\n")
    assert SECOND not in typed.output and in_force(SECOND)
    assert in_force(admin("set-worker-key", "main", "--generate")["key"])
    assert in_force(browser.post(route, content_type="application/json").json()["data"]["key"])
    given = browser.put(route, json.dumps({"key": FIRST}), "application/json")
    assert given.json()["data"]["has_worker_key"] and in_force(FIRST)
    assert browser.post(route, json.dumps({"key": SECOND}), "application/json").status_code == 400
    assert submit("given", SECOND)[0].status_code == 302 and in_force(SECOND)
    made, once = submit("generate")
    assert in_force() in made.text and submit("generate", once=once)[0].status_code == 302 and in_force() in made.text
    pages = ["/api/v1/pools", page, f"/console/fleet/pools/{pool.pk}/", f"/admin/fleet/pool/{pool.pk}/change/"]
    seen = [given.text, submit("generate", FIRST)[0].text, *(browser.get(each).text for each in pages)]
    seen += [*Pool.objects.values(), *AuditEvent.objects.values(), admin("list-pools")]
    assert not [key for key in keys if key in str(seen)]
    assert browser.delete(route).status_code == 204 and in_force(FLEET)
    assert AuditEvent.objects.filter(action="pool.worker_key_changed").count() == 8


def test_a_bad_key_is_refused_and_not_repeated(pool):
    for key, cause in (("short", "16 to"), ("two words " * 4, "no spaces"), ("é" * 20, "ASCII"), (FLEET, "default")):
        with pytest.raises(DraftlineError, match=cause) as refusal:
            worker_keys.give(pool, None, key)
        assert key not in str(refusal.value)
    for options, cause in (([], "one of"), (["--generate", "--default"], "one of"), (["--from-env", FIRST], "not set")):
        with pytest.raises(DraftlineError, match=cause):
            admin("set-worker-key", "main", *options)
    assert not Pool.objects.get().sealed_key
