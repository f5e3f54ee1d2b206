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
OTHER_WAITS = ("probe", "new_client", "large_prompt")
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
    times, failures = {name: [] for name in ("first_token", "chunk_gap", "read", "heartbeat", *OTHER_WAITS)}, Counter()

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

    async def as_new_client(name, method, path, **options):
        async with timed_calls.session(url, key) as new:
            await ask(name, method, path, new, **options)

    def with_unseen_key():
        """A second key header, which is ignored, makes it one that the gateway has not seen."""
        body, headers = timed_calls.chat_body("short", HELLO, False), {"api-key": secrets.token_hex(8)}
        return as_new_client("new_client", "POST", "/v1/chat/completions", data=body, headers=headers)

    async def ask(name, method, path, through=None, **options):
        started = time.perf_counter()
        async with (through or session).request(method, path, **options) as response:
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
    large = timed_calls.chat_body("short", [{"role": "user", "content": "abcdefghi " * 10_000}], False)
    async with timed_calls.session(url, key) as session:
        await asyncio.gather(
            every(0.05, lambda: stream("short")),
            every(1, lambda: stream("paced")),
            every(0.7, lambda: as_new_client("probe", "GET", "/readyz")),
            every(0.9, with_unseen_key),
            every(1.3, lambda: ask("large_prompt", "POST", "/v1/chat/completions", data=large)),
            every(1, lambda: ask("read", "GET", "/v1/models")),
            every(1, lambda: ask("heartbeat", "POST", "/api/v1/fleet/heartbeat", **beat)),
        )
    percentiles = {f"{name}_ms": _p99_ms(each) for name, each in times.items()}
    return percentiles | {"requests": len(times["first_token"]), "failures": dict(failures)}


def _p99_ms(seconds):
    return round(1000 * sorted(seconds)[math.ceil(0.99 * len(seconds)) - 1]) if seconds else math.inf
