"""The well-behaved organisation, and how long it waits."""

import asyncio
import math
import secrets
import time
from collections import Counter
from itertools import pairwise

import aiohttp
import requests

from tests.benchmarks import timed_calls
from tests.support.calls import HELLO

SCRIPTS = {
    "short": {"tokens": 2, "tokens_a_chunk": 1},
    "paced": {"tokens": 50, "tokens_a_chunk": 1, "seconds_a_chunk": 0.02},
}
_SERVES = {"model": "scripted"}


def join_worker(url, join_token, worker_url):
    """Returns the secret with which it sends heartbeats."""
    secret = secrets.token_hex(16)
    body = {"url": worker_url.replace("127.0.0.1", "localhost"), "secret": secret, "serves": _SERVES}
    body |= {"engine": "vllm", "max_concurrency": 1, "gpus": 1}
    joined = requests.post(f"{url}/api/v1/fleet/join", json=body, headers={"authorization": f"Bearer {join_token}"})
    assert joined.ok, joined.text
    return secret


async def watch(url, key, worker_secret, until):
    """99th percentiles, in milliseconds. Requests start on a schedule, so a freeze delays all that fall within it."""
    times, failures = {name: [] for name in ("first_token", "chunk_gap", "read", "heartbeat")}, Counter()

    async def stream(model):
        started, arrivals, body = time.perf_counter(), [], b""
        async with session.post("/v1/chat/completions", data=timed_calls.chat_body(model, HELLO, True)) as response:
            async for data in response.content.iter_any():
                body += data
                arrivals += [time.perf_counter()] * data.count(b'"word ')
        if len(arrivals) != SCRIPTS[model]["tokens"] or b"[DONE]" not in body:
            failures[f"{model}: {response.status}"] += 1
        elif model == "short":
            times["first_token"].append(arrivals[0] - started)
        else:
            times["chunk_gap"] += [later - earlier for earlier, later in pairwise(arrivals)]

    async def ask(name, method, path, **options):
        started = time.perf_counter()
        async with session.request(method, path, **options) as response:
            await response.read()
        times[name].append(time.perf_counter() - started)
        if response.status != 200:
            failures[f"{name}: {response.status}"] += 1

    async def every(seconds, call):
        calls = []
        while not until():
            calls.append(asyncio.create_task(call()))
            await asyncio.sleep(seconds)
        for error in filter(None, await asyncio.gather(*calls, return_exceptions=True)):
            if not isinstance(error, aiohttp.ClientError | TimeoutError):
                raise error
            failures[type(error).__name__] += 1

    beat = {"json": {"state": "loading", "serves": _SERVES}, "headers": {"authorization": f"Bearer {worker_secret}"}}
    async with timed_calls.session(url, key) as session:
        await asyncio.gather(
            every(0.05, lambda: stream("short")),
            every(1, lambda: stream("paced")),
            every(1, lambda: ask("read", "GET", "/v1/models")),
            every(1, lambda: ask("heartbeat", "POST", "/api/v1/fleet/heartbeat", **beat)),
        )
    percentiles = {f"{name}_ms": _p99_ms(each) for name, each in times.items()}
    return percentiles | {"requests": len(times["first_token"]), "failures": dict(failures)}


def _p99_ms(seconds):
    return round(1000 * sorted(seconds)[math.ceil(0.99 * len(seconds)) - 1]) if seconds else math.inf
