"""A seeded run of faults under load, after which the books must be exactly right.

python -m tests.cluster.faults --faults 200 --seed 1
"""

import argparse
import json
import random
import signal
import tempfile
import time
from collections import Counter
from contextlib import closing

from tests.cluster.load import Load
from tests.support import programs
from tests.support.calls import Api
from tests.support.cluster import Cluster
from tests.support.stores import Postgres, Redis
from tests.support.waiting import wait_until

CLIENTS = 12
WHOLE_ANSWERS_BETWEEN_FAULTS = 6
HOLD_LIMIT_SECONDS = 60


class Faults:
    KINDS = (
        *("kill_a_gateway", "kill_a_worker", "kill_the_jobs", "restart_postgresql", "crash_postgresql"),
        *("flush_redis", "stop_redis", "stop_reading"),
    )

    def __init__(self, cluster, rng):
        self.cluster, self.rng, self.problems = cluster, rng, []
        self.gateways, self.jobs = [cluster.gateway(), cluster.gateway()], cluster.jobs()
        script = {"tokens": 600, "tokens_a_chunk": 10, "seconds_a_chunk": 0.03}
        self.workers = [cluster.worker("tiny", max_concurrency=CLIENTS, **script) for _ in range(2)]
        cluster.worker("wide", tokens=20_000, tokens_a_chunk=100, word="x" * 1000)
        self.idle_key = cluster.organisation("idle", 10**12)  # never slowed for the workers that die under it
        self.keys = [
            cluster.organisation("plain", 10**12),
            cluster.organisation("limited", 10**12, budget_nanos=10**11, concurrency=4 * CLIENTS),
        ]
        cluster.wait()
        self.load = Load(cluster, [gateway.url for gateway in self.gateways], self.keys, CLIENTS, rng.random())

    def kill_a_gateway(self):
        self._kill(self.rng.choice(self.gateways))

    def kill_a_worker(self):
        self._kill(self.rng.choice(self.workers))

    def kill_the_jobs(self):
        self._kill(self.jobs)

    def restart_postgresql(self, how=signal.SIGINT):
        self.cluster.postgres.stop(how)
        for gateway in self.gateways:
            if (status := Api(gateway.url, self.idle_key).chat().status_code) != 503:
                self.problems.append(f"a new request got {status} while the database was down")
        time.sleep(self.rng.uniform(0, 1))
        self.cluster.postgres.start()

    def crash_postgresql(self):
        self.restart_postgresql(signal.SIGQUIT)

    def flush_redis(self):
        self.cluster.redis.flush()

    def stop_redis(self):
        self.cluster.redis.stop()
        self.see_whole_answers()
        self.cluster.redis.start()

    def stop_reading(self):
        self.load.stall(self.rng.choice(self.gateways).url)

    def see_whole_answers(self):
        wanted = len(self.load.whole) + WHOLE_ANSWERS_BETWEEN_FAULTS
        wait_until(lambda: len(self.load.whole) >= wanted, "service to go on", seconds=120)

    def _kill(self, process):
        process.kill()
        process.start()


def run(cluster, count, seed):
    """Returns figures, and under "problems" each way in which the books were wrong."""
    rng = random.Random(seed)
    kinds = [Faults.KINDS[index % len(Faults.KINDS)] for index in range(count)]
    rng.shuffle(kinds)
    faults = Faults(cluster, rng)
    with closing(faults.load) as load:
        for kind in kinds:
            faults.see_whole_answers()
            getattr(faults, kind)()
            cluster.wait()
        faults.see_whole_answers()
        load.stop_calling()
        wait_until(lambda: not cluster.sql("SELECT 1 FROM billing_hold"), "the last hold", 2 * HOLD_LIMIT_SECONDS)
    unrolled = "SELECT 1 FROM usage_receipt WHERE NOT rolled_up LIMIT 1"
    wait_until(lambda: cluster.wait() or not cluster.sql(unrolled), "the roll-up", seconds=120)

    held = [call for call in load.calls if call.number in load.hold_seen_at]
    last = max(held, key=lambda call: load.hold_seen_at[call.number] - call.ended_at)
    outlived = load.hold_seen_at[last.number] - last.ended_at
    problems = [*faults.problems, *load.crashes, *_wrong_charges(cluster, load.calls)]
    if outlived >= HOLD_LIMIT_SECONDS:
        problems.append(f"a hold outlived its request by {outlived:.0f} s: {last}")
    if (audit := cluster.audit()).returncode:
        problems.append(audit.stdout + audit.stderr)
    outcomes = cluster.sql("SELECT trim(outcome || ' ' || error_code), count(*) FROM usage_receipt GROUP BY 1")
    return {
        "faults": dict(Counter(kinds)),
        "requests": len(load.calls),
        "received_whole": len(load.whole),
        "receipts": dict(outcomes),
        "longest_hold_after_its_request_seconds": round(outlived),
        "problems": problems,
    }


def _wrong_charges(cluster, calls):
    rows = cluster.sql("""
        SELECT sampling->'seed', response_id, cost_nanos, -coalesce(amount_nanos, 0)
        FROM usage_receipt LEFT JOIN billing_ledgerentry ON idempotency_key = 'charge:' || request_id""")
    receipts = {}
    for number, *receipt in rows:
        receipts.setdefault(number, []).append(tuple(receipt))
    for call in calls:
        own = receipts.get(call.number, [])
        if call.is_whole:
            nanos = call.answer.usage["cost"] * 10**9
            if own != [(call.answer.id, nanos, nanos)] or len(call.answer.text.split()) * 2000 + 10_000 != nanos:
                yield f"request {call.number} was told {call.answer.usage}, but has {own}"
        elif len(own) > 1:
            yield f"request {call.number} has {len(own)} receipts"
        elif call.answer and call.answer.error and own and own[0][1]:
            yield f"request {call.number} was told {call.answer.error}, but was charged"
        elif call.answer and call.answer.status == 500:
            yield f"request {call.number} got {call.answer.error}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Postgres(programs.postgres_folder(), durable=True)) as postgres,
        closing(Redis(programs.redis_server())) as redis,
        closing(Cluster(folder, postgres, redis)) as cluster,
    ):
        report = run(cluster, options.faults, options.seed)
    print(json.dumps(report, indent=2))
    raise SystemExit(bool(report["problems"]))
