"""No caller slows another much. The scheduler runs on a simulated clock, and the engine's tests count steps."""

import json
import os
import threading
from collections import defaultdict
from dataclasses import replace
from itertools import count, pairwise

import psutil
import pytest
import requests

from draftline_inference.engine.draft_length import PassCosts
from draftline_inference.engine.engine import Engine
from draftline_inference.engine.generation import Generation
from draftline_inference.engine.grammar import Grammar
from draftline_inference.engine.model import load_model
from draftline_inference.engine.request import GREEDY, Request, SamplingParams
from draftline_inference.engine.sampling import Draft
from draftline_inference.engine.scheduler import Scheduler
from draftline_inference.networks.cache import PAGE_TOKENS
from draftline_inference.text.stream import Detokenizer, TextStream
from draftline_inference.worker import intake, large_bodies
from tests.inference import tiny
from tests.inference.serving import ASK, CHAT, COMPLETIONS, KEY, serving
from tests.support.waiting import wait_until

# In milliseconds, as measured for SmolLM2-135M on two cores.
COSTS = PassCosts([1, 3, 8, 64], [11, 12.4, 28, 225], position=0.0013, drafter=2.3, block_row=0.4)
LAYERS = 30


class Simulation:
    def __init__(self, costs=COSTS, cache_tokens=9216):
        self.scheduler = Scheduler(8, cache_tokens // PAGE_TOKENS, 128, costs)
        self.now, self.times, self._first_tokens = 0, defaultdict(list), count(1)

    def add(self, caller, prompt_tokens, max_tokens, arrived=None, **fields):
        request = Request([next(self._first_tokens)] * prompt_tokens, GREEDY, max_tokens, cache_salt=caller, **fields)
        text = TextStream(Detokenizer(lambda _: b"x"), ())
        generation = Generation(request, None, text, end_tokens=frozenset(), context_length=8192, block_size=1)
        self.scheduler.add(generation)
        self.times[generation].append(self.now if arrived is None else arrived)
        return generation

    def step(self, arrival=None):
        """One pass. `arrival` is the caller of a request that comes as it begins."""
        plan = self.scheduler.schedule()
        positions = sum(rows * each.computed for each, rows in plan.scheduled.items())
        took = COSTS.of_pass(sum(plan.scheduled.values()), positions)
        if arrival and plan.is_interruptible and self.scheduler.pacer.gives_way_to(arrival):
            self.scheduler.pacer.note_interruption()
            self.now += took / LAYERS
            return
        self.now += took
        for each, rows in plan.scheduled.items():
            each.computed += rows
            self.scheduler.publish(each, each.computed)
            if not each.uncomputed:
                self.times[each].append(self.now)
                if each.extend([1], Draft()).finish_reason:
                    self.scheduler.remove(each)

    def finish(self, generation, meanwhile=lambda: None):
        """Its waits: for the first token, and then between tokens."""
        for _ in range(20_000):
            if generation not in self.scheduler.running + self.scheduler.waiting:
                return [later - earlier for earlier, later in pairwise(self.times[generation])]
            meanwhile()
            self.step()
        raise AssertionError("it never ended")

    def ask(self, caller="neighbour", prompt_tokens=40, max_tokens=12):
        arrived = self.now
        if self.scheduler.running:
            self.step(arrival=caller)
        return self.finish(self.add(caller, prompt_tokens, max_tokens, arrived))


@pytest.mark.parametrize(
    "nuisance",
    [[(7800, 50)], [(8150, 40)], [(7800, 5)] * 3, [(2250, 20)] * 8, [(60, 1)] * 64, [(100, 1)] * 64, [(10, 300)] * 16],
    ids=["long", "the whole context", "several long", "the whole cache", "short", "longer", "every slot"],
)
def test_a_neighbour_waits_under_three_times_as_long_and_the_other_caller_still_ends(nuisance):
    usual_first, *usual_gaps = Simulation().ask()
    simulation, asked = Simulation(), 0
    for each in nuisance:
        simulation.add("nuisance", *each)
    while simulation.scheduler.running or simulation.scheduler.waiting:
        for _ in range(asked % 12):
            simulation.step()
        first, *gaps = simulation.ask()
        assert first < 3 * usual_first and max(gaps) < 3 * max(usual_gaps)
        asked += 1
        assert asked < 500


@pytest.mark.parametrize("caller", ["its own", "another"])
@pytest.mark.parametrize(
    "lines",
    [[(60, 48)] * 7, [(60, 48)] * 24, [(7800, 50)], [(2250, 20)] * 8],
    ids=["answers", "every slot", "long", "the whole cache"],
)
def test_work_in_the_background_hardly_delays_a_first_token_or_slows_an_answer(lines, caller):
    simulation, (usual_first, *usual_gaps) = Simulation(), Simulation().ask(max_tokens=300)
    background = [simulation.add("its own", *each, is_background=True) for each in lines]
    for _ in range(5):
        for _ in range(12):
            simulation.step()
        first, *gaps = simulation.ask(caller, max_tokens=300)
        assert first < 1.15 * usual_first  # one layer of a long pass
        assert sum(gaps) < 1.2 * sum(usual_gaps)
    for each in background:
        assert len(simulation.finish(each)) == each.request.max_tokens


@pytest.mark.parametrize("others", [(2000, 1), (10, 500)], ids=["prompts", "answers"])
def test_work_in_the_background_is_never_silent_for_long(others):
    simulation = Simulation()
    line = simulation.add("batch", 20, 30, is_background=True)

    def keep_busy():
        while len(simulation.scheduler.running + simulation.scheduler.waiting) < 3:
            simulation.add("live", *others)

    waits = simulation.finish(line, keep_busy)
    assert len(waits) == 30 and max(waits) < 15_000


def test_work_in_the_background_gives_up_its_pages_first_and_takes_nobodys():
    simulation = Simulation(cache_tokens=320)
    line = simulation.add("batch", 60, 200, is_background=True)
    answers = [simulation.add("live", 30, 60) for _ in range(3)]
    lines = [line, simulation.add("other batch", 60, 20, is_background=True)]
    simulation.step()

    def none_is_evicted():
        assert not set(answers) & set(simulation.scheduler.waiting)

    for each in (*answers, *lines):
        assert len(simulation.finish(each, none_is_evicted)) == each.request.max_tokens


@pytest.mark.parametrize("others", [["same"] * 2, [f"caller {n}" for n in range(7)]])
def test_a_short_prompt_does_not_wait_behind_long_ones(others):
    simulation = Simulation()
    for caller in others:
        simulation.add(caller, 7800 if caller == "same" else 1200, 5)
    for _ in range(25):
        simulation.step()
    assert simulation.ask("same")[0] < 2 * Simulation().ask()[0]


@pytest.mark.parametrize("prompt_tokens", [40, 300, 7800])
def test_a_prompt_alone_is_read_as_fast_as_in_fixed_pieces(prompt_tokens):
    paced, fixed = (Simulation(costs).ask(prompt_tokens=prompt_tokens)[0] for costs in (COSTS, None))
    assert paced < 1.02 * fixed  # the costs leave out attention within a pass, which favours large ones


@pytest.mark.parametrize("callers", [lambda _: "long", lambda _: "other", str], ids=["its own", "another", "new"])
@pytest.mark.parametrize("prompt_tokens", [400, 1000])
def test_a_long_prompt_ends_however_many_short_ones_arrive(callers, prompt_tokens):
    simulation, numbers = Simulation(cache_tokens=1024), count()

    def keep_it_full():
        while len(simulation.scheduler.waiting) < 3:
            simulation.add(callers(next(numbers)), 30, 2)

    keep_it_full()
    simulation.step()
    first, *_ = simulation.finish(simulation.add("long", prompt_tokens, 2), keep_it_full)
    assert first < 3 * 8 * Simulation().ask(prompt_tokens=prompt_tokens)[0]  # a third of one slot's share


def test_a_caller_that_streams_one_answer_after_another_keeps_its_turn_for_prompts():
    simulation = Simulation()
    for _ in range(64):
        simulation.add("nuisance", 100, 1)
    simulation.step(), simulation.step()
    waits = [simulation.ask(prompt_tokens=15, max_tokens=60)[0] for _ in range(6)]
    assert simulation.scheduler.waiting and max(waits) < 2 * Simulation().ask(prompt_tokens=15)[0]


def test_a_long_prompt_does_not_take_the_pages_of_a_smaller_callers_answers():
    simulation = Simulation(cache_tokens=8192)
    answers = [simulation.add("neighbour", 100, 60) for _ in range(3)]
    simulation.step()
    long = simulation.add("nuisance", 7900, 1)
    assert max(gap for each in answers for gap in simulation.finish(each)[1:]) < 60
    assert simulation.finish(long)


@pytest.mark.parametrize("behind", ["nobody", "a"])
def test_pacing_interruptions_and_evictions_change_no_text(tiny_target, trained_drafter, kernels, monkeypatch, behind):
    model = load_model(str(tiny_target), str(trained_drafter), "cpu")
    asked = [
        Request(list(range(n, n + length)), SamplingParams(seed=n) if n % 2 else GREEDY, 12, cache_salt=caller)
        for n, (caller, length) in enumerate([("a", 240), ("a", 200), ("a", 9), ("b", 70), ("c", 5), ("b", 150)])
    ]
    expected = [tiny.answers(Engine(model), each)[0] for each in asked]
    asked = [replace(each, is_background=each.cache_salt == behind) for each in asked]
    engine, run = Engine(model, 3, 512, pacing=replace(COSTS, position=0.05)), model.target.run

    passes = count()

    def run_as_one_arrives(*arguments):
        if behind == "nobody" or next(passes) % 3 == 0:  # the background gives way every time
            engine.expect(asked[4])
        return run(*arguments)

    monkeypatch.setattr(model.target, "run", run_as_one_arrives)
    generations = [engine.add(asked[0])]
    assert (engine.step(), generations[0].computed) == ({}, 0)
    for each in asked[1:]:
        generations.append(engine.add(each))
        engine.step()
    for _ in range(1000):
        if engine.busy:
            engine.step()
    assert [each.answer for each in generations] == expected
    assert tiny.answers(engine, *[asked[2]] * 3) == [expected[2]] * 3  # passes of answers are interrupted too
    assert engine.scheduler.cache_usage == 0


@pytest.mark.parametrize("is_evicted", [False, True])
def test_a_slow_grammar_holds_up_only_its_own_answer(ending_model, monkeypatch, is_evicted):
    grammar = Grammar.compile("start: /[a-z]{12}/", ending_model.token_table)
    shaped, plain = Request([1], GREEDY, grammar=grammar, cache_salt="a"), Request([2], GREEDY, 6, cache_salt="b")
    other_shaped = replace(shaped, grammar=Grammar.compile('start: "xy"', ending_model.token_table), cache_salt="b")
    [expected], may_go_on, allowed = tiny.answers(Engine(ending_model), shaped), threading.Event(), Grammar.allowed
    monkeypatch.setattr(Grammar, "allowed", lambda it: (it.lark == grammar.lark and may_go_on.wait(30), allowed(it))[1])
    engine = Engine(ending_model, 2 if is_evicted else 8, pacing=PassCosts([1], [0.001], 0, 0, 0))
    slow = [engine.add(shaped) for _ in range(2)]
    engine.step()
    others = engine.add(plain), engine.add(other_shaped)
    wait_until(lambda: [engine.step() for _ in range(9)] and others[1].generated == 3 and others[0].generated)
    assert [each.answer for each in slow] == [[], []]
    assert (slow[1] in engine.scheduler.waiting) == is_evicted
    may_go_on.set()
    while engine.busy:
        engine.step()
    assert [each.answer for each in slow] == [expected] * 2


def children():
    ours = (each for each in psutil.process_iter(["ppid", "cmdline"]) if each.info["ppid"] == os.getpid())
    return [each for each in ours if large_bodies.__name__ in (each.info["cmdline"] or ())]  # a zombie has none


@pytest.mark.process
def test_a_large_body_is_read_by_a_child_process_and_gets_the_same_answer(ending_model, monkeypatch):
    def post(body, path, padding):
        reply = requests.post(worker.url + path, json.dumps(body) + " " * padding, headers=KEY, timeout=30)
        return reply.status_code, {name: it for name, it in reply.json().items() if name in compared}

    compared, before = ("choices", "error", "tokens"), set(children())
    schema = {"type": "json_object", "schema": {"enum": ["cat", "dog"]}}
    asked = [
        (ASK | {"response_format": schema, "n": 2, "stop": ["x"], "logit_bias": {"5": 3}}, CHAT),
        ({"prompt": ["é and", [1, 2]], "echo": True, "max_tokens": 2, "temperature": 0}, COMPLETIONS),
        (ASK, "/tokenize"),
        (ASK | {"model": "other"}, CHAT),
    ]
    with serving(ending_model) as worker:
        expected = [post(*each, 0) for each in asked]
        assert [status for status, _ in expected] == [200, 200, 200, 404] and set(children()) == before
        assert [post(*each, intake.HUGE_BYTES) for each in asked] == expected
        assert post({"unknown": [[]] * (intake.MAX_BODY_MARKS + 1)}, CHAT, 0)[0] == 413
        [child] = set(children()) - before
        child.kill()
        wait_until(lambda: child.status() == psutil.STATUS_ZOMBIE and child.num_threads() == 1)
        monkeypatch.setattr(large_bodies, "IDLE_SECONDS", 0)
        assert post(*asked[2], intake.LARGE_BYTES) == expected[2]
        wait_until(lambda: set(children()) <= before, "the child to end")


def test_a_huge_body_that_stalls_loses_its_turn(worker, monkeypatch):
    monkeypatch.setattr(intake, "READ_SECONDS", 0.05)
    with worker.start(ASK) as connection:
        connection.getresponse().read()
        headers = KEY | {"content-length": str(2 * intake.HUGE_BYTES)}
        connection.request("POST", CHAT, b" " * (intake.HUGE_BYTES + 1), headers)
        assert connection.getresponse().status == 408


def test_no_answer_is_evicted_for_a_request_that_still_could_not_start():
    simulation = Simulation(cache_tokens=100 * PAGE_TOKENS)
    theirs = [simulation.add("a", pages * PAGE_TOKENS, 100_000) for pages in (60, 10)]
    while not all(len(simulation.times[each]) > 1 for each in theirs):
        simulation.step()
    waiting = simulation.add("b", 50 * PAGE_TOKENS, 5)
    assert simulation.scheduler.schedule().evicted == []
    assert (simulation.scheduler.running, simulation.scheduler.waiting) == (theirs, [waiting])
