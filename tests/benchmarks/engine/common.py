"""What the engine's benchmarks share: their options, the engine as it serves, and one way to count speed."""

import argparse
import asyncio
import json
import threading
import time
import uuid
from collections import deque
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from draftline_inference.core.defaults import DEFAULT_MODEL
from draftline_inference.core.ports import claim_port
from draftline_inference.engine import profiling
from draftline_inference.engine.engine import Engine
from draftline_inference.engine.model import load_model
from draftline_inference.engine.request import Failure, SpeculationStats, StepOutput
from draftline_inference.prompts.files import read_prompts
from draftline_inference.worker.server import WorkerServer
from tests.inference.serving import Client

SERVED_NAME = "benchmark"
MOST_AT_ONCE = 8


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def parser(description, runs):
    made = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    made.add_argument("prompts", nargs="+", type=Path, help="files of prompts")
    made.add_argument("--limit", type=positive, help="prompts from each file, evenly spaced (default: all)")
    made.add_argument("--runs", type=positive, default=runs)
    made.add_argument("--max-tokens", type=positive, default=128)
    made.add_argument("--threads", type=positive, default=torch.get_num_threads())
    return made


def load(options, precision="auto"):
    torch.set_num_threads(options.threads)
    return load_model(DEFAULT_MODEL, None, "cpu", precision)


def conversations(path, limit):
    prompts = read_prompts(path)
    count = min(limit or len(prompts), len(prompts))
    return [prompts[index * len(prompts) // count].messages for index in range(count)]


def encoded(model, paths, limit):
    return [model.tokenizer.encode_chat(messages) for path in paths for messages in conversations(path, limit)]


def serving_engine(model):
    costs = profiling.measure(model)
    return Engine(model, MOST_AT_ONCE, costs=costs, pacing=costs)


@contextmanager
def worker(model):
    """A client of the real worker, on loopback."""
    costs, workers = profiling.measure(model), []

    async def main():
        workers.append(WorkerServer(model, SERVED_NAME, MOST_AT_ONCE, lambda: ["secret"], costs))
        await workers[0].serve_on(listener)

    with claim_port("127.0.0.1", 0) as listener:
        listener.listen()
        thread = threading.Thread(target=asyncio.run, args=[main()], daemon=True)
        thread.start()
        client = Client(listener.getsockname()[1])
        client.get("/health").raise_for_status()
        try:
            yield client
        finally:
            client.sdk.close()
            workers[0].should_exit = True
            thread.join()


@dataclass
class Answer:
    tokens: list[int]
    first_seconds: float  # to its first token
    seconds: float  # to its last
    progress: StepOutput  # the last


def cold(request):
    """With a salt of its own, it finds nothing in the cache."""
    return replace(request, cache_salt=uuid.uuid4().hex)


def run(engine, requests, at_once=1):
    """Their answers, in order. Each that ends makes way for the next."""
    waiting, started, first, answers = deque(requests), {}, {}, {}
    while waiting or engine.busy:
        while waiting and len(started) - len(answers) < at_once:
            now = time.perf_counter()
            started[engine.add(waiting.popleft())] = now
        for generation, update in engine.step().items():
            if isinstance(update, Failure):
                raise RuntimeError(update.reason)
            seconds = time.perf_counter() - started[generation]
            first.setdefault(generation, seconds)
            if update.finish_reason:
                answers[generation] = Answer(generation.answer, first[generation], seconds, update)
    return [answers[generation] for generation in started]


def speeds(answers):
    """Tokens a second of answers that ran one at a time. The first token belongs to reading the prompt."""
    tokens, decoding = sum(len(each.tokens) for each in answers), sum(a.seconds - a.first_seconds for a in answers)
    if tokens == len(answers):
        raise SystemExit("Every answer ended at its first token. Raise --max-tokens, or use other prompts.")
    return {
        "with_prompt": tokens / sum(each.seconds for each in answers),
        "decoding": (tokens - len(answers)) / decoding,
    }


def acceptance_length(answers):
    """Tokens a pass, counting the passes that went without a draft."""
    total = sum((each.progress.speculation for each in answers), SpeculationStats(()))
    return 1 + total.accepted / max(1, total.steps)


def in_turn(names, turn):
    """Each goes first as often as any other, so that a machine whose speed drifts favours none."""
    names = list(names)
    return names[turn % len(names) :] + names[: turn % len(names)]


def finish(options, model, report, problems):
    setting = vars(options) | {"prompts": [path.name for path in options.prompts]}
    setting |= {"precision": model.target.kernels.precision, "native_kernels": bool(model.target.kernels.native)}
    whole = {"setting": setting, **report, "problems": list(problems)}
    shortened = json.loads(json.dumps(whole, default=lambda path: path.name), parse_float=lambda x: round(float(x), 4))
    print(json.dumps(shortened, indent=2))
    raise SystemExit(bool(whole["problems"]))
