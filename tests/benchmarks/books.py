"""Admitting and settling on one wallet on PostgreSQL, with 100 thousand and with 1 million ledger rows.

python -m tests.benchmarks.books

Commits are durable. The two sizes take turns, each run in a new process. `--pause` waits for Enter before the timed
part, to let a busy machine go quiet.
"""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import aiohttp

from tests.support import programs
from tests.support.calls import HELLO
from tests.support.cluster import ROOT, Cluster
from tests.support.commands import DRAFTLINE
from tests.support.stores import Postgres, Redis

SIZES = (100_000, 1_000_000)
ROUNDS = 5
SECONDS_A_ROUND = 4
AT_ONCE = 200
COST_NANOS = 34_000
CREDIT_NANOS = 10**14


def fill(cluster, rows):
    """The history that `rows` requests would have left, one every two seconds up to now."""
    cluster.sql(f"""
        CREATE TEMPORARY VIEW past AS
            SELECT n, 'req_' || md5(n::text) AS id, now() - ({rows} - n) * interval '2 s' AS at
            FROM generate_series(1, {rows}) AS n;
        INSERT INTO billing_ledgerentry
            (wallet_id, kind, amount_nanos, balance_after_nanos, idempotency_key, description, grant_shares, created_at)
        SELECT 1, 'charge', -{COST_NANOS}, {CREDIT_NANOS} - n::bigint * {COST_NANOS}, 'charge:' || id, 'tiny',
            '[[1, -{COST_NANOS}]]', at FROM past ORDER BY n;
        INSERT INTO usage_receipt
            (request_id, response_id, organisation_id, key_id, model, pool, streamed, sampling, outcome, finish_reason,
             stopped_by, error_code, prompt_tokens, cached_tokens, completion_tokens, estimated, input_price_nanos,
             cached_input_price_nanos, output_price_nanos, cost_nanos, written_off_nanos, first_token_ms, decode_ms,
             decode_tokens, speculation_mode, steps, drafted, accepted, admitted_at, settled_at, rolled_up)
        SELECT id, id, 1, 1, 'tiny', 'tiny', true, '{{}}', 'completed', 'stop', '', '', 10, 0, 12, false, 1e9, 1e9, 2e9,
            {COST_NANOS}, 0, 20 + n % 200, 50 + n % 300, 9, 'exact', 4, 28, 8, at, at, false FROM past ORDER BY n;
        INSERT INTO billing_spend (wallet_id, spender, day, spent_nanos)
        SELECT 1, spender, at::date, count(*) * {COST_NANOS} FROM past, unnest(array['', 'key:1']) AS spender
        GROUP BY 2, 3;
        UPDATE billing_grant SET remaining_nanos = remaining_nanos - {rows * COST_NANOS};
        UPDATE billing_wallet SET balance_nanos = balance_nanos - {rows * COST_NANOS},
            spent_nanos = {rows * COST_NANOS};
        ANALYZE""")


def peak_memory(cluster, command):
    started = time.perf_counter()
    process = subprocess.Popen(command, env=cluster.environment, stdout=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    assert process.returncode == 0, command
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"peak_mb": peak_bytes // 10**6, "seconds": round(time.perf_counter() - started)}


async def rate(one_request):
    async def keep_going(deadline):
        count = 0
        while time.perf_counter() < deadline:
            await one_request()
            count += 1
        return count

    await one_request()
    started = time.perf_counter()
    counts = await asyncio.gather(*(keep_going(started + SECONDS_A_ROUND) for _ in range(AT_ONCE)))
    return round(sum(counts) / (time.perf_counter() - started))


async def through_the_books():
    """Each request takes a hold and settles it with the gateway's own meter. Runs inside the installation."""
    from draftline.core.request_ids import new_request_id
    from draftline.gateway.metering.commits import Committer
    from draftline.gateway.metering.meter import Meter
    from draftline.usage.pending_receipt import PendingReceipt
    from draftline_billing.prices import Price, Tokens

    committer, price = Committer(), Price(10**9, 10**9, 2 * 10**9)
    terms = {"organisation_id": 1, "key_id": 1, "model_id": 1, "model": "tiny", "user": "", "streamed": True}
    terms |= {"input_price_nanos": 10**9, "cached_input_price_nanos": 10**9, "output_price_nanos": 2 * 10**9}

    async def one_request():
        record = PendingReceipt(request_id=new_request_id(), response_id="benchmark", **terms)
        meter = Meter(committer, 1, price, record, choices=1, max_tokens=None)
        await meter.open(200, least_nanos=1)
        record.count(Tokens(10, 12))
        record.outcome = "completed"
        assert (await meter.settle()).cost_nanos == COST_NANOS

    print(await rate(one_request))
    await committer.close()


async def through_http(url, key):
    """The whole path, with the client and a scripted worker on the same cores."""
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(url, connector=connector, headers={"x-api-key": key}) as session:

        async def one_request():
            async with session.post("/v1/chat/completions", json={"model": "tiny", "messages": HELLO}) as response:
                assert b'"cost":0.000034' in await response.read()

        return await rate(one_request)


def measure(clusters, pause):
    figures, keys = {}, {}
    roll_up = (
        "from draftline.core import startup; startup.set_up_django()\n"
        "from draftline.usage import rollups; rollups.roll_up()"
    )
    for rows, cluster in clusters.items():
        keys[rows] = cluster.organisation("busy", CREDIT_NANOS, budget_nanos=CREDIT_NANOS)
        fill(cluster, rows)
        figures[rows] = {
            "roll_up": peak_memory(cluster, [sys.executable, "-P", "-c", roll_up]),
            "audit": peak_memory(cluster, [*DRAFTLINE, "audit"]),
        }
        print(rows, figures[rows], file=sys.stderr)
        cluster.worker("tiny")
    if pause:
        print("Press Enter to time the rest.", file=sys.stderr)
        input()
    gateways = {rows: cluster.gateway() for rows, cluster in clusters.items()}
    for cluster in clusters.values():
        cluster.wait()
        cluster.sql("CHECKPOINT")
    inside = f"import asyncio, sys; sys.path.append({str(ROOT)!r})\n"
    inside += "from tests.benchmarks.books import through_the_books; asyncio.run(through_the_books())"
    rates = {(rows, path): [] for rows in clusters for path in ("books", "http")}
    for number in range(ROUNDS):
        for rows, cluster in sorted(clusters.items(), reverse=bool(number % 2)):
            rates[rows, "books"].append(int(cluster.python(inside)))
            rates[rows, "http"].append(asyncio.run(through_http(gateways[rows].url, keys[rows])))
    for (rows, path), runs in rates.items():
        figures[rows][f"{path}_requests_a_second"] = {"median": statistics.median(runs), "runs": runs}
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pause", action="store_true")
    parser.add_argument("--rows", type=int, nargs="+", default=SIZES)
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        postgres = stack.enter_context(closing(Postgres(programs.postgres_folder(), durable=True)))
        redis = stack.enter_context(closing(Redis(programs.redis_server())))
        clusters = {n: stack.enter_context(closing(Cluster(folder / str(n), postgres, redis))) for n in options.rows}
        print(json.dumps(measure(clusters, options.pause), indent=2))
