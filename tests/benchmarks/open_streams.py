"""One gateway process holding many slow streams open at once, beside the same process holding 20.

python -m tests.benchmarks.open_streams

The streams are spread over 5,000 organisations. It fails if the gateway's memory reaches 1 GB, if a stream is not
received whole and charged once, or if the gateway uses more database connections than it did for 20.
"""

import argparse
import asyncio
import json
import math
import resource
import sys
import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import psycopg

from tests.benchmarks import installation, timed_calls
from tests.benchmarks.processes import high_water_mb, resident_mb
from tests.support.calls import HELLO

FEW = 20
MOST_MB = 1000
WORD = "word "
SPARE_SHARE = 0.5  # of the ramp, for the last stream to be admitted
SPARE_FILES = 200
BYTES_A_MESSAGE = 2000
SAMPLE_SECONDS = 0.25
SAMPLES_BETWEEN_LEASE_CHECKS = 10


def check_open_files(count):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard != resource.RLIM_INFINITY and hard < count:
        raise SystemExit(f"This needs {count} open files, and the hard limit is {hard}. Raise it, or lower --streams.")


def allow_open_files(count):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, count), hard))


def conversation(size_bytes):
    """Many turns, as an agent's is. The last is the user's."""
    sizes = [min(BYTES_A_MESSAGE, size_bytes - start) for start in range(0, size_bytes, BYTES_A_MESSAGE)]
    turns = [
        {"role": ("user", "assistant")[number % 2], "content": WORD * math.ceil(size / len(WORD))}
        for number, size in enumerate(sizes)
    ]
    return turns + HELLO


def prompts(count, options):
    """The large ones are spread evenly among the rest."""
    large, share = conversation(options.prompt_bytes), options.large_share
    return [large if math.ceil((n + 1) * share) > math.ceil(n * share) else HELLO for n in range(count)]


def watch(cluster, process, stop):
    peak_mb, connections, leases, samples = 0, 0, defaultdict(set), 0
    others = """SELECT count(*) FROM pg_stat_activity
        WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()
        AND backend_start < now() - interval '1 second'"""  # or a sample might catch the probe that only connects
    with psycopg.connect(cluster.database_url, autocommit=True) as database:
        while not stop.wait(SAMPLE_SECONDS):
            with suppress(psutil.NoSuchProcess):  # a gateway that died shows as dropped streams
                peak_mb = max(peak_mb, resident_mb(process), high_water_mb(process))
            connections = max(connections, database.execute(others).fetchone()[0])
            if (samples := samples + 1) % SAMPLES_BETWEEN_LEASE_CHECKS == 0:
                for hold, ends_at in database.execute("SELECT id, lease_ends_at FROM billing_hold"):
                    leases[hold].add(ends_at)
    return {
        "peak_mb": peak_mb,
        "peak_database_connections": connections,
        "holds_seen": len(leases),
        "fewest_renewals_of_a_hold": min(map(len, leases.values()), default=1) - 1,
    }


async def stream_all(url, keys, model, conversations, ramp_seconds):
    async def one(number, messages):
        await asyncio.sleep(ramp_seconds * number / len(conversations))
        body = timed_calls.chat_body(model, messages, stream=True)
        return await timed_calls.chat(session, body, keys[number % len(keys)])

    async with timed_calls.session(url) as session:
        return await asyncio.gather(*(one(*each) for each in enumerate(conversations)))


def ramp_and_chunks(count, options):
    """Over how many seconds this many streams open, and how long each must be to overlap the last."""
    ramp_seconds = options.ramp_seconds * count / max(FEW, options.streams)
    seconds = (1 + SPARE_SHARE) * ramp_seconds + options.seconds
    return ramp_seconds, math.ceil(seconds / options.seconds_a_chunk) + 2


def hold_open(cluster, gateway, keys, model, count, options):
    print(f"Holding {count} streams open.", file=sys.stderr)
    ramp_seconds, chunks = ramp_and_chunks(count, options)
    conversations, stop = prompts(count, options), threading.Event()
    with ThreadPoolExecutor(1) as thread:
        watching = thread.submit(watch, cluster, psutil.Process(gateway.process.pid), stop)
        try:
            calls = asyncio.run(stream_all(gateway.url, keys, model, conversations, ramp_seconds))
        finally:
            stop.set()
    owed, dropped = [], Counter()
    for call, messages in zip(calls, conversations, strict=True):
        try:
            response_id = timed_calls.checked_id(call, [WORD] * chunks, stream=True)
            owed.append((response_id, installation.cost_nanos(messages, chunks)))
        except timed_calls.WrongAnswer as wrong:
            dropped[str(wrong)] += 1
    dropped += Counter("not charged its cost once" for _ in installation.wrongly_charged(cluster, owed))
    all_open = min(call.ended for call in calls) - max(call.first_byte or call.ended for call in calls)
    return {
        "streams": count,
        "large_prompts": sum(messages != HELLO for messages in conversations),
        "seconds_all_open": round(max(0, all_open), 1),
        "dropped": dropped.total(),
        "commonest_causes": dict(dropped.most_common(3)),
        **watching.result(),
    }


def missed(few, many, seconds, lease_seconds):
    for run in (few, many):
        if run["dropped"]:
            yield f"{run['dropped']} of {run['streams']} streams were dropped"
        if run["seconds_all_open"] < seconds:
            yield f"all {run['streams']} streams were open together for only {run['seconds_all_open']} s"
        if run["holds_seen"] != run["streams"] or run["fewest_renewals_of_a_hold"] < 2 * seconds // lease_seconds:
            yield f"not all of {run['streams']} streams had a hold that was kept renewed"
    if many["peak_mb"] >= MOST_MB:
        yield f"{many['peak_mb']} MB is not under {MOST_MB}"
    if (used := many["peak_database_connections"]) > few["peak_database_connections"]:
        yield f"{used} database connections is more than at {FEW} streams"


def measure(cluster, options):
    keys, gateway = installation.limited_keys(cluster, options.wallets), cluster.gateway()
    # Only now, so that the worker inherits the higher limit and the gateway has to raise its own.
    allow_open_files(options.streams + SPARE_FILES)
    counts = {"few": FEW, "many": options.streams}
    for model, count in counts.items():
        _, chunks = ramp_and_chunks(count, options)
        cluster.worker(model, tokens=chunks, tokens_a_chunk=1, word=WORD, seconds_a_chunk=options.seconds_a_chunk)
    cluster.wait()  # not sooner: asking whether a gateway is ready makes it remember the models for a moment
    idle_mb = resident_mb(psutil.Process(gateway.process.pid))
    few, many = (hold_open(cluster, gateway, keys, *each, options) for each in counts.items())
    lease_seconds = int(cluster.python("from draftline_billing.ledger import holds; print(holds.LEASE_SECONDS)"))
    problems = [*missed(few, many, options.seconds, lease_seconds)]
    problems += installation.problems_in_the_books(cluster, FEW + options.streams)
    return {"idle_mb": idle_mb, "few": few, "many": many, "problems": problems}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--streams", type=int, default=10_000)
    parser.add_argument("--wallets", type=int, default=5000)
    parser.add_argument("--seconds", type=int, default=20, help="the least time for which all are open together")
    parser.add_argument("--ramp-seconds", type=int, default=40, help="the time over which they open; 0 is all at once")
    parser.add_argument("--seconds-a-chunk", type=int, default=4, help="the clients and the worker need cores too")
    parser.add_argument("--prompt-bytes", type=int, default=0, help="the size of an agent's prompt; 0 sends none")
    parser.add_argument("--large-share", type=float, default=0.1, help="the share of requests with such a prompt")
    options = parser.parse_args()
    if min(options.streams, options.wallets, options.seconds_a_chunk) < 1:
        parser.error("--streams, --wallets and --seconds-a-chunk must be above 0")
    if min(vars(options).values()) < 0 or options.large_share > 1:
        parser.error("--large-share must be at most 1, and nothing negative")
    check_open_files(2 * options.streams + SPARE_FILES)  # the gateway has two sockets for each stream
    with installation.durable_cluster() as cluster:
        report = measure(cluster, options)
    print(json.dumps(report, indent=2))
    raise SystemExit(bool(report["problems"]))
