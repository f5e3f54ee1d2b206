"""An installation that reaches PostgreSQL only through PgBouncer in transaction mode, with few connections."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psycopg
import pytest
import requests

from tests.support import programs
from tests.support.calls import Api, answer
from tests.support.cluster import Cluster
from tests.support.commands import embedded_environment, run, running
from tests.support.stores import PgBouncer, Postgres
from tests.support.waiting import wait_until

pytestmark = pytest.mark.process

SERVER_CONNECTIONS, CLIENTS, CALLS = 3, 8, 24
SESSION_STATE = """
    SELECT name FROM pg_settings WHERE source = 'session' AND name NOT LIKE 'transaction_%'  -- those end with it
        AND name NOT IN ('TimeZone', 'client_encoding', 'application_name')  -- PgBouncer keeps these for each client
    UNION ALL SELECT name FROM pg_prepared_statements
    UNION ALL SELECT name FROM pg_cursors WHERE is_holdable
    UNION ALL SELECT 'a lock' FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
    UNION ALL SELECT 'a temporary table' WHERE pg_my_temp_schema() <> 0
    UNION ALL SELECT * FROM pg_listening_channels()"""
INSIDE = """
from django.db import transaction
from django.test import Client
from draftline.accounts.models import Organisation, User
from draftline.usage.models import Receipt
from draftline_billing.database import execute
assert len(list(Receipt.objects.iterator(chunk_size=2))) > 2
with transaction.atomic():
    assert all(execute("SELECT 1 FROM pg_cursors") for _ in Receipt.objects.all()[:5].iterator(chunk_size=2))
assert {execute("SHOW TimeZone")[0][0] for _ in range(9)} == {"UTC"}
user, browser = User.objects.create(email="owner@example.com"), Client()
Organisation.objects.get(name="Acme").memberships.create(user=user, role="owner")
browser.force_login(user)
print(browser.cookies["draftline_session"].value)"""


@pytest.fixture(scope="module")
def pgbouncer():
    program = programs.require(programs.pgbouncer(), "PgBouncer")
    folder = programs.require(programs.postgres_folder(), "PostgreSQL")
    with (
        closing(Postgres(folder, timezone="Asia/Tokyo")) as postgres,
        closing(PgBouncer(program, postgres, default_pool_size=SERVER_CONNECTIONS)) as it,
    ):
        yield it


def left_in_sessions(url):
    """What clients have left in each of the server's sessions. Open transactions make PgBouncer give us them all."""
    with ExitStack() as stack:
        sessions = [stack.enter_context(psycopg.connect(url)) for _ in range(SERVER_CONNECTIONS)]
        return [name for session in sessions for (name,) in session.execute(SESSION_STATE)]


def test_of_hosts_that_migrate_at_once_one_does_the_work_and_leaves_no_lock(pgbouncer, tmp_path):
    url = pgbouncer.url(pgbouncer.postgres.new_database())
    assert left_in_sessions(url) == []  # which also opens every connection, so that transactions move between them
    with ExitStack() as stack:
        hosts = [embedded_environment(tmp_path / name) | {"DATABASE_URL": url} for name in "ab"]
        racers = [stack.enter_context(running(host, "migrate", "--json", stdout=subprocess.PIPE)) for host in hosts]
        assert sorted(json.loads(racer.communicate()[0])["applied"] > 0 for racer in racers) == [False, True]
    assert left_in_sessions(url) == []


def test_more_clients_than_connections_are_served_and_leave_nothing_in_a_session(pgbouncer, own_redis, tmp_path):
    with closing(Cluster(tmp_path, pgbouncer.postgres, own_redis, pgbouncer)) as cluster:
        gateway, jobs = cluster.gateway(), cluster.jobs()
        cluster.worker("tiny")
        api = Api(gateway.url, cluster.organisation("Acme", 10**9, budget_nanos=10**9))
        cluster.wait()

        def call(number):
            assert api.get("/v1/models")
            return answer(api.chat(stream=bool(number % 2))).usage["cost"]

        with ThreadPoolExecutor(CLIENTS) as threads:
            costs = list(threads.map(call, range(CALLS)))
        assert api.balance() == 1 - sum(costs) < 1

        cookies = {"draftline_session": cluster.python(INSIDE).strip()}
        export = requests.get(f"{gateway.url}/requests/export.csv", cookies=cookies)
        assert len(export.text.splitlines()) == 1 + CALLS
        for page in ("/", "/spend/", "/spend/export.csv", "/keys/", "/credits/", "/status/"):
            assert requests.get(gateway.url + page, cookies=cookies, allow_redirects=False).status_code == 200, page

        unrolled = "SELECT 1 FROM usage_receipt WHERE NOT rolled_up"
        wait_until(lambda: not cluster.sql(unrolled), "the roll-up", seconds=90)
        assert cluster.audit().returncode == 0
        findings = run(cluster.environment, "doctor").stdout.splitlines()
        assert [line.split()[:2] for line in findings[:2]] == [["ok", "database"], ["ok", "migrations"]]
        for process in (gateway, jobs):
            process.kill()
        assert left_in_sessions(cluster.environment["DATABASE_URL"]) == []
        assert '"level":"error"' not in cluster.log.read_text()
