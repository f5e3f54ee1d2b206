"""A production installation in small: gateways, scripted workers and jobs as processes, on PostgreSQL and Redis."""

import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg
import requests

from tests.support.commands import DRAFTLINE, embedded_environment, run
from tests.support.migrated import migrated_database
from tests.support.scraping import METRICS_TOKEN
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

    def remote_ports(self):
        with suppress(psutil.Error):
            return {each.raddr.port for each in psutil.Process(self.process.pid).net_connections() if each.raddr}
        return set()

    def _is_up(self):
        if self.process.poll() is not None:  # as a supervisor would; it may have started while a store was down
            self.start()
        with suppress(requests.RequestException):
            return self.health is None or requests.get(self.health, timeout=30).ok


class Cluster:
    def __init__(self, folder, postgres, redis, pgbouncer=None):
        self.postgres, self.redis, self.pgbouncer = postgres, redis, pgbouncer
        self.database_url = migrated_database(postgres)
        self.environment = {**embedded_environment(folder), "DATABASE_URL": self.database_url, "REDIS_URL": redis.url}
        if pgbouncer:
            self.environment["DATABASE_URL"] = pgbouncer.url(self.database_url)
        self.environment["DRAFTLINE_METRICS_TOKEN"] = METRICS_TOKEN
        self.log = Path(folder) / "cluster.log"
        self.processes, self._resident = [], None

    def close(self):
        for process in self.processes:
            process.kill()
        if self._resident:
            self._resident.communicate()

    def python(self, code):
        """Run code inside the installation. Returns what it prints."""
        prelude = "from draftline.core import startup; startup.set_up_django()\n"
        return subprocess.check_output([sys.executable, "-P", "-c", prelude + code], env=self.environment, text=True)

    def arrange(self, code):
        """As `python`, in a process that is started only once."""
        if self._resident is None:
            command, pipes = [sys.executable, "-m", "tests.support.resident"], subprocess.PIPE
            self._resident = subprocess.Popen(
                command, env=self.environment, cwd=ROOT, stdin=pipes, stdout=pipes, text=True
            )
        print(json.dumps(code), file=self._resident.stdin, flush=True)
        printed = self._resident.stdout.readline()
        assert printed, "the code failed"
        return json.loads(printed)

    def sql(self, statement, *values):
        with psycopg.connect(self.database_url, connect_timeout=5) as connection:
            cursor = connection.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else None

    def audit(self):
        return run(self.environment, "audit")

    def gateway(self, *options, **variables):
        port = free_port()
        return self.start(
            [*DRAFTLINE, "serve", "--port", port, *options], f"http://127.0.0.1:{port}/readyz", **variables
        )

    def jobs(self):
        return self.start([*DRAFTLINE, "jobs"])

    def worker(self, model, max_concurrency=0, **script):
        """Serves `model`, at 1,000 nano-dollars a token in and 2,000 out."""
        port = free_port()
        command = [sys.executable, "-m", "tests.support.scripted_worker", port, json.dumps(script)]
        worker = self.start(command, f"http://127.0.0.1:{port}/health")
        self.offer(model, [worker.url], max_concurrency)
        return worker

    def joined_worker(self, gateway, token, **script):
        """Under the supervisor, as `draftline worker --join` runs an engine."""
        port, options = free_port(), json.dumps({"join_url": gateway.url, "script": script})
        command = [sys.executable, "-m", "tests.support.supervised", port, options]
        return self.start(command, f"http://127.0.0.1:{port}/health", DRAFTLINE_JOIN_TOKEN=token)

    def offer(self, model, urls, max_concurrency=0):
        """From a pool of the same name."""
        self.arrange(f"""
from draftline.catalogue import offers
from draftline.fleet.workers import adding
prices = dict(input_price_nanos=10**9, output_price_nanos=2 * 10**9)
offers.offer_model({model!r}, {model!r}, None, context_length=131072, **prices)
for url in {urls!r}:
    adding.register(url, {model!r}, None, max_concurrency={max_concurrency})""")

    def organisation(self, name, credit_nanos, budget_nanos=None, concurrency=0, **contract):
        """Returns its key. Its tier does not throttle it."""
        return self.arrange(f"""
from draftline.accounts import credentials, organisations
from draftline.keys import api_keys
from draftline.contracts import terms
from draftline.credit import adjustments
from draftline.accounts.rates import Rates
from draftline_billing.ledger import budgets
organisation = organisations.create({name!r})
organisations.set_limits(organisation, None, **Rates(concurrent_requests={concurrency})._asdict())
if {credit_nanos}:
    adjustments.grant(organisation, {credit_nanos}, None, reason="For a test")
terms.change(organisation, None, **{contract})
key, secret = api_keys.create(organisation, "Load", None)
budgets.set_budget(organisation.wallet_id, credentials.spender(key.pk), "total", {budget_nanos})
print(secret)""").strip()

    def wait(self):
        for process in self.processes:
            process.wait()

    def start(self, command, health=None, **variables):
        self.processes.append(Process(command, self.environment | variables, self.log, health))
        return self.processes[-1]
