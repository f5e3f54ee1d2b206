"""Whether speculative sampling keeps the target's distribution, on a target so small that every answer is counted."""

from collections import Counter

import torch
from scipy.stats import chisquare
from transformers import AutoModelForCausalLM, TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from draftline_inference.engine.engine import Engine
from draftline_inference.engine.request import Request, SamplingParams
from tests.inference import tiny

PROMPT = [3, 1, 4]
TOKENS = 4
SETTINGS = {"temperature": 0.9, "top_k": 4, "top_p": 0.9}


def reference_chances(logits, temperature, top_k, top_p):
    for warper in (TemperatureLogitsWarper(temperature), TopKLogitsWarper(top_k), TopPLogitsWarper(top_p)):
        logits = warper(None, logits)
    return logits.double().softmax(-1)


def exact_chances(target):
    """Of every possible answer, by `transformers`."""
    reference = AutoModelForCausalLM.from_pretrained(target).requires_grad_(False)
    exact = {(): 1.0}
    for _ in range(TOKENS):
        logits = reference(torch.tensor([PROMPT + list(answer) for answer in exact])).logits[:, -1]
        exact = {
            (*answer, token): chance * next_chance
            for (answer, chance), row in zip(exact.items(), reference_chances(logits, **SETTINGS).tolist(), strict=True)
            for token, next_chance in enumerate(row)
            if next_chance
        }
    return exact


def p_value(six_tokens, seeded, costs=None, samples=1000, prediction=()):
    model, exact = six_tokens
    samplings = (SamplingParams(**SETTINGS, seed=n if seeded else None) for n in range(samples))
    requests = [Request(PROMPT, each, TOKENS, prediction=prediction) for each in samplings]
    finished = tiny.run(Engine(model, max_running=32, cache_tokens=1024, seed=0, costs=costs), *requests)
    speculations = [updates[-1].speculation for _, updates in finished]
    assert sum(each.accepted for each in speculations) > samples / 4, "too few drafts are accepted to test anything"
    seen = Counter(tuple(generation.answer) for generation, _ in finished)
    common = [answer for answer, chance in exact.items() if chance * samples >= 5]
    observed, expected = [seen[answer] for answer in common], [exact[answer] * samples for answer in common]
    return chisquare([*observed, samples - sum(observed)], [*expected, samples - sum(expected)]).pvalue
