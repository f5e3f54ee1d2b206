"""What a batch does to a pool's use, and to the first tokens of bursty live traffic that uses 30% of it.

    python -m tests.benchmarks.spare_slots

The same seeded live traffic is played in turns without a batch and with one, through two gateways. Use is counted by
the workers: the time that their slots gave to requests which finished.
"""

import argparse
import asyncio
import json
import random
import statistics
import time
from collections import Counter, defaultdict

import requests

from tests.benchmarks import installation, slotted_worker, timed_calls
from tests.support import batches
from tests.support.calls import Api
from tests.support.waiting import wait_until

WORKERS, SLOTS = 4, 16
SECONDS_A_TOKEN = 0.04
TOKENS = (25, 125)  # of an answer, live or batched
LIVE_SHARE = 0.3
BURST_SECONDS = 0.25  # within which a burst's requests come


def live_traffic(seconds, first_token_seconds, largest_burst, seed):
    """Each request's moment and length. Bursts come at random, until their slot time is the live share."""
    draw, traffic, slot_seconds = random.Random(seed), [], 0
    while slot_seconds < LIVE_SHARE * WORKERS * SLOTS * seconds:
        begins = draw.uniform(0, seconds)
        for _ in range(draw.randint(1, largest_burst)):
            traffic.append((begins + draw.uniform(0, BURST_SECONDS), tokens := draw.randint(*TOKENS)))
            slot_seconds += first_token_seconds + tokens * SECONDS_A_TOKEN
    return traffic


async def play(traffic, gateways, key):
    """Each request's milliseconds to its first token."""

    async def one(number, moment, tokens):
        await asyncio.sleep(moment)
        body = {"model": "tiny", "messages": [{"role": "user", "content": f"live {number}"}], "max_tokens": tokens}
        call = await timed_calls.chat(sessions[number % len(sessions)], json.dumps({**body, "stream": True}))
        timed_calls.checked_id(call, ["word "] * tokens, stream=True, finish_reason="length")
        assert b"word" in call.reads[0]
        return (call.first_byte - call.started) * 1000

    sessions = [timed_calls.session(gateway.url, key) for gateway in gateways]
    try:
        return await asyncio.gather(*(one(number, *each) for number, each in enumerate(traffic)))
    finally:
        await asyncio.gather(*(session.close() for session in sessions))


def slot_seconds(workers, start, end):
    used = Counter()
    for worker in workers:
        for began, ended, kind, has_finished in requests.get(f"{worker.url}/v1/models?stays").json():
            if kind in ("live", "batch") and (seconds := min(end, ended or end) - max(start, began)) > 0:
                used[kind if has_finished else "given_up"] += seconds
    return used


def measure(cluster, seconds, rounds, first_token_seconds, largest_burst, is_one_organisation):
    gateways, _ = [cluster.gateway() for _ in range(2)], cluster.jobs()
    timing = {"first_token_seconds": first_token_seconds, "seconds_a_chunk": SECONDS_A_TOKEN}
    workers = [slotted_worker.start(cluster, "tiny", SLOTS, **timing) for _ in range(WORKERS)]
    live_key, batch_key = (installation.limited_key(cluster, name) for name in ("Live", "Batches"))
    batch_key = live_key if is_one_organisation else batch_key
    cluster.wait()
    client, draw = Api(gateways[0].url, batch_key).sdk(), random.Random(0)
    asyncio.run(play(live_traffic(3, first_token_seconds, largest_burst, "warm"), gateways, live_key))
    waits, used = defaultdict(list), defaultdict(Counter)
    for seed in range(rounds):
        for case in ("alone", "with a batch"):
            if case != "alone":
                said = [{"role": "user", "content": "batch"}]
                lines = (batches.line(str(n), messages=said, max_tokens=draw.randint(*TOKENS)) for n in range(10_000))
                batch = batches.submit(client, lines)
                wait_until(lambda its=batch.id: client.batches.retrieve(its).request_counts.completed > 100, seconds=90)
            start = time.time()
            waits[case] += asyncio.run(
                play(live_traffic(seconds, first_token_seconds, largest_burst, seed), gateways, live_key)
            )
            end = time.time()
            if case != "alone":
                client.batches.cancel(batch.id)
                wait_until(lambda its=batch.id: client.batches.retrieve(its).status == "cancelled", seconds=90)
            used[case] += slot_seconds(workers, start, min(end, start + seconds))
    for case, milliseconds in waits.items():
        cuts = statistics.quantiles(milliseconds, n=100)
        shares = {
            kind: round(100 * each / (WORKERS * SLOTS * seconds * rounds), 1) for kind, each in used[case].items()
        }
        first_token_ms = {f"p{at}": round(cuts[at - 1], 1) for at in (50, 95, 99)}
        print(json.dumps({"case": case, "live_requests": len(milliseconds), **first_token_ms, "use_percent": shares}))
    assert cluster.audit().returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=int, default=45, help="of each round")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--first-token-ms", type=int, default=50, help="that a worker takes")
    parser.add_argument("--burst", type=int, default=24, help="the most requests in one")
    parser.add_argument("--one-organisation", action="store_true", help="sends the batch and the live traffic")
    options = parser.parse_args()
    with installation.durable_cluster() as cluster:
        measure(
            cluster,
            options.seconds,
            options.rounds,
            options.first_token_ms / 1000,
            options.burst,
            options.one_organisation,
        )


if __name__ == "__main__":
    main()
