"""What batches, a repeated prefix and many requests do to the engine's speed and memory.

python -m tests.benchmarks.engine.batching PROMPTS...

Speed is generated tokens over the whole time, with every prompt read from cold. Each run has its own share of the
prompts. It fails if any target is missed.
"""

import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, cycle, islice, product
from statistics import median

import psutil

from draftline_inference.engine import profiling
from draftline_inference.engine.engine import Engine
from draftline_inference.engine.request import GREEDY, Request
from tests.benchmarks.engine import common

CONCURRENCY = (1, 4, 8)
TURN_SECONDS = 0.1
LEAST_OVER_PLAIN = 0.95
LEAST_EIGHT_OVER_ONE = 2.5
PREFIX_TOKENS, QUESTION_TOKENS = 2000, 32
LEAST_SOONER = 5
MEMORY_READINGS = 10
MOST_GROWTH_FROM_START = 1.1  # a pass's working memory is not claimed at the start
MOST_GROWTH_IN_SECOND_HALF = 1.01


def memory(options, model):
    """Through the worker, as a leak may lie outside the engine. The client shares its process, and is counted too."""
    chats = [each for path in options.prompts for each in common.conversations(path, options.limit)]
    process, readings = psutil.Process(), {}

    def ask(index):
        # Numbered, so that each fills new pages of the cache.
        messages = [{"role": "system", "content": f"This is request {index}."}, *chats[index % len(chats)]]
        body = {"model": common.SERVED_NAME, "messages": messages, "max_tokens": options.max_tokens}
        client.post(body | {"temperature": index % 2, "stream": index % 3 == 0}).raise_for_status()
        return process.memory_info().rss / 1e6

    with common.worker(model) as client, ThreadPoolExecutor(common.MOST_AT_ONCE) as pool:
        start, step = process.memory_info().rss / 1e6, -(-options.requests // MEMORY_READINGS)
        after = list(pool.map(ask, range(options.requests)))
    for first in range(0, len(after), step):
        readings[min(first + step, len(after))] = max(after[first : first + step])
    half = -(-len(after) // 2)
    return {
        "resident_mb_at_start": start,
        "most_resident_mb_up_to_request": readings,
        "growth_from_start": max(after) / start,
        "growth_in_second_half": max(after[-half:]) / max(after[:half]),
    }


class Lane:
    """One case: an engine of its own that is kept at its concurrency, and a clock that goes only while it steps."""

    def __init__(self, engine, requests, at_once):
        self._engine, self._waiting, self._at_once = engine, deque(requests), at_once
        self._generations, self.finished, self.seconds = [], 0, 0

    @property
    def tokens(self):
        return sum(each.generated for each in self._generations)

    def take_turn(self, until_finished):
        started = time.perf_counter()
        while self.finished < until_finished and time.perf_counter() - started < TURN_SECONDS:
            while self._waiting and len(self._generations) - self.finished < self._at_once:
                self._generations.append(self._engine.add(self._waiting.popleft()))
            self.finished += sum(bool(update.finish_reason) for update in self._engine.step().values())
        self.seconds += time.perf_counter() - started


def speed(options, model):
    costs = profiling.measure(model)
    engines = {
        case: Engine(model, common.MOST_AT_ONCE, costs=costs, pacing=costs)
        for case in product(CONCURRENCY, (True, False))
    }
    return {
        path.name: _speed(engines, common.encoded(model, [path], options.limit), options) for path in options.prompts
    }


def _speed(engines, prompts, options):
    def ratio(over, under):
        return median(one / other for one, other in zip(rates[over], rates[under], strict=True))

    if len(prompts) < max(CONCURRENCY) * options.runs:
        raise SystemExit(f"Each run needs {max(CONCURRENCY)} prompts from each file. Raise --limit, or lower --runs.")
    rates, lanes = {case: [] for case in engines}, {}
    for (at_once, speculate), engine in engines.items():
        requests = [common.cold(Request(each, GREEDY, options.max_tokens, speculate=speculate)) for each in prompts]
        lanes[at_once, speculate] = Lane(engine, requests, at_once)
    # Runs follow each other with no pause, or the batch would be part empty for much of each.
    for run in range(1, options.runs + 1):
        due, before = (
            len(prompts) * run // options.runs,
            {case: (lane.tokens, lane.seconds) for case, lane in lanes.items()},
        )
        # The one that is furthest behind goes next, so that all meet the same drift in the machine's speed.
        while unfinished := [lane for lane in lanes.values() if lane.finished < due]:
            min(unfinished, key=lambda lane: lane.tokens).take_turn(due)
        for case, (tokens, seconds) in before.items():
            rates[case].append((lanes[case].tokens - tokens) / (lanes[case].seconds - seconds))
    return {
        "concurrency": {
            n: {"speculative": rates[n, True], "plain": rates[n, False], "over_plain": ratio((n, True), (n, False))}
            for n in CONCURRENCY
        },
        "eight_over_one": ratio((8, True), (1, True)),
        "eight_over_one_plain": ratio((8, False), (1, False)),
    }


def prefix(options, model):
    """The second request has another question after the same prefix."""
    engine, text = common.serving_engine(model), cycle(chain(*common.encoded(model, options.prompts, None)))
    pairs = []
    for turn in range(options.runs):
        shared = list(islice(text, PREFIX_TOKENS))
        prompts = [shared + list(islice(text, QUESTION_TOKENS)) for _ in range(2)]
        pairs.append(common.run(engine, [Request(each, GREEDY, 2, cache_salt=str(turn)) for each in prompts]))
    return {
        "cold_seconds": median(first.first_seconds for first, _ in pairs),
        "warm_seconds": median(second.first_seconds for _, second in pairs),
        "cached_tokens": min(second.progress.cached_tokens for _, second in pairs),
        "sooner": median(first.first_seconds / second.first_seconds for first, second in pairs),
    }


def missed(report):
    for name, figures in report.get("speed", {}).items():
        for at_once, each in figures["concurrency"].items():
            if each["over_plain"] < LEAST_OVER_PLAIN:
                yield f"{name}, {at_once} at once: speculation runs at {each['over_plain']:.3f} of plain decoding"
        if figures["eight_over_one"] < LEAST_EIGHT_OVER_ONE:
            yield f"{name}: 8 at once give only {figures['eight_over_one']:.3f} times the tokens a second of one"
    if "prefix" in report and report["prefix"]["sooner"] < LEAST_SOONER:
        yield f"a repeated prefix brings the first token only {report['prefix']['sooner']:.2f} times sooner"
    if used := report.get("memory"):
        if used["growth_from_start"] > MOST_GROWTH_FROM_START:
            yield f"memory grew to {used['growth_from_start']:.3f} times its size at the start"
        if used["growth_in_second_half"] > MOST_GROWTH_IN_SECOND_HALF:
            yield f"memory still grew {used['growth_in_second_half']:.3f} times in the second half"


PARTS = {"memory": memory, "speed": speed, "prefix": prefix}  # memory first, before the others can leave it slack

if __name__ == "__main__":
    parser = common.parser(__doc__, runs=5)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--requests", type=common.positive, default=1000, help="along which memory is watched")
    options = parser.parse_args()
    model = common.load(options)
    report = {name: part(options, model) for name, part in PARTS.items() if name in options.parts}
    common.finish(options, model, report, missed(report))
