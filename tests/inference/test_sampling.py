from dataclasses import replace

import numpy as np
import pytest
import torch

from draftline_inference.engine import acceptance
from draftline_inference.engine.draft_length import PassCosts
from draftline_inference.engine.engine import Engine
from draftline_inference.engine.model import load_model
from draftline_inference.engine.request import GREEDY, Request, SamplingParams
from draftline_inference.engine.sampling import probabilities
from tests.inference import tiny
from tests.inference.distribution import PROMPT, exact_chances, p_value, reference_chances

COSTS = PassCosts(rows=[1, 64, 999], passes=[9, 9, 40], position=0, drafter=0, block_row=0)


@pytest.fixture(scope="module")
def six_tokens(tmp_path_factory):
    """With so few tokens a random drafter is often right, and every possible answer can be counted."""
    target = tiny.write_target(tmp_path_factory.mktemp("target"), vocab_size=6)
    dflash = {"mask_token_id": 5, "selector_top_k": 5, "output_multiplier": 0.3}
    drafter = tiny.write_drafter(tmp_path_factory.mktemp("drafter"), dflash, vocab_size=6)
    return load_model(str(target), str(drafter), "cpu"), exact_chances(target)


@pytest.mark.parametrize("seeded", [False, True])
def test_speculative_sampling_keeps_the_targets_distribution(six_tokens, seeded):
    assert p_value(six_tokens, seeded) > 0.01


def test_so_it_does_when_drafts_are_cut_to_what_pays(six_tokens):
    assert p_value(six_tokens, False, COSTS) > 0.01


def test_so_it_does_when_every_draft_is_copied(six_tokens):
    model, exact = six_tokens
    assert p_value((replace(model, drafter=None), exact), False, COSTS, prediction=max(exact, key=exact.get)) > 0.01


def test_the_same_test_fails_a_rule_that_always_accepts(six_tokens, monkeypatch):
    def always_accept(drafts, _, target_chances, uniforms):
        return [*drafts, acceptance.draw(list(target_chances)[-1], next(uniforms))]

    monkeypatch.setattr(acceptance, "accept_by_rejection", always_accept)
    assert p_value(six_tokens, seeded=False) < 1e-9


def test_a_rejection_draws_from_what_the_draft_left_uncovered():
    p, q = np.array([0.1, 0.5, 0.4]), np.array([0.4, 0.6, 0.0])
    assert acceptance.accept_by_rejection([0], iter([q]), iter([p, p]), iter([0.26, 0.0])) == [2]
    assert acceptance.accept_by_rejection([0], iter([q]), iter([p, p]), iter([0.24, 0.3])) == [0, 1]


@pytest.mark.parametrize(("temperature", "top_k", "top_p"), [(1.0, 999, 1.0), (0.3, 999, 0.8), (2.0, 40, 0.95)])
def test_the_distribution_is_trimmed_as_transformers_trims_it(temperature, top_k, top_p):
    logits = torch.randn(1, 500, generator=torch.Generator().manual_seed(0)) * 3
    ours = probabilities(logits[0].numpy(), SamplingParams(temperature, top_p, top_k))
    np.testing.assert_allclose(ours, reference_chances(logits, temperature, top_k, top_p)[0], atol=1e-6)


@pytest.mark.parametrize(
    "sampling", [SamplingParams(temperature=1e-9), SamplingParams(top_p=0), SamplingParams(top_k=1, seed=-1)]
)
def test_extreme_settings_come_out_greedy(tiny_model, sampling):
    extreme, greedy = tiny.answers(Engine(tiny_model), Request([5], sampling, 20), Request([5], GREEDY, 20))
    assert extreme == greedy


def test_a_seed_gives_one_text_with_and_without_the_drafter(six_tokens):
    engine = Engine(six_tokens[0])
    (seeded, updates), (other_seed, _) = tiny.run(
        engine, *(Request(PROMPT, SamplingParams(seed=n), 60) for n in (7, 8))
    )
    assert updates[-1].speculation.accepted > 0
    assert tiny.answers(engine, Request(PROMPT, SamplingParams(seed=7), 60, speculate=False)) == [seeded.answer]
    assert seeded.answer != other_seed.answer
