"""Bias and penalties, against a loop that works out one token at a time."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, MinPLogitsWarper, RepetitionPenaltyLogitsProcessor

from draftline_inference.engine.engine import Engine
from draftline_inference.engine.logits_processors import LogitsProcessors
from draftline_inference.engine.request import GREEDY, Request, SamplingParams
from draftline_inference.engine.sampling import probabilities
from tests.inference import tiny

SETTINGS = [
    {"frequency_penalty": 0.7},
    {"presence_penalty": -1.5},
    {"repetition_penalty": 1.6},
    {"logit_bias": {9: 2.5, 200: 2.0}, "frequency_penalty": -0.1, "repetition_penalty": 1.2},
]


@pytest.fixture
def prompts(tiny_model):
    return [tiny_model.tokenizer.encode_chat([{"role": "user", "content": f"Count to {n}"}]) for n in (1, 5, 12)]


def one_at_a_time(reference, prompt, sampling):
    answer = []
    for _ in range(24):
        tokens = torch.tensor([prompt + answer])
        logits = reference(tokens).logits[:, -1]
        for token, bias in sampling.logit_bias.items():
            logits[0, token] += bias
        logits = RepetitionPenaltyLogitsProcessor(sampling.repetition_penalty)(tokens, logits)[0]
        for token, count in Counter(answer).items():
            logits[token] -= count * sampling.frequency_penalty + sampling.presence_penalty
        answer.append(int(logits.argmax()))
    return answer


@pytest.mark.parametrize("settings", SETTINGS)
def test_greedy_text_is_the_references_and_seeded_text_ignores_the_drafter(tiny_target, tiny_model, prompts, settings):
    reference, engine = AutoModelForCausalLM.from_pretrained(tiny_target).requires_grad_(False), Engine(tiny_model)
    greedy, seeded = (
        SamplingParams(temperature=0, **settings),
        SamplingParams(temperature=0.3, seed=3, min_p=0.1, **settings),
    )
    requests = [Request(prompt, sampling, 24) for sampling in (greedy, seeded) for prompt in prompts]
    finished = tiny.run(engine, *requests)
    answers = [generation.answer for generation, _ in finished]
    assert sum(updates[-1].speculation.accepted for _, updates in finished) > 0
    assert answers == tiny.answers(engine, *(replace(request, speculate=False) for request in requests))
    assert answers[:3] == [one_at_a_time(reference, prompt, greedy) for prompt in prompts]
    assert answers[:3] != tiny.answers(engine, *(Request(prompt, GREEDY, 24) for prompt in prompts))


def test_penalties_count_the_drafts_before_each_position():
    processors = LogitsProcessors(Request([0], SamplingParams(frequency_penalty=1, presence_penalty=0.5)), 3)
    rows = processors.process([2, 2], np.zeros((3, 3), np.float32))
    assert [row.tolist() for row in rows] == [[0, 0, 0], [0, 0, -1.5], [0, 0, -2.5]]


def test_min_p_trims_as_transformers_does():
    logits = torch.randn(1, 500, generator=torch.Generator().manual_seed(0)) * 3
    expected = MinPLogitsWarper(0.05)(None, logits / 2).softmax(-1)[0]
    np.testing.assert_allclose(
        probabilities(logits[0].numpy(), SamplingParams(temperature=2, min_p=0.05)), expected, atol=1e-6
    )


@pytest.mark.parametrize("penalty", [1e-320, 1e308])
def test_an_extreme_repetition_penalty_still_gives_an_answer(tiny_model, prompts, penalty):
    [answer] = tiny.answers(
        Engine(tiny_model), Request(prompts[0], SamplingParams(seed=0, repetition_penalty=penalty), 8)
    )
    assert {token in prompts[0] for token in answer} == {penalty < 1}
