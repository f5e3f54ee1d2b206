"""What one caller's traffic does to another's first token and chunk gap, on a real `draftline worker`.

python -m tests.benchmarks.engine.neighbours                  every nuisance but the next
python -m tests.benchmarks.engine.neighbours --only long      a prompt of 7,800 tokens, read to its end
python -m tests.benchmarks.engine.neighbours --only alone     that prompt with no neighbour, paced and in fixed pieces

The neighbour sends one short chat after another, with pauses. It exits with 1 if a 99th percentile grows threefold, if
memory grows by 300 MB or does not come back, or if one of the neighbour's answers changes.
"""

import argparse
import asyncio
import io
import itertools
import json
import random
import tempfile
import time
from contextlib import suppress
from typing import NamedTuple

import aiohttp
import numpy as np
import psutil

from draftline_inference.core import threads
from draftline_inference.worker.large_bodies import IDLE_SECONDS
from tests.benchmarks.processes import resident_mb
from tests.support.commands import embedded_environment, running
from tests.support.waiting import free_port

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
MOST_GROWTH, MOST_MB, MOST_KEPT_MB, MOST_ALONE = 3, 300, 50, 1.05
QUESTIONS = [
    "Write a Python function that returns the n-th Fibonacci number.",
    "Explain in a few sentences why the sky is blue during the day.",
    "What is the sum of the first twenty odd numbers? Show the steps.",
    "Suggest three names for a small bakery by the sea, with reasons.",
]


class Nuisance(NamedTuple):
    path: str
    body: dict
    at_once: int = 1
    status: int = 200


def tokens(count, seed=0):
    rng = random.Random(seed)
    return [rng.randrange(100, 40_000) for _ in range(count)]


def chat(content="Describe yourself.", **more):
    return {"messages": [{"role": "user", "content": content}], "max_tokens": 200} | more


def shaped(schema):
    return chat(response_format={"type": "json_schema", "json_schema": {"schema": schema}})


def nuisances(prompt_tokens):
    properties = {f"property_{n}": {"type": "string", "maxLength": 5} for n in range(3000)}
    many_messages = [{"role": role, "content": "<|im_end|>"} for role in ("user", "assistant")] * 100_000
    return {
        "long": Nuisance(COMPLETIONS, {"prompt": tokens(prompt_tokens), "max_tokens": 16}),
        "cache": Nuisance(COMPLETIONS, {"prompt": [tokens(2250, n) for n in range(8)], "max_tokens": 16}),
        "prompts": Nuisance(COMPLETIONS, {"prompt": [tokens(100, n) for n in range(1024)], "max_tokens": 1}),
        "schema": Nuisance(CHAT, shaped({"type": "object", "properties": properties}), at_once=2),
        "enum": Nuisance(CHAT, shaped({"enum": ["ab"] * 2_400_000}), at_once=8, status=413),
        "messages": Nuisance(CHAT, {"messages": many_messages[:100_000]}, at_once=2, status=400),
        "tokenize": Nuisance("/tokenize", {"prompt": "word " * 3_000_000}, at_once=8, status=400),
        "small": Nuisance("/tokenize", {"messages": many_messages[:1000]}, at_once=8),
        "choices": Nuisance(CHAT, chat(n=128, temperature=2, top_p=0.99, logprobs=True, top_logprobs=20)),
        "stop": Nuisance(CHAT, chat(stop=[f"{'a' * 100_000}{n}" for n in range(64)], logit_bias={"81": 100}, n=4)),
        "bias": Nuisance(CHAT, chat(logit_bias=dict.fromkeys(map(str, range(3, 49_000)), 1), n=8), at_once=8),
        "echo": Nuisance(COMPLETIONS, {"prompt": tokens(600), "echo": True, "logprobs": 20, "max_tokens": 0}),
    }


class Run:
    def __init__(self, session, process):
        self.session, self.process = session, process
        self.answers, self.problems = {}, []

    async def ask(self, question):
        body = chat(question, max_tokens=24, temperature=0, stream=True, cache_salt="neighbour")
        times, text = [time.perf_counter()], ""
        async with self.session.post(CHAT, json=body, raise_for_status=True) as response:
            async for line in response.content:
                if line.startswith(b"data: {") and "role" not in (delta := json.loads(line[6:])["choices"][0]["delta"]):
                    times.append(time.perf_counter())
                    text += delta["content"]
        if self.answers.setdefault(question, text) != text:
            self.problems.append(f"the answer to {question!r} changed")
        return np.diff(times) * 1000

    async def pester(self, nuisance, content, repeats):
        while True:
            async with self.session.post(nuisance.path, data=io.BytesIO(content)) as response:
                if response.status != nuisance.status:
                    self.problems.append(f"a nuisance got {response.status}: {await response.text()}")
                    return
                async for _ in response.content.iter_any():
                    pass
            if not repeats:
                return

    async def beside(self, nuisance, seconds, pause_seconds):
        """The neighbour's figures. With no `seconds`, the nuisance is sent once, and runs to its end."""
        content = nuisance and json.dumps(nuisance.body | {"cache_salt": "nuisance"}).encode()
        senders = range(nuisance.at_once if nuisance else 0)
        tasks = [asyncio.create_task(self.pester(nuisance, content, bool(seconds))) for _ in senders]
        memory, waits, rng, started = [], [], random.Random(0), time.monotonic()

        async def watch():
            while True:
                memory.append(await asyncio.to_thread(resident_mb, self.process))
                await asyncio.sleep(0.2)

        watcher = asyncio.create_task(watch())
        for question in itertools.cycle(QUESTIONS):
            await asyncio.sleep(rng.uniform(0, 2 * pause_seconds))
            waits.append(await self.ask(question))
            if time.monotonic() - started > seconds if seconds else tasks[0].done():
                break
        for task in (*tasks, watcher):
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task
        figures = {"seconds": time.monotonic() - started, "requests": len(waits), "peak_mb": max(memory)}
        # The worker takes large bodies in order, so this one is answered once the nuisance's have all been.
        if nuisance and len(content) > 2**16:
            await self.session.post("/tokenize", data=io.BytesIO(b" " * 2**21))
        first, gaps = [each[0] for each in waits], np.concatenate([each[1:] for each in waits])
        return figures | {"first_ms": np.percentile(first, 99), "gap_ms": np.percentile(gaps, 99)}


async def compare(options, process, url):
    async with aiohttp.ClientSession(url, timeout=aiohttp.ClientTimeout()) as session:
        while True:
            assert process.poll() is None, "the worker did not start"
            with suppress(aiohttp.ClientError):
                await session.get("/health", raise_for_status=True)
                break
            await asyncio.sleep(0.2)
        run = Run(session, psutil.Process(process.pid))
        for question in QUESTIONS:
            await run.ask(question)
        quiet = await run.beside(None, options.seconds, 0.1)
        print("nuisance   seconds  requests   first token, p99     chunk gap, p99   memory")
        every = nuisances(options.prompt_tokens)
        for name in ["none", *(options.only or [each for each in every if each != "long"])]:
            timing = (None, 1.5) if name == "long" else (options.seconds, 0.1)
            own = quiet if name == "none" else await run.beside(every[name], *timing)
            first, gap = (own[figure] / quiet[figure] for figure in ("first_ms", "gap_ms"))
            grown_mb = own["peak_mb"] - quiet["peak_mb"]
            print(
                f"{name:10} {own['seconds']:7.0f} {own['requests']:9} {own['first_ms']:9.0f} ms {first:4.1f}x"
                f" {own['gap_ms']:9.0f} ms {gap:4.1f}x {grown_mb:+5} MB",
                flush=True,
            )
            if max(first, gap) >= MOST_GROWTH or grown_mb >= MOST_MB:
                run.problems.append(f"{name} slowed the neighbour, or took too much memory")
        await asyncio.sleep(IDLE_SECONDS + 6)
        kept_mb = resident_mb(run.process) - quiet["peak_mb"]
        print(f"Memory afterwards: {kept_mb:+} MB, on {quiet['peak_mb']} MB")
        return run.problems + ["memory did not come back"] * (kept_mb > MOST_KEPT_MB)


def alone(prompt_tokens):
    """Two engines read the prompt. Whichever is behind takes the next step, so the machine's drift favours neither."""
    threads.limit_spinning()
    from draftline_inference.core.defaults import DEFAULT_MODEL
    from draftline_inference.engine import profiling
    from draftline_inference.engine.engine import Engine
    from draftline_inference.engine.model import load_model
    from draftline_inference.engine.request import GREEDY, Request

    model = load_model(DEFAULT_MODEL, None, "cpu")
    engines = [Engine(model), Engine(model, pacing=profiling.measure(model))]
    reading = {engine: engine.add(Request(tokens(prompt_tokens), GREEDY, 4)) for engine in engines}
    seconds = dict.fromkeys(engines, 0)
    while busy := [engine for engine in engines if engine.busy]:
        engine, started = min(busy, key=lambda each: reading[each].computed), time.perf_counter()
        engine.step()
        seconds[engine] += time.perf_counter() - started
    (fixed, paced), (expected, answer) = seconds.values(), (each.answer for each in reading.values())
    print(f"{prompt_tokens} tokens alone: {paced:.1f} s paced, and {fixed:.1f} s in fixed pieces")
    return ["it is slower"] * (paced > MOST_ALONE * fixed) + ["its answer changed"] * (answer != expected)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=[*nuisances(1), "alone"])
    parser.add_argument("--seconds", type=float, default=9, help="for each nuisance")
    parser.add_argument("--prompt-tokens", type=int, default=7800)
    options, port = parser.parse_args(), free_port()
    if "alone" in (options.only or ()):
        problems = alone(options.prompt_tokens)
    else:
        with (
            tempfile.TemporaryDirectory() as folder,
            running(embedded_environment(folder), "worker", "--port", port) as process,
        ):
            problems = asyncio.run(compare(options, process, f"http://127.0.0.1:{port}"))
    raise SystemExit("\n".join(problems) or None)


if __name__ == "__main__":
    main()
