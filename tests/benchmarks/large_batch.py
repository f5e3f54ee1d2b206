"""A large batch on scripted workers, while each part of the installation is killed on the way.

    python -m tests.benchmarks.large_batch

Every `custom_id` must be answered once and charged once, and the audit must pass. Then batches of two sizes run
undisturbed, each on a new installation, and the processes' peaks of memory are compared.
"""

import argparse
import json
import signal
import time
from collections import Counter
from contextlib import suppress

import openai

from tests.benchmarks import installation, processes
from tests.support import batches
from tests.support.calls import Api
from tests.support.waiting import wait_until

SLOTS = 32
TOKENS = 12
PATIENCE_SECONDS = 1800


def requests_of(count):
    """Their lengths differ, so that an answer or a charge that went to another line would show."""
    prompts = {f"line-{number}": "word " * (100 + number % 97) for number in range(count)}
    return {name: [{"role": "user", "content": prompt}] for name, prompt in prompts.items()}


class Installation:
    def __init__(self, cluster):
        self.cluster, self.jobs = cluster, cluster.jobs()
        self.gateways = [cluster.gateway() for _ in range(2)]
        self.workers = [cluster.worker("tiny", SLOTS, tokens=TOKENS, seconds_a_chunk=0.01) for _ in range(2)]
        key = installation.limited_key(cluster, "Batches")
        cluster.wait()
        self.client = Api(self.gateways[0].url, key).sdk()

    def submit(self, requests):
        self.batch = batches.submit(self.client, [batches.line(name, messages=each) for name, each in requests.items()])

    def until(self, condition):
        def look():
            with suppress(openai.APIError):
                self.batch = self.client.batches.retrieve(self.batch.id)
                return condition(self.batch)
            return False

        wait_until(look, "the batch", PATIENCE_SECONDS)

    def kill_each_part(self, count, after_a_kill=lambda: None):
        """`jobs` is killed as it checks the file and again as it writes the results, and the others in between."""
        wait_until(lambda: self.cluster.sql("SELECT 1 FROM batches_line LIMIT 1"), "the check")
        for share, part in enumerate([self.jobs, self.gateways[1], self.workers[0], self.cluster.postgres]):
            self.until(lambda batch, share=share: batch.request_counts.completed >= share * count // 5)
            self._kill(part, after_a_kill)
        self.until(lambda batch: batch.status != "in_progress")
        self._kill(self.jobs, after_a_kill)

    def _kill(self, part, after_a_kill):
        print(f"  Killing one part with the batch {self.batch.status} at {self.batch.request_counts.completed:,}.")
        part.stop(signal.SIGQUIT) if part is self.cluster.postgres else part.kill()
        part.start()
        after_a_kill()

    def problems(self, requests):
        self.until(lambda batch: batch.status in batches.ENDINGS)
        answers = batches.results(self.client, self.batch.output_file_id)
        if [each["custom_id"] for each in answers] != list(requests) or self.batch.error_file_id:
            errors = batches.results(self.client, self.batch.error_file_id)
            yield f"{len(answers):,} answers, and {len(errors):,} errors such as {errors[:3]}"
        owed = {name: installation.cost_nanos(messages, TOKENS) // 2 for name, messages in requests.items()}
        said = Counter(
            (each["custom_id"], each["response"]["request_id"], int(each["response"]["body"]["usage"]["cost"] * 10**9))
            for each in answers
        )
        charges = self.cluster.sql("""
            SELECT client_request_id, request_id, -amount_nanos FROM billing_ledgerentry
            LEFT JOIN usage_receipt ON idempotency_key = 'charge:' || request_id WHERE kind = 'charge'""")
        if Counter(charges) != said or {name: cost for name, _, cost in said} != owed:
            yield f"{len(charges):,} charges, which differ from what the answers say or from what is owed"
        wait_until(lambda: not self.cluster.sql("SELECT 1 FROM billing_hold"), "the holds to close", 90)
        if (audit := self.cluster.audit()).returncode:
            yield f"the audit failed: {audit.stdout}{audit.stderr}"


def measure(count, with_kills):
    with installation.durable_cluster() as cluster:
        site, requests = Installation(cluster), requests_of(count)
        started = time.monotonic()
        site.submit(requests)
        if with_kills:
            site.kill_each_part(count)
        site.until(lambda batch: batch.status in batches.ENDINGS)
        seconds = time.monotonic() - started
        problems = list(site.problems(requests))
        return {
            "lines": count,
            "kills": with_kills,
            "seconds": round(seconds),
            "receipts": dict(cluster.sql("SELECT outcome, count(*) FROM usage_receipt GROUP BY outcome")),
            "gateways_peak_mb": [processes.high_water_mb(each.process) for each in site.gateways],
            "jobs_peak_mb": processes.high_water_mb(site.jobs.process),
            "problems": problems,
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--lines", type=int, default=50_000)
    lines, has_failed = parser.parse_args().lines, False
    for count, with_kills in ((lines, True), (lines // 10, False), (lines, False)):
        print(json.dumps(result := measure(count, with_kills)), flush=True)
        has_failed |= bool(result["problems"])
    raise SystemExit(has_failed)


if __name__ == "__main__":
    main()
