import random
from dataclasses import replace

import pytest

from draftline_inference.engine.engine import Engine
from draftline_inference.engine.model import load_model
from draftline_inference.engine.request import GREEDY, Request, SamplingParams
from tests.inference import tiny

PROMPT = list(range(100))


def cached(engine, request):
    [(_, updates)] = tiny.run(engine, request)
    return updates[-1].cached_tokens


def test_a_warm_prefix_gives_the_same_text_and_the_same_drafts(tiny_model):
    engine, request = Engine(tiny_model), Request(PROMPT, GREEDY, 40)
    [(_, cold)], [(_, warm)] = (tiny.run(engine, request) for _ in range(2))
    assert [each.cached_tokens for each in (cold[0], warm[0])] == [0, 96]
    assert [replace(each, cached_tokens=0) for each in warm] == cold


def test_only_the_same_tokens_under_the_same_salt_are_shared(tiny_model):
    engine, request = Engine(tiny_model), Request(PROMPT, GREEDY, 2, cache_salt="mine")
    tiny.run(engine, request)
    others = {
        0: [{"cache_salt": "theirs"}, {"prompt": [9, *PROMPT[1:]]}, {"prompt": PROMPT[32:]}, {"prompt_logprobs": 0}],
        32: [{"prompt": [*PROMPT[:50], 9, *PROMPT[51:]]}, {"prompt": PROMPT[:64]}],  # its last token must be read
        96: [{"prompt": [*PROMPT, 9, 9]}],
    }
    assert {n: [cached(engine, replace(request, **each)) for each in changes] for n, changes in others.items()} == {
        n: [n] * len(changes) for n, changes in others.items()
    }


def test_the_next_turn_finds_the_last_answer_cached(tiny_model):
    engine = Engine(tiny_model)
    [answer] = tiny.answers(engine, Request(PROMPT, GREEDY, 70))
    assert cached(engine, Request([*PROMPT, *answer, 1, 2], GREEDY, 1)) == 160


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.repeat) for seed in (1, 2))])
def test_a_crowded_cache_changes_no_text_and_loses_no_page(tiny_target, trained_drafter, kernels, seed):
    model, rng = load_model(str(tiny_target), str(trained_drafter), "cpu"), random.Random(seed)
    requests = [
        Request(
            PROMPT[: rng.randint(1, 100)] + [rng.randrange(256) for _ in range(rng.randint(0, 40))],
            rng.choice([GREEDY, SamplingParams(seed=number)]),
            rng.randint(1, 90),
            speculate=rng.random() < 0.8,
        )
        for number in range(12)
    ]
    engine = Engine(model, max_running=5, cache_tokens=288)
    leaving = engine.add(Request(PROMPT, GREEDY, 99))
    engine.step(), engine.step()
    engine.drop(leaving)
    alone = [tiny.answers(Engine(model), replace(request, speculate=False))[0] for request in requests]
    assert tiny.answers(engine, *requests) == alone
    assert engine.scheduler.cache_usage == 0


def test_the_worker_reports_cached_tokens_for_each_salt(worker):
    def ask(salt):
        body = {"prompt": PROMPT, "max_tokens": 1, "n": 3, "cache_salt": salt}
        return worker.post(body, "/v1/completions").json()["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert [ask(salt) for salt in "aab"] == [0, 96, 0]


def test_every_full_page_is_kept_however_a_prompt_was_cut_into_passes(tiny_model):
    engine, requests = Engine(tiny_model), [Request(list(range(first, first + 70)), GREEDY, 1) for first in range(3)]
    tiny.run(engine, *requests)
    assert [cached(engine, each) for each in requests] == [64] * 3


def test_a_drafter_that_cannot_catch_up_fails_only_its_own_requests_and_shares_nothing(tiny_model, monkeypatch):
    def exhausted(*_):
        raise MemoryError

    engine, request = Engine(tiny_model), Request(PROMPT, GREEDY, 8)
    with monkeypatch.context() as patch:
        patch.setattr(tiny_model.drafter, "extend_context", exhausted)
        (_, drafted), (_, plain) = tiny.run(engine, request, replace(request, speculate=False))
    assert "MemoryError" in drafted[-1].reason and plain[-1].completion_tokens == 8
    assert cached(engine, request) == 0
