import numpy as np

from draftline_inference.engine import acceptance
from draftline_inference.engine.engine import Engine
from draftline_inference.engine.model import load_model
from draftline_inference.engine.request import GREEDY, Request, SamplingParams
from tests.inference import tiny


def kept(drafts, top_k, logits=(4.0, 3.0, 2.0, -np.inf)):
    rows = iter(np.array([logits] * (len(drafts) + 1), np.float32))
    return acceptance.accept_relaxed(drafts, rows, top_k, lambda row, _: int(row.argmax()))


def test_a_draft_is_kept_while_it_is_among_the_targets_first_choices():
    assert [kept([1, 2, 1], top_k) for top_k in (1, 2, 3)] == [[0], [1, 0], [1, 2, 1, 0]]
    assert kept([1, 3], top_k=100) == [1, 0]  # what a grammar forbids stays forbidden


def test_it_takes_fewer_passes_and_gives_another_text(tiny_model):
    requests = [
        Request([5], sampling, 60)
        for sampling in (GREEDY, *(SamplingParams(0, relaxed_top_k=k) for k in (1, tiny.VOCABULARY)))
    ]
    (exact, slow), (strictest, _), (relaxed, fast) = tiny.run(Engine(tiny_model), *requests)
    assert strictest.answer == exact.answer != relaxed.answer
    assert len(fast) < len(slow)


def test_blocks_that_run_past_their_pages_do_not_see_each_other(tiny_target, random_drafter):
    model, sampling = (
        load_model(str(tiny_target), str(random_drafter), "cpu"),
        SamplingParams(0, relaxed_top_k=tiny.VOCABULARY),
    )
    requests = [Request(list(range(first, first + 28)), sampling, 4) for first in range(8)]  # each ends with its page
    assert tiny.answers(Engine(model), *requests) == [tiny.answers(Engine(model), each)[0] for each in requests]
