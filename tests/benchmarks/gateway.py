"""What a request costs in Draftline's gateway, with everything on, beside the LiteLLM proxy with nothing on.

python -m tests.benchmarks.gateway --litellm .venv-litellm

The worker itself, Draftline and LiteLLM take turns at the same requests. Each of Draftline's comes from the next of
5,000 organisations, so no key is still cached and no two in a commit share a wallet. It fails if Draftline uses more
than its share of LiteLLM's CPU or added latency, or if any answer or charge is wrong. Without --litellm, those targets
are not judged.

python -m tests.benchmarks.gateway --against ../previous --traced --rounds 30 --cases short short-streamed

--against adds the gateway of another checkout, on the same database, and fails if this one is over 3% slower. --traced
adds one that traces every request, and fails if that is over 15% slower. Both judge the CPU at concurrency 20 and the
latency alone. `--against .` shows the noise.
"""

import argparse
import asyncio
import itertools
import json
import math
import statistics
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

import psutil
import redis

from tests.benchmarks import (
    commits,
    fair_worker,
    gateway_table,
    gateway_variants,
    installation,
    litellm_proxy,
    timed_calls,
)
from tests.benchmarks.processes import cpu_seconds, resident_mb
from tests.support.calls import HELLO

CONCURRENCY = 20
MOST_OF_LITELLMS_LATENCY = Fraction(1, 2)  # added to a request that is alone
# LiteLLM takes 100 equal chunks of over two characters for a model that is stuck, and ends the stream.
WORD = "a "
SCRIPTS = {
    "short": {"tokens": 12, "tokens_a_chunk": 3},
    "burst": {"tokens": 200, "tokens_a_chunk": 1},
    "paced": {"tokens": 200, "tokens_a_chunk": 1, "seconds_a_chunk": 0.005},
}


@dataclass(frozen=True)
class Case:
    model: str
    stream: bool
    most_of_litellm: Fraction
    requests: int  # in a round
    requests_alone: int  # in a round at concurrency 1
    stagger_seconds: float = 0  # clients in lockstep would share more commits and wake-ups than real ones do

    @property
    def texts(self):
        script = SCRIPTS[self.model]
        return [WORD * script["tokens_a_chunk"]] * (script["tokens"] // script["tokens_a_chunk"])


CASES = {
    "short": Case("short", False, Fraction(1, 8), 400, 50),
    "short-streamed": Case("short", True, Fraction(1, 8), 200, 30),
    "200-back-to-back": Case("burst", True, Fraction(1, 10), 40, 5),
    "200-paced": Case("paced", True, Fraction(1, 10), 40, 2, stagger_seconds=0.011),
}


@dataclass
class Target:
    urls: dict  # by model
    keys: Iterator = field(default_factory=lambda: itertools.repeat("none"))
    watched: dict = field(default_factory=dict)  # the processes whose CPU is reported
    owed: list = field(default_factory=list)  # the id of each response, and what it should cost


@dataclass
class Round:
    calls: list
    seconds: float
    cpu_seconds: dict


async def call_many(url, keys, case, concurrency, requests):
    body, turns, calls = timed_calls.chat_body(case.model, HELLO, case.stream), iter(range(requests)), []

    async def client(number):
        await asyncio.sleep(number * case.stagger_seconds)
        for _ in turns:
            calls.append(await timed_calls.chat(session, body, next(keys)))

    async with timed_calls.session(url) as session:
        await asyncio.gather(*map(client, range(concurrency)))
    return calls


def cpu_at_rest(target):
    """Work that a gateway puts off until after its response is still the request's, so this waits for it."""

    def read():
        return {name: cpu_seconds(process) for name, process in target.watched.items()}

    now = read()
    for _ in range(30 if now else 0):
        time.sleep(0.1)
        earlier, now = now, read()
        if now["gateway"] - earlier["gateway"] < 0.015:  # one tick of the clock at most
            break
    return now


def run_round(target, case, concurrency, requests):
    before = cpu_at_rest(target)
    calls = asyncio.run(call_many(target.urls[case.model], target.keys, case, concurrency, requests))
    after = cpu_at_rest(target)
    cost = installation.cost_nanos(HELLO, SCRIPTS[case.model]["tokens"])
    target.owed += [(timed_calls.checked_id(call, case.texts, case.stream), cost) for call in calls]
    seconds = max(call.ended for call in calls) - min(call.started for call in calls)
    return Round(calls, seconds, {name: after[name] - before[name] for name in before})


def summary(rounds):
    calls = [call for each in rounds for call in each.calls]
    figures = {
        "requests": len(calls),
        "requests_a_second": len(calls) / sum(each.seconds for each in rounds),
        "reads_a_response": statistics.mean(len(call.reads) for call in calls),
    }
    for name, moment in (("latency", "ended"), ("first_byte", "first_byte")):
        times = sorted(1000 * (getattr(call, moment) - call.started) for call in calls)
        figures[f"{name}_median_ms"] = statistics.median(times)
        figures[f"{name}_p99_ms"] = times[math.ceil(0.99 * len(times)) - 1]
    figures["latency_median_ms_by_round"] = [
        statistics.median(1000 * (call.ended - call.started) for call in each.calls) for each in rounds
    ]
    for name in rounds[0].cpu_seconds:
        figures[f"{name}_cpu_ms"] = 1000 * sum(each.cpu_seconds[name] for each in rounds) / len(calls)
        figures[f"{name}_cpu_ms_by_round"] = [1000 * each.cpu_seconds[name] / len(each.calls) for each in rounds]
    return figures


def compare(cluster, gateway, targets, case, concurrency, requests, round_count):
    names, rounds = list(targets), {name: [] for name in targets}
    before = commits.mark(cluster, gateway)
    for number in range(round_count):
        first = number % len(names)  # each in turn goes first
        order = names[first:] + names[:first]
        for name in order[:: -1 if number // len(names) % 2 else 1]:  # and none always follows the same one
            rounds[name].append(run_round(targets[name], case, concurrency, requests))
    log = commits.since(before, cluster, gateway)

    figures = {name: summary(each) for name, each in rounds.items()}
    for name in figures.keys() - {"direct"}:
        for figure in ("latency_median_ms", "latency_p99_ms", "first_byte_median_ms", "first_byte_p99_ms"):
            figures[name][f"added_{figure}"] = figures[name][figure] - figures["direct"][figure]
        figures[name]["resident_mb"] = resident_mb(targets[name].watched["gateway"])
    charged = sum(figures[name]["requests"] for name in figures.keys() - {"direct", "litellm"})
    figures["draftline"] |= {
        "commits_a_request": log["commits"] / charged,
        "transaction_ms": log["transaction_ms"],
    }
    return figures


def start(cluster, options):
    workers = {model: fair_worker.start(cluster, model, word=WORD, **script).url for model, script in SCRIPTS.items()}
    keys = itertools.cycle(installation.limited_keys(cluster, options.wallets))
    gateways = {"draftline": gateway_variants.of_checkout(cluster)}
    if options.against:
        gateways["before"] = gateway_variants.of_checkout(cluster, options.against)
    if options.traced:
        gateways["traced"] = gateway_variants.traced(cluster)
    proxy = options.litellm and litellm_proxy.start(options.litellm, cluster, workers)
    cluster.wait()

    def watch(**servers):
        return {name: psutil.Process(server.process.pid) for name, server in servers.items()}

    targets = {"direct": Target(workers)}
    for name, gateway in gateways.items():
        watched = watch(gateway=gateway, postgres=cluster.postgres, redis=cluster.redis)
        targets[name] = Target(dict.fromkeys(workers, gateway.url), keys, watched)
        print(f"The gateway {name!r} is process {gateway.process.pid}.", file=sys.stderr)  # for a profiler
    if proxy:
        targets["litellm"] = Target(dict.fromkeys(workers, proxy.url), watched=watch(gateway=proxy))
    return gateways, targets


def limits_not_enforced(cluster, gateway, requests):
    """The figures count only if limits set as ours were do refuse, and if they were kept in Redis."""
    with redis.Redis.from_url(cluster.redis.url) as client:
        if (commands := client.info("stats")["total_commands_processed"]) < requests:
            yield f"Redis ran only {commands} commands for {requests} requests"
    for limit in installation.HIGH_LIMITS:
        key = installation.limited_key(cluster, limit, **{limit: 1})
        calls = asyncio.run(
            call_many(gateway.url, itertools.repeat(key), CASES["200-paced"], concurrency=2, requests=4)
        )
        if not any(call.status == 429 for call in calls):
            yield f"with {limit} at 1, no request was refused"


def measure(cluster, options):
    gateways, targets = start(cluster, options)
    gateway, cases, problems = gateways["draftline"], {}, []
    for name in options.cases:
        print(f"Measuring {name}.", file=sys.stderr)
        case = CASES[name]
        requests = max(CONCURRENCY, round(options.scale * case.requests))
        for target in targets.values():
            run_round(target, case, CONCURRENCY, max(CONCURRENCY, requests // 2))  # to warm up
        sizes = {CONCURRENCY: requests, 1: math.ceil(options.scale * case.requests_alone)}
        figures = {n: compare(cluster, gateway, targets, case, n, size, options.rounds) for n, size in sizes.items()}
        cases[name] = {"concurrency": figures, "compared": list(gateway_variants.compared(figures))}
        for each in cases[name]["compared"]:
            if each["is_judged"] and each["percent"] > each["most_percent"]:
                problems.append(f"{name}: {gateway_table.comparison(each)}")
        if options.litellm:
            ours, theirs = (figures[CONCURRENCY][each]["gateway_cpu_ms"] for each in ("draftline", "litellm"))
            cases[name] |= {"cpu_ratio": ours / theirs, "cpu_ratio_target": float(case.most_of_litellm)}
            if ours > case.most_of_litellm * theirs:
                problems.append(f"{name}: {ours / theirs:.3f} of LiteLLM's CPU is over {case.most_of_litellm}")
            ours, theirs = (figures[1][each]["added_latency_median_ms"] for each in ("draftline", "litellm"))
            cases[name] |= {"latency_ratio": ours / theirs, "latency_ratio_target": float(MOST_OF_LITELLMS_LATENCY)}
            if ours > MOST_OF_LITELLMS_LATENCY * theirs:
                problems.append(f"{name}: alone, it adds {ours:.1f} ms, and LiteLLM {theirs:.1f}")

    owed = [each for name in gateways for each in targets[name].owed]
    if options.traced:
        problems += gateway_variants.spans_lost(gateways["traced"], len(targets["traced"].owed))
    if wrong := installation.wrongly_charged(cluster, owed):
        problems.append(f"{len(wrong)} requests were not charged their cost once, such as {wrong[0]}")
    [(charged,)] = cluster.sql("SELECT count(*) FROM billing_wallet WHERE spent_nanos > 0")
    if charged != min(options.wallets, len(owed)):
        problems.append(f"{len(owed)} requests were charged to {charged} of {options.wallets} wallets")
    problems += installation.problems_in_the_books(cluster, len(owed))
    problems += limits_not_enforced(cluster, gateway, len(owed))
    shown = ("server_version", "fsync", "synchronous_commit", "wal_sync_method")
    return {
        "postgres": {setting: cluster.sql(f"SHOW {setting}")[0][0] for setting in shown},
        "sync_ms": commits.sync_ms(cluster),
        "wallets": options.wallets,
        "litellm": options.litellm and litellm_proxy.version(options.litellm),
        "cases": cases,
        "draftline_requests": len(owed),
        "problems": problems,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--litellm", type=lambda path: Path(path).absolute(), help="its virtual environment")
    parser.add_argument("--against", type=lambda path: Path(path).resolve(), help="another checkout")
    parser.add_argument("--traced", action="store_true", help="also measure a gateway with tracing on")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--wallets", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of requests in a round")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if min(options.rounds, options.wallets) < 1 or options.scale <= 0:
        parser.error("--rounds, --wallets and --scale must be above 0")
    if options.litellm and not (options.litellm / "bin/litellm").exists():
        parser.error(f"LiteLLM is not in {options.litellm}. `make bench-gateway` installs it.")
    if options.against and not (options.against / "platform/draftline").is_dir():
        parser.error(f"{options.against} is not a checkout of Draftline.")
    with installation.durable_cluster(**commits.POSTGRES_SETTINGS) as cluster:
        report = measure(cluster, options)
    print(json.dumps(report, indent=2) if options.json else "\n".join(gateway_table.lines(report)))
    raise SystemExit(bool(report["problems"]))
