import weakref
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM

from draftline_inference.engine.engine import Engine
from draftline_inference.engine.request import GREEDY, Failure, Request
from tests.inference import tiny


@pytest.fixture
def requests(tiny_model):
    chats = [[{"role": "user", "content": f"Count to {number}"}] for number in (1, 5, 12)]
    prompts = [*map(tiny_model.tokenizer.encode_chat, chats), [9], list(range(200))]
    return [Request(prompt, GREEDY, 40) for prompt in prompts]


def test_greedy_text_is_transformers_with_and_without_the_drafter(tiny_target, tiny_model, requests):
    reference = AutoModelForCausalLM.from_pretrained(tiny_target)
    expected = [
        reference.generate(torch.tensor([request.prompt]), max_new_tokens=40, do_sample=False)[0, -40:].tolist()
        for request in requests
    ]
    engine = Engine(tiny_model)
    finished = tiny.run(engine, *requests)
    assert [generation.answer for generation, _ in finished] == expected
    assert tiny.answers(engine, *(replace(request, speculate=False) for request in requests)) == expected
    speculations = [updates[-1].speculation for _, updates in finished]
    assert 0 < sum(each.accepted for each in speculations) < sum(each.drafted for each in speculations)
    assert all(1 + each.steps + each.accepted == 40 for each in speculations)


def test_a_request_gets_the_same_drafts_alone_and_in_a_batch(tiny_model, requests):
    alone = [tiny.run(Engine(tiny_model), request)[0][1] for request in requests]
    assert [updates for _, updates in tiny.run(Engine(tiny_model, cache_tokens=1024), *requests)] == alone


def test_several_requests_advance_in_each_step(tiny_model, requests):
    engine = Engine(tiny_model)
    generations = {engine.add(request) for request in requests[:3]}
    assert set(engine.step()) == set(engine.step()) == generations


def test_an_evicted_request_resumes_with_the_same_text(tiny_model, requests):
    long = [replace(request, max_tokens=150) for request in requests[:2]]
    engine = Engine(tiny_model, cache_tokens=256)
    generations, evicted = [engine.add(request) for request in long], False
    while engine.busy:
        engine.step()
        evicted |= any(waiting.generated for waiting in engine.scheduler.waiting)
    assert evicted
    assert [generation.answer for generation in generations] == tiny.answers(Engine(tiny_model), *long)


@pytest.mark.parametrize("room", [1, 3])
def test_an_answer_ends_at_the_context(tiny_model, room):
    [(_, updates)] = tiny.run(Engine(tiny_model), Request([7] * (tiny_model.context_length - room), GREEDY))
    assert (updates[-1].completion_tokens, updates[-1].finish_reason) == (room, "length")


def test_a_request_that_breaks_the_pass_takes_no_other_with_it(tiny_model, requests):
    engine = Engine(tiny_model)
    healthy = engine.add(requests[0])
    engine.step()
    no_such_token = engine.add(Request([10**6], GREEDY))
    assert isinstance(engine.step()[no_such_token], Failure)
    while engine.busy:
        engine.step()
    assert [healthy.answer] == tiny.answers(engine, requests[0])


def test_a_pass_that_runs_out_of_memory_frees_its_tensors_before_each_tries_alone(tiny_model, requests, monkeypatch):
    read, held = tiny_model.target.run, weakref.WeakSet()

    def read_if_there_is_room(spans, *others):
        held.add(working_memory := torch.zeros(1))
        if len(spans) > 1 or len(held) > 1:
            raise torch.OutOfMemoryError(working_memory.shape)
        return read(spans, *others)

    expected = tiny.answers(Engine(tiny_model), *requests[:2])
    monkeypatch.setattr(tiny_model.target, "run", read_if_there_is_room)
    assert tiny.answers(Engine(tiny_model), *requests[:2]) == expected


def test_a_request_that_fails_in_sampling_takes_no_other_with_it(tiny_model, requests):
    broken = replace(requests[0], sampling=replace(GREEDY, temperature=1, seed="not a number"))
    (_, updates), (healthy, _) = tiny.run(Engine(tiny_model), broken, requests[1])
    assert isinstance(updates[-1], Failure)
    assert [healthy.answer] == tiny.answers(Engine(tiny_model), requests[1])


def test_a_prompt_that_is_read_again_after_an_eviction_is_scored_once(tiny_model):
    scored = Request(list(range(200)), GREEDY, 0, prompt_logprobs=0)
    [(_, [alone])] = tiny.run(Engine(tiny_model), scored)
    engine = Engine(tiny_model, cache_tokens=256)
    engine.add(Request([1] * (33 - tiny_model.drafter.config.dflash.block_size), GREEDY, 20))
    generation, evicted = engine.add(scored), False
    while not (update := engine.step().get(generation)):
        evicted |= generation in engine.scheduler.waiting and bool(generation.prompt_logprobs)
    assert evicted
    expected = [each.logprob for each in alone.prompt_logprobs]
    assert [each.logprob for each in update.prompt_logprobs] == pytest.approx(expected, abs=1e-3)
