"""A seeded run of faults under load, after which the books must be exactly right.

python -m tests.cluster.faults --faults 2000 --seed 1

Faults come in bursts, each on a different part. A part is hit again only when it has recovered, and a burst comes only
when clients have had whole answers since the last. The seed fixes the faults, but not how they interleave.
"""

import argparse
import json
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress

import requests

from tests.cluster.load import Load
from tests.cluster.month_ends import MonthEnds
from tests.support import programs
from tests.support.calls import Api
from tests.support.cluster import Cluster
from tests.support.commands import is_ready
from tests.support.stores import PgBouncer, Postgres, Redis, frozen
from tests.support.stripe_stand_in.server import StandIn
from tests.support.waiting import wait_until

CLIENTS = 16
FAULTS_IN_A_BURST = 4
WHOLE_ANSWERS_BETWEEN_BURSTS = 6
HOLD_LIMIT_SECONDS = 60
# These outlast a hold's lease, the wait for a commit, and the limit on an idle transaction.
LONG_FREEZE_SECONDS = (35, 22, 12)
LONG_FREEZE_EVERY = 25
PERCENT_OFF = 20
UNSETTLED = "The request could not be settled."

# Each kind of fault, the part that it hits, and how many of a hundred faults are of that kind.
KINDS = {
    "kill_a_gateway": ("gateways", 7),
    "freeze_a_gateway": ("gateways", 14),
    "stop_reading": ("gateways", 8),
    "kill_a_worker": ("workers", 11),
    "freeze_a_worker": ("workers", 14),
    "kill_the_jobs": ("jobs", 4),
    "freeze_the_jobs": ("jobs", 8),
    "flush_redis": ("redis", 8),
    "stop_redis": ("redis", 5),
    "freeze_redis": ("redis", 7),
    "restart_postgresql": ("postgres", 2),
    "crash_postgresql": ("postgres", 2),
    "freeze_postgresql": ("postgres", 3),
    "fill_the_disk": ("postgres", 3),
    "use_up_connections": ("postgres", 2),
    "make_postgresql_read_only": ("postgres", 1),
    "kill_pgbouncer": ("postgres", 1),
}


class Faults:
    """An installation under load, with a method for each kind of fault. It returns when its part has recovered."""

    def __init__(self, cluster, seed, replicas):
        self.cluster, self.problems, self.outages = cluster, [], []
        self.seconds = Counter()  # by kind, from each fault's start until its part had recovered
        script = {"tokens": 600, "tokens_a_chunk": 10, "seconds_a_chunk": 0.03}
        self.parts = {
            "gateways": [cluster.gateway() for _ in range(replicas)],
            "jobs": [cluster.jobs()],
            "workers": [cluster.worker("tiny", max_concurrency=CLIENTS, **script) for _ in range(replicas)],
            "redis": [cluster.redis],
            "postgres": [cluster.postgres],
        }
        cluster.worker("wide", tokens=20_000, tokens_a_chunk=100, word="x" * 1000)
        self.idle_key = cluster.organisation("idle", 10**12)  # never slowed for the workers that die under it
        limits = {"budget_nanos": 10**11, "concurrency": 4 * CLIENTS}
        keys = [cluster.organisation(f"busy {n}", 10**12, **(limits if n % 2 else {})) for n in range(4)]
        contract = {"percent_off": PERCENT_OFF, "credit_line_nanos": 10**12}
        self.discounted = [cluster.organisation(f"line {n}", 0, **contract, **(limits if n else {})) for n in range(2)]
        keys += self.discounted
        cluster.wait()
        self.load = Load(cluster, [gateway.url for gateway in self.parts["gateways"]], keys, CLIENTS, seed)

    def kill_a_gateway(self, gateway, seconds):
        with self._avoiding(gateway):
            self._kill(gateway, seconds)

    def freeze_a_gateway(self, gateway, seconds):
        with self._avoiding(gateway):
            self._freeze(gateway, seconds)
            gateway.wait()

    def stop_reading(self, gateway, seconds):
        self.load.stall(gateway.url)

    def _kill(self, part, seconds):
        part.kill()
        part.start()
        part.wait()

    def _freeze(self, part, seconds):
        with frozen(part.process):
            time.sleep(seconds)

    kill_a_worker = _kill
    freeze_a_worker = freeze_redis = _freeze

    def kill_the_jobs(self, jobs, seconds):
        jobs.kill()
        self._see_a_job_run(jobs)

    def freeze_the_jobs(self, jobs, seconds):
        jobs.wait()
        self._freeze(jobs, seconds)

    def flush_redis(self, redis, seconds):
        redis.flush()

    def stop_redis(self, redis, seconds):
        redis.stop()
        self.see_whole_answers()
        redis.start()

    def restart_postgresql(self, postgres, seconds, how=signal.SIGINT):
        with self._outage(postgres.stopped(how), seconds):
            if not self.cluster.pgbouncer:  # which would keep the request waiting
                self._expect_503()

    def crash_postgresql(self, postgres, seconds):
        self.restart_postgresql(postgres, seconds, signal.SIGQUIT)

    def freeze_postgresql(self, postgres, seconds):
        with self._outage(postgres.frozen(), seconds):
            self._expect_unready()

    def fill_the_disk(self, postgres, seconds):
        with self._outage(postgres.full(), seconds):
            self._expect_unready()

    def use_up_connections(self, postgres, seconds):
        with self._outage(postgres.out_of_connections(evict=True), seconds + 1):
            pass  # a gateway may win a connection now and then, and serve with it

    def make_postgresql_read_only(self, postgres, seconds):
        with self._outage(postgres.read_only(), seconds):
            self._expect_unready()

    def kill_pgbouncer(self, postgres, seconds):
        with self._outage(self.cluster.pgbouncer.stopped(), seconds):
            self._expect_503()

    def see_whole_answers(self):
        wanted = len(self.load.whole) + WHOLE_ANSWERS_BETWEEN_BURSTS
        wait_until(lambda: len(self.load.whole) >= wanted, "service to go on", seconds=120)

    def _see_a_job_run(self, jobs):
        """The jobs have no health check. A new process is at work once its Celery worker has reached Redis."""

        def is_at_work():
            jobs.wait()
            return self.cluster.redis.port in jobs.remote_ports()

        wait_until(is_at_work, "the jobs to start", seconds=120)

    @contextmanager
    def _avoiding(self, gateway):
        self.load.avoided.add(gateway.url)
        yield
        self.load.avoided.remove(gateway.url)

    @contextmanager
    def _outage(self, fault, seconds):
        began_at = time.time()
        with fault:
            yield
            time.sleep(max(0, began_at + seconds - time.time()))
        self.outages.append((began_at, time.time()))
        self.see_whole_answers()

    def _in_service(self):
        """The gateways that are not themselves killed or frozen, as far as can be known when each is taken."""
        return (gateway for gateway in self.parts["gateways"] if gateway.url not in self.load.avoided)

    def _expect_unready(self):
        for gateway in self._in_service():
            wait_until(lambda url=gateway.url: url in self.load.avoided or not is_ready(url), "/readyz to fail")
        self._expect_503()

    def _expect_503(self):
        for gateway in self._in_service():
            with suppress(requests.RequestException):  # it has just been killed or frozen
                if (status := Api(gateway.url, self.idle_key, timeout=3).chat().status_code) != 503:
                    self.problems.append(f"a new request got {status} while the database was down")


def kinds_for(cluster):
    """The kinds of fault that this installation can have."""
    disk = cluster.postgres.disk
    possible = {"fill_the_disk": disk and disk.is_mounted, "kill_pgbouncer": cluster.pgbouncer}
    return [kind for kind in KINDS if possible.get(kind, True)]


def _plan(kinds, count, rng):
    """Each fault's kind and length in seconds. Every kind comes once before any comes twice."""
    weighted = sorted((n / KINDS[kind][1], kind, n) for kind in kinds for n in range(count))[:count]
    plan = []
    for _, kind, n in weighted:
        long_ones, place = divmod(n, LONG_FREEZE_EVERY)
        is_long = kind.startswith("freeze") and place == 1
        plan.append((kind, LONG_FREEZE_SECONDS[long_ones % 3] if is_long else rng.uniform(0.1, 1.5)))
    rng.shuffle(plan)
    return plan


def _cause(faults, plan, rng, report_progress):
    """Cause the planned faults in order, passing over those whose parts are all still recovering."""
    waiting, latest = list(plan), {}  # by part, its latest fault

    def cause(kind, part, seconds, delay):
        time.sleep(delay)
        began_at = time.monotonic()
        getattr(faults, kind)(part, seconds)
        faults.seconds[kind] += time.monotonic() - began_at

    with ThreadPoolExecutor(sum(map(len, faults.parts.values()))) as threads:
        while waiting:
            faults.see_whole_answers()
            for part in [part for part, fault in latest.items() if fault.done()]:
                latest.pop(part).result()
            burst = 0
            for kind, seconds in list(waiting):
                parts = faults.parts[KINDS[kind][0]]
                free = [part for part in parts if part not in latest]
                if len(free) >= min(2, len(parts)) and burst < FAULTS_IN_A_BURST:  # one replica is left to serve
                    waiting.remove((kind, seconds))
                    part, burst = rng.choice(free), burst + 1
                    latest[part] = threads.submit(cause, kind, part, seconds, rng.uniform(0, 0.3))
            report_progress(len(plan) - len(waiting), len(faults.load.whole))
        for fault in latest.values():
            fault.result()


def run(cluster, count, seed, replicas=3, report_progress=lambda faults, answers: None):
    """Returns figures, and under "problems" each way in which the books were wrong."""
    rng = random.Random(seed)
    plan = _plan(kinds_for(cluster), count, rng)
    with ExitStack() as stack:
        stripe = stack.enter_context(closing(StandIn()))
        cluster.environment |= stripe.variables()
        faults = Faults(cluster, rng.random(), replicas)
        load = stack.enter_context(closing(faults.load))
        month_ends = stack.enter_context(closing(MonthEnds(cluster, stripe, renter="busy 0", seconds=count // 3)))
        _cause(faults, plan, rng, report_progress)
        cluster.wait()
        faults.see_whole_answers()
        load.stop_calling()
        wait_until(lambda: not cluster.sql("SELECT 1 FROM billing_hold"), "the last hold", 2 * HOLD_LIMIT_SECONDS)
        of_contracts, wrong_invoices = month_ends.finish()
    unrolled = "SELECT 1 FROM usage_receipt WHERE NOT rolled_up LIMIT 1"
    wait_until(lambda: cluster.wait() or not cluster.sql(unrolled), "the roll-up", seconds=120)

    def outlived(call):
        """For how long a hold outlived its request, while there was a database in which to release it."""
        start, end = call.ended_at, load.hold_seen_at[call.number]
        return end - start - sum(max(0, min(end, until) - max(start, since)) for since, until in faults.outages)

    last = max((call for call in load.calls if call.number in load.hold_seen_at), key=outlived)
    receipts = _receipts(cluster)
    problems = [
        *faults.problems,
        *load.crashes,
        *wrong_invoices,
        *_wrong_charges(receipts, load.calls, faults.discounted),
    ]
    if outlived(last) >= HOLD_LIMIT_SECONDS:
        problems.append(f"a hold outlived its request by {outlived(last):.0f} s: {last}")
    if (audit := cluster.audit()).returncode:
        problems.append(audit.stdout + audit.stderr)
    charged = [call for call in load.calls if any(nanos for _, nanos, _ in receipts.get(call.number, ()))]
    outcomes = cluster.sql("SELECT trim(outcome || ' ' || error_code), count(*) FROM usage_receipt GROUP BY 1")
    return {
        "faults": dict(Counter(kind for kind, _ in plan).most_common()),
        "long_freezes": dict(Counter(kind for kind, seconds in plan if seconds in LONG_FREEZE_SECONDS)),
        "seconds_in_each_kind": {kind: round(seconds) for kind, seconds in faults.seconds.most_common()},
        "requests": len(load.calls),
        "received_whole": len(load.whole),
        "receipts": dict(outcomes),
        "told_to_check_the_receipt_and_charged": sum(map(_was_unsettled, charged)),
        "longest_hold_after_its_request_seconds": round(outlived(last)),
        **of_contracts,
        "problems": problems,
    }


def _receipts(cluster):
    """By request, each of its receipts' response id, cost and charge in the ledger."""
    rows = cluster.sql("""
        SELECT sampling->'seed', response_id, cost_nanos, -coalesce(amount_nanos, 0)
        FROM usage_receipt LEFT JOIN billing_ledgerentry ON idempotency_key = 'charge:' || request_id""")
    receipts = {}
    for number, *receipt in rows:
        receipts.setdefault(number, []).append(tuple(receipt))
    return receipts


def _was_unsettled(call):
    """Whether it got the one error that may be charged, and says so: the answer to its commit never came."""
    return bool(call.answer and call.answer.error and call.answer.error["message"].startswith(UNSETTLED))


def _wrong_charges(receipts, calls, discounted_keys):
    for call in calls:
        own = receipts.get(call.number, [])
        if call.is_whole:
            nanos = call.answer.usage["cost"] * 10**9
            percent = 100 - PERCENT_OFF * (call.key in discounted_keys)
            worth = (len(call.answer.text.split()) * 2000 + 10_000) * percent // 100
            if own != [(call.answer.id, nanos, nanos)] or worth != nanos:
                yield f"request {call.number} was told {call.answer.usage}, but has {own}"
        elif len(own) > 1:
            yield f"request {call.number} has {len(own)} receipts"
        elif call.answer and call.answer.error and own and own[0][1] and not _was_unsettled(call):
            yield f"request {call.number} was told {call.answer.error}, but was charged"
        elif call.answer and call.answer.error and call.answer.error["code"] == "internal_error":
            yield f"request {call.number} got {call.answer.error}"


@contextmanager
def installation(folder, *, pooled=False):
    """A cluster whose PostgreSQL has a small disk of its own, if one can be mounted, and few connections."""
    with ExitStack() as stack:
        small = {"disk_megabytes": 384, "max_wal_size": "64MB", "min_wal_size": "32MB", "max_connections": 40}
        program = programs.require(programs.postgres_folder(), "PostgreSQL")
        postgres = stack.enter_context(closing(Postgres(program, durable=True, **small)))
        redis = stack.enter_context(closing(Redis(programs.require(programs.redis_server(), "Redis"))))
        pgbouncer = None
        if pooled:
            program = programs.require(programs.pgbouncer(), "PgBouncer")
            pgbouncer = PgBouncer(program, postgres, default_pool_size=8, server_login_retry=1)
            stack.callback(pgbouncer.close)
        yield stack.enter_context(closing(Cluster(folder, postgres, redis, pgbouncer)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--pgbouncer", action="store_true", help="Go through PgBouncer, in transaction mode.")
    parser.add_argument("--folder", help="An empty folder in which to keep the processes' log.")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that nothing is left frozen or mounted
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each restart would compile the source again
    started = reported = time.monotonic()

    def report_progress(faults, answers):
        nonlocal reported
        if time.monotonic() > reported + 20:
            reported = time.monotonic()
            print(f"{reported - started:.0f} s: {faults} faults, {answers} whole answers", file=sys.stderr)

    with (
        tempfile.TemporaryDirectory() as scratch,
        installation(options.folder or scratch, pooled=options.pgbouncer) as cluster,
    ):
        if "fill_the_disk" not in kinds_for(cluster):
            print("No disk will be filled: mounting a tmpfs for PostgreSQL takes root on Linux.", file=sys.stderr)
        report = run(cluster, options.faults, options.seed, report_progress=report_progress)
    print(json.dumps({**report, "seconds": round(time.monotonic() - started)}, indent=2))
    return bool(report["problems"])


if __name__ == "__main__":
    raise SystemExit(main())
