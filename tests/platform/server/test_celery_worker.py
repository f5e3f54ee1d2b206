"""Lanes and leases, in two real Celery workers whose long jobs never end. PostgreSQL is behind PgBouncer."""

import subprocess
import sys
from contextlib import ExitStack, closing

import pytest

from tests.support import programs
from tests.support.migrated import ROOT, load_migrated_postgres
from tests.support.stores import PgBouncer
from tests.support.waiting import wait_until

pytestmark = pytest.mark.postgres
LONG = ["audit_runs.run_if_due", "runs.run_next", "issuing.sweep", "rollups.roll_up", "alerts.low_balances"]
URGENT = ["charging.top_up_due_wallets", "notices.send_due", "health_probes.probe_workers"]


def test_long_sweeps_delay_nothing_urgent_run_once_and_outlive_a_killed_process(
    environment, migrated, tmp_path, pytestconfig
):
    def start():
        command = [sys.executable, "-m", "tests.support.stuck_jobs", log, *LONG]
        process = stack.enter_context(subprocess.Popen(command, env=environment, cwd=ROOT))
        stack.callback(process.kill)
        return process

    def runs(name, process):
        lines = map(str.split, log.read_text().splitlines())
        return sum(pid == str(process.pid) and job.endswith(f".{name}") for pid, job in lines)

    def wait_for(names, process, times):
        wait_until(lambda: all(runs(name, process) >= times for name in names), f"{names} to run", seconds=90)

    (log := tmp_path / "runs").touch()
    environment |= {"DRAFTLINE_STRIPE_SECRET_KEY": "sk_test_1", "DRAFTLINE_STRIPE_WEBHOOK_SECRET": "whsec_1"}
    with ExitStack() as stack:
        if "DATABASE_URL" in environment:
            program = programs.require(programs.pgbouncer(), "PgBouncer")
            pgbouncer = stack.enter_context(closing(PgBouncer(program, pytestconfig.postgres, default_pool_size=2)))
            load_migrated_postgres(pytestconfig.postgres, environment["DATABASE_URL"])
            environment["DATABASE_URL"] = pgbouncer.url(environment["DATABASE_URL"])
        first = start()
        wait_for(LONG, first, 1)
        wait_for(URGENT, first, max(runs(name, first) for name in URGENT) + 3)
        second = start()
        wait_for(URGENT, second, 3)
        assert [(runs(name, first), runs(name, second)) for name in LONG] == [(1, 0)] * len(LONG)
        first.kill()
        wait_for(LONG, second, 1)
