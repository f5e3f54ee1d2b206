"""How soon /readyz, /status/ and new chats tell of each fault of the database, and of its end.

python -m tests.benchmarks.health

It also checks that a busy gateway stays ready, and times a chat while Redis or its worker is frozen.
"""

import argparse
import asyncio
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from subprocess import DEVNULL

import aiohttp
import psycopg
import requests

from tests.cluster.faults import installation
from tests.support.calls import HELLO, Api
from tests.support.commands import embedded_environment, serving
from tests.support.migrated import put_migrated_sqlite
from tests.support.stores import SmallDisk, frozen

TRUTH_SECONDS, RECOVERY_SECONDS, AT_ONCE_SECONDS = 2, 3, 0.25
GIVE_UP_SECONDS = 30
SIGN_IN = """
from django.test import Client
from draftline.accounts.models import User
browser = Client()
browser.force_login(User.objects.create(email="visitor@example.com"))
print(browser.cookies["draftline_session"].value)"""


def database_faults(postgres):
    faults = {
        "stopped": postgres.stopped,
        "frozen": postgres.frozen,
        "read-only": postgres.read_only,
        "out of connections": postgres.out_of_connections,
    }
    return faults | {"full disk": postgres.full} if postgres.disk.is_mounted else faults


def measure(api, fault, session=""):
    """Seconds from the fault's start, and from its end, until each address tells of it."""
    slowest = 0

    def says_unready():
        nonlocal slowest
        response = requests.get(f"{api.url}/readyz", timeout=GIVE_UP_SECONDS)
        slowest = max(slowest, response.elapsed.total_seconds())
        return {503: True, 200: False}[response.status_code]

    def says_down():
        page = requests.get(f"{api.url}/status/", cookies={"draftline_session": session}, timeout=GIVE_UP_SECONDS)
        assert page.status_code == (503 if "The service is down" in page.text else 200), page.text
        return not page.ok

    def seconds_until(wanted):
        def wait(says):
            while says() != wanted:
                assert time.monotonic() < since + GIVE_UP_SECONDS, f"{says.__name__} never became {wanted}"
                time.sleep(0.05)
            return time.monotonic() - since

        since = time.monotonic()
        with ThreadPoolExecutor() as threads:
            return list(threads.map(wait, (says_unready, says_down)))

    assert not says_unready() and not says_down()
    with fault():
        unready, down = seconds_until(True)
        chat = api.chat()
    ready, up = seconds_until(False)
    return {
        "/readyz 503": unready,
        "/status/ down": down,
        "/readyz 200": ready,
        "/status/ up": up,
        "slowest /readyz": slowest,
        "chat": chat.elapsed.total_seconds(),
        "chat's status": chat.status_code,
    }


def _report(name, figures):
    """Print one fault's figures. Returns whether they meet the targets."""
    print(f"{name}: " + ", ".join(f"{what} {round(value, 2)}" for what, value in figures.items()), flush=True)
    return (
        max(figures["/readyz 503"], figures["/status/ down"]) < TRUTH_SECONDS
        and max(figures["/readyz 200"], figures["/status/ up"]) < RECOVERY_SECONDS
        and max(figures["slowest /readyz"], figures["chat"]) < AT_ONCE_SECONDS
    )


def _stays_ready(name, api, nuisance, seconds):
    statuses, until = [], time.monotonic() + seconds
    with nuisance:
        while time.monotonic() < until:
            statuses.append(requests.get(f"{api.url}/readyz").status_code)
            time.sleep(0.1)
    print(f"{name}, for {seconds} s: /readyz failed {statuses.count(503)} times of {len(statuses)}", flush=True)
    return set(statuses) == {200}


@contextmanager
def _flood(api, clients):
    """Clients that never pause. A quarter of them ask for a page, and the rest chat."""

    async def keep_calling(session, number):
        chat = partial(session.post, f"{api.url}/v1/chat/completions", json={"model": "tiny", "messages": HELLO})
        call = chat if number % 4 else partial(session.get, f"{api.url}/models/")
        while is_on:
            async with call() as response:
                await response.read()

    async def flood():
        async with aiohttp.ClientSession(headers=api.headers, connector=aiohttp.TCPConnector(limit=0)) as session:
            await asyncio.gather(*(keep_calling(session, number) for number in range(clients)))

    is_on = True
    with ThreadPoolExecutor() as threads:
        flooding = threads.submit(asyncio.run, flood())
        try:
            yield
        finally:
            is_on = False
        flooding.result()


@contextmanager
def _locked_wallet(cluster, api):
    with ThreadPoolExecutor() as threads, psycopg.connect(cluster.database_url) as holder:
        holder.execute("SELECT 1 FROM billing_wallet FOR UPDATE")
        threads.submit(api.chat)
        yield


def _chat_while_frozen(name, part, api, *, status, within_seconds):
    with frozen(part.process):
        chat = Api(api.url, api.secret, timeout=2 * within_seconds).chat()
    seconds = chat.elapsed.total_seconds()
    print(f"With {name} frozen, a chat got {chat.status_code} after {seconds:.1f} s", flush=True)
    return chat.status_code == status and seconds < within_seconds


def _on_postgres(folder, pooled):
    with installation(folder, pooled=pooled) as cluster:
        gateway, worker = cluster.gateway(), cluster.worker("tiny")
        api = Api(gateway.url, cluster.organisation("Acme", 10**12, concurrency=10_000))
        session = cluster.python(SIGN_IN).strip()
        cluster.wait()
        faults = database_faults(cluster.postgres)
        if pooled:  # PgBouncer has its connections already, and pages share them
            del faults["out of connections"]
        for name, fault in faults.items():
            yield _report(f"PostgreSQL {name}", measure(api, fault, session))
        yield _stays_ready("500 clients", api, _flood(api, 500), 10)
        yield _stays_ready("A locked wallet", api, _locked_wallet(cluster, api), 25)
        cluster.wait()
        yield _chat_while_frozen("Redis", cluster.redis, api, status=200, within_seconds=3)
        yield _chat_while_frozen("the only worker", worker, api, status=502, within_seconds=60)
        yield cluster.audit().returncode == 0


def _on_sqlite(folder):
    with closing(SmallDisk(Path(folder, "embedded"), 64)) as disk:
        if not disk.is_mounted:
            print("No disk was filled: mounting a tmpfs takes root on Linux.")
            return
        put_migrated_sqlite(disk.folder)
        with serving(embedded_environment(disk.folder), stdout=DEVNULL, stderr=DEVNULL) as gateway:
            yield _report("SQLite full disk", measure(Api(gateway.url, "no key"), disk.full))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pgbouncer", action="store_true", help="Go through PgBouncer, in transaction mode.")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that nothing is left frozen or mounted
    with tempfile.TemporaryDirectory() as scratch:
        results = [*_on_postgres(scratch, options.pgbouncer), *_on_sqlite(scratch)]
    raise SystemExit(not all(results))
