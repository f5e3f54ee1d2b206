"""A production installation in small: gateways, scripted workers and jobs as processes, on PostgreSQL and Redis."""

import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psycopg
import requests

from tests.support.commands import DRAFTLINE, embedded_environment, run
from tests.support.waiting import free_port, wait_until

ROOT = Path(__file__).parents[2]


class Process:
    """One that can be killed outright, and started again at the same address."""

    def __init__(self, command, environment, log, health=None):
        self.command, self.environment, self.log, self.health = [*map(str, command)], environment, log, health
        self.url = health and health.rpartition("/")[0]
        self.start()

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, env=self.environment, cwd=ROOT, stdout=log, stderr=log)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def wait(self):
        wait_until(self._is_up, f"{self.command} to start", seconds=120)

    def _is_up(self):
        if self.process.poll() is not None:  # as a supervisor would; it may have started while a store was down
            self.start()
        with suppress(requests.RequestException):
            return self.health is None or requests.get(self.health, timeout=30).ok


class Cluster:
    def __init__(self, folder, postgres, redis):
        self.postgres, self.redis = postgres, redis
        self.database_url = postgres.new_database()
        self.environment = {**embedded_environment(folder), "DATABASE_URL": self.database_url, "REDIS_URL": redis.url}
        self.log = Path(folder) / "cluster.log"
        self.processes = []
        self.python("from draftline import startup; startup.migrate()")

    def close(self):
        for process in self.processes:
            process.kill()

    def python(self, code):
        """Run code inside the installation. Returns what it prints."""
        prelude = "from draftline import startup; startup.set_up_django()\n"
        return subprocess.check_output([sys.executable, "-P", "-c", prelude + code], env=self.environment, text=True)

    def sql(self, statement, *values):
        with psycopg.connect(self.database_url, connect_timeout=5) as connection:
            cursor = connection.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else None

    def audit(self):
        return run(self.environment, "audit")

    def gateway(self):
        port = free_port()
        return self._start([*DRAFTLINE, "serve", "--port", port], f"http://127.0.0.1:{port}/readyz")

    def jobs(self):
        return self._start([*DRAFTLINE, "jobs"])

    def worker(self, model, max_concurrency=0, **script):
        """Serves `model`, at 1,000 nano-dollars a token in and 2,000 out."""
        port = free_port()
        command = [sys.executable, "-m", "tests.support.scripted_worker", port, json.dumps(script)]
        worker = self._start(command, f"http://127.0.0.1:{port}/health")
        self.python(f"""
from draftline.fleet import offers
prices = dict(input_price_nanos=10**9, output_price_nanos=2 * 10**9)
offers.offer_model({model!r}, {model!r}, None, context_length=131072, **prices)
offers.add_worker({worker.url!r}, {model!r}, None, max_concurrency={max_concurrency})""")
        return worker

    def organisation(self, name, credit_nanos, budget_nanos=None, concurrency=0):
        """Returns its key."""
        return self.python(f"""
from draftline.accounts import credit, keys, organisations
from draftline_billing import budgets
organisation = organisations.create({name!r})
organisations.set_limits(organisation, None, concurrent_requests={concurrency})
credit.grant(organisation, {credit_nanos}, None, reason="For a test")
key, secret = keys.create(organisation, "Load", None)
budgets.set_budget(organisation.wallet_id, keys.spender(key.pk), "total", {budget_nanos})
print(secret)""").strip()

    def wait(self):
        for process in self.processes:
            process.wait()

    def _start(self, command, health=None):
        self.processes.append(Process(command, self.environment, self.log, health))
        return self.processes[-1]
