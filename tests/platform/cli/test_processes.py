"""`up`, `serve` and `jobs` as processes. tests/e2e runs `up` with its worker."""

import os
import signal
import sqlite3
import subprocess
from contextlib import closing
from decimal import Decimal

import psutil
import psycopg
import pytest

from tests.support.calls import Api, answer
from tests.support.commands import is_ready, one_line_of, run, running, serving
from tests.support.installing import install
from tests.support.migrated import migrated_database
from tests.support.waiting import free_port, wait_until


def sql(environment, statement):
    url, path = environment.get("DATABASE_URL"), f"{environment['DRAFTLINE_DATA_DIR']}/draftline.sqlite3"
    with closing(psycopg.connect(url) if url else sqlite3.connect(path)) as connection, connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_jobs_roll_usage_up_and_audit_then_catches_a_change(environment, worker, tmp_path):
    key = install(environment, worker)
    with serving(environment) as gateway, running(environment, "jobs", cwd=tmp_path):
        answer(Api(gateway.url, key).chat())
        rows = wait_until(lambda: sql(environment, "SELECT cost_nanos FROM usage_rollup"), "the roll-up", seconds=90)
        assert rows == [(34_000,)] * 3
        assert run(environment, "audit").returncode == 0
        # A serving process never imports torch.
        assert not any(
            "libtorch" in mapped.path for mapped in getattr(psutil.Process(gateway.pid), "memory_maps", list)()
        )
    assert [path.name for path in tmp_path.iterdir()] == ["data"]  # nothing is left in the working folder
    sql(environment, "UPDATE billing_wallet SET balance_nanos = balance_nanos + 1")
    result = run(environment, "audit")
    assert (result.returncode, "acme: the balance is $0.999966001" in result.stdout) == (1, True)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
def test_no_child_outlives_up_however_it_ends(environment, stop):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True}
    with serving(environment, "--no-worker", command="up", **options) as up:
        assert "Draftline is ready.\n" in iter(up.stdout.readline, "")
        children = psutil.Process(up.pid).children(recursive=True)
        assert len(children) == 2
        os.killpg(up.pid, stop)  # as a terminal sends Ctrl-C
        assert up.wait() == (-signal.SIGKILL if stop == signal.SIGKILL else 0)
        wait_until(lambda: all(map(has_ended, children)), "the children to end")
        assert "Traceback" not in up.stderr.read()


def test_up_starts_a_child_again_if_it_dies(environment):
    with serving(environment, "--no-worker", command="up", stdout=subprocess.PIPE) as up:
        assert "Draftline is ready.\n" in iter(up.stdout.readline, "")
        [server] = [child for child in psutil.Process(up.pid).children() if "serve" in child.cmdline()]
        server.kill()
        wait_until(lambda: has_ended(server) and is_ready(up.url), "a new server")
        up.terminate()
        assert up.wait() == 0


def test_the_embedded_database_refuses_a_second_gateway(environment):
    environment.pop("DATABASE_URL", None)
    with serving(environment):
        assert "already running" in one_line_of(run(environment, "up", "--port", free_port()))


def test_sigterm_lets_a_running_stream_finish(environment, worker):
    key = install(environment, worker)
    worker.script.pause_after = 1
    with serving(environment) as gateway:
        response = Api(gateway.url, key).chat(stream=True)
        gateway.terminate()
        wait_until(lambda: not is_ready(gateway.url), "the gateway to stop listening")
        worker.script.resume.set()
        assert answer(response).usage["cost"] == Decimal("0.000034")


def test_a_gateway_rides_out_a_restart_of_postgresql(environment, worker, own_postgres):
    environment["DATABASE_URL"] = migrated_database(own_postgres)
    key = install(environment, worker)
    worker.script.pause_after = 1
    with serving(environment) as gateway:
        api = Api(gateway.url, key)
        under_way = api.chat(stream=True)
        own_postgres.stop()
        assert [api.chat().status_code, api.post("{}", "/v1/credits/redeem").status_code] == [503, 503]
        assert len(worker.requests) == 1
        wait_until(lambda: not is_ready(gateway.url), "/readyz to fail")
        worker.script.resume.set()
        own_postgres.start()
        wait_until(lambda: is_ready(gateway.url), "/readyz to pass")
        assert answer(under_way).usage["cost"] == answer(api.chat()).usage["cost"] == (1 - api.balance()) / 2
