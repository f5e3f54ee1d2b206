"""Adaptive draft lengths."""

from dataclasses import replace
from unittest.mock import patch

import pytest

from draftline_inference.engine import profiling
from draftline_inference.engine.draft_length import BatchShape, DraftBudget, DraftHistory, PassCosts, choose_lengths
from draftline_inference.engine.engine import Engine
from draftline_inference.engine.model import load_model
from draftline_inference.engine.proposers.copying import CopyProposer
from draftline_inference.engine.request import GREEDY, Request, SamplingParams
from tests.inference import tiny

# Eight rows cost no more than one, and each further row costs an eighth of that.
COSTS = PassCosts(rows=[1, 8, 64], passes=[8.0, 8.0, 64.0], position=0, drafter=1, block_row=0)
GOOD, POOR = [0.9, 0.8, 0.7, 0.6], [0.3, 0.1, 0.03, 0.01]


def lengths(costs=COSTS, context=0, **survivals):
    batch = BatchShape(len(survivals), context * len(survivals), len(survivals))
    shares = choose_lengths(survivals, dict.fromkeys(survivals, context), batch, costs, costs.drafter)
    return [length for length, _ in shares.values()]


def test_free_rows_go_to_the_likeliest_drafts_and_dear_ones_to_none():
    assert lengths(a=POOR) == [4]
    assert lengths(a=POOR, b=GOOD) == [2, 4]
    assert lengths(**dict.fromkeys("abcdefgh", POOR)) == [0] * 8
    assert lengths(replace(COSTS, position=0.01), context=4000, a=POOR) == [0]


def drafting_passes(model, costs, *requests):
    """The answers and the drafter's passes, where there is nothing to copy."""
    with (
        patch.object(model.drafter, "propose", wraps=model.drafter.propose) as propose,
        patch.object(CopyProposer, "offers", return_value={}),
    ):
        return tiny.answers(Engine(model, max_running=1, costs=costs), *requests), propose.call_count


@pytest.mark.parametrize("sampling", [GREEDY, SamplingParams(seed=1)], ids=["greedy", "seeded"])
def test_a_drafter_that_guesses_badly_is_rested_but_tried_again(tiny_target, random_drafter, sampling):
    model, request = load_model(str(tiny_target), str(random_drafter), "cpu"), Request([1, 2], sampling, 300)
    (whole, always), (paced, seldom) = (
        drafting_passes(model, each, request) for each in (None, replace(COSTS, drafter=4))
    )
    assert paced == whole
    assert 8 < seldom < always / 5


def test_where_drafts_lose_each_new_request_gets_little_more_than_one_try(tiny_target, random_drafter):
    model = load_model(str(tiny_target), str(random_drafter), "cpu")
    costs = replace(COSTS, drafter=4)  # each try loses half a token's time
    _, passes = drafting_passes(model, costs, *(Request([first], GREEDY, 10) for first in range(60)))
    assert 60 <= passes < 100


def test_one_that_guesses_well_is_never_rested(tiny_model):
    request = Request(tiny_model.tokenizer.encode_chat([{"role": "user", "content": "Count to 5"}]), GREEDY, 16)
    assert drafting_passes(tiny_model, COSTS, request) == drafting_passes(tiny_model, None, request)


def test_the_drafter_is_asked_for_little_more_than_was_verified_last():
    record = DraftHistory()
    reaches = [record.resize(length) or record.block_drafts for length in (4, 0, 3, 6, 12, 5)]
    assert reaches == [6, 3, 6, 12, 24, 7]


def test_a_long_run_of_failed_first_tries_leaves_no_debt_for_better_traffic():
    savings = DraftBudget(tokens=0)
    for _ in range(1000):
        savings.settle(-1.5, was_first_try=True)
    assert not DraftHistory(has_tried=True).should_draft(savings)
    savings.accrue(1)
    assert DraftHistory(has_tried=True).should_draft(savings)


def test_measured_costs_never_fall_as_a_pass_grows(tiny_model):
    costs = profiling.measure(tiny_model)
    assert 0 < costs.of_pass(1, 0) <= costs.of_pass(8, 0) <= costs.of_pass(64, 0) < costs.of_pass(200, 0)
    assert costs.drafter + costs.block_row > 0


def test_relaxed_drafts_are_never_cut(tiny_model):
    request = Request([5], SamplingParams(0, relaxed_top_k=100), 60)
    assert drafting_passes(tiny_model, replace(COSTS, drafter=99), request) == drafting_passes(
        tiny_model, None, request
    )
