"""Drafts that are copied from a request's own text, or from its prediction."""

import random
from dataclasses import replace
from itertools import count
from unittest.mock import Mock

import pytest

from draftline_inference.engine.draft_length import PassCosts
from draftline_inference.engine.engine import Engine
from draftline_inference.engine.grammar import Grammar
from draftline_inference.engine.proposers.copying import MOST_COPIED, Matcher
from draftline_inference.engine.request import GREEDY, Request, SamplingParams
from tests.inference import tiny
from tests.inference.serving import ASK, METERED, serving

FREE_ROWS = PassCosts(rows=[1, 64], passes=[8.0, 8.0], position=0, drafter=1, block_row=0)


def offer(prompt, answer, prediction=b"", most=6):
    matcher = Matcher(list(prediction), list(prompt))
    matcher.follow([*prompt, *answer])
    return matcher.offer(most)


@pytest.mark.parametrize(
    ("prompt", "answer", "prediction", "copied", "proposer"),
    [
        (b"one two; no twins at all", b"one tw", b"", b"o; no ", "copy"),  # the longest match
        (b"ab1 ab2 ", b"ab", b"", b"2 ab2 ", "copy"),  # the latest of equals
        (b"?", b"xyzx", b"", b"yzxyzx", "copy"),  # round again
        (b"a cat", b"a", b"a dog a rat", b" dog a", "prediction"),  # from its start
        (b"red fox", b"my red", b"a red hen", b" hen", "prediction"),  # it is found again, and has an end
        (b"the red fox", b"my the red", b"a red hen", b" foxmy", "copy"),
    ],
)
def test_a_copy_follows_the_best_match(prompt, answer, prediction, copied, proposer):
    draft = offer(prompt, answer, prediction).draft(6)
    assert (bytes(draft.tokens), draft.proposer) == (copied, proposer)


def test_a_prediction_with_a_long_block_twice_is_followed_to_its_end():
    block = bytes(range(50)) * 6
    prediction = block + b"one" + block + b"two"
    assert bytes(offer(b"?", prediction[:-3], prediction).draft(6).tokens) == b"two"


def test_nothing_is_offered_without_a_match_or_past_a_predictions_end():
    assert offer(b"abc", b"d") is offer(b"abc", b"xyz", b"xyz") is None


def test_a_copy_is_trusted_by_its_match_its_rivals_and_the_answers_record():
    text = bytes(range(100))
    short, long = (offer(text, text[50 - length : 50]).survival for length in (2, 20))
    assert short[0] < long[0] and long == sorted(long, reverse=True)
    assert offer(text + text[48:50] + b"!", text[48:50]).survival[0] == short[0] / 2
    erratic = b"".join(text[start : start + 4] for start in range(60, 100, 5))
    assert offer(text, erratic + text[30:50]).survival[0] < long[0]


def test_the_longest_match_is_found_however_the_answer_comes():
    rng = random.Random(0)
    for _ in range(30):
        prompt, answer = (rng.choices(range(3), k=size) for size in (5, 40))
        matcher, text = Matcher([], prompt), prompt + answer
        for end in (*sorted(rng.sample(range(6, len(text)), 4)), len(text)):
            matcher.follow(text[:end])
        places = [(n, at) for n in range(1, 33) for at in range(n, len(text)) if text[at - n : at] == answer[-n:]]
        assert matcher.offer(1).draft(1).tokens == [text[max(places)[1]]]


@pytest.mark.parametrize("has_drafter", [True, False], ids=["beside the drafter", "with none"])
@pytest.mark.parametrize("sampling", [GREEDY, SamplingParams(seed=1)], ids=["greedy", "seeded"])
def test_a_prediction_changes_no_text_and_may_pass_a_blocks_length(tiny_model, sampling, has_drafter):
    model, request = tiny_model if has_drafter else replace(tiny_model, drafter=None), Request([1, 2], sampling, 100)
    [plain] = tiny.answers(Engine(model), replace(request, speculate=False))
    predictions = plain, [*plain[:40], 9, 9, 9, *plain[45:]], plain[::-1]
    finished = [tiny.run(Engine(model, costs=FREE_ROWS), replace(request, prediction=each))[0] for each in predictions]
    assert [generation.answer for generation, _ in finished] == [plain] * 3
    right, edited, wrong = (updates[-1].speculation for _, updates in finished)
    assert right.proposers["prediction"] == (4, 95, 95) and right.histogram[MOST_COPIED] == 3
    assert 80 < edited.proposers["prediction"].accepted < edited.proposers["prediction"].drafted
    assert wrong.steps > edited.steps
    for each in right, edited, wrong:
        assert 1 + each.steps + sum(own.accepted for own in each.proposers.values()) == 100


def test_one_requests_text_is_never_anothers_draft(tiny_model):
    model, request = replace(tiny_model, drafter=None), Request([1, 2], GREEDY, 30)
    [(first, alone)] = tiny.run(engine := Engine(model, costs=FREE_ROWS), request)
    _, (_, beside) = tiny.run(engine, Request(first.tokens, GREEDY, 30, prediction=first.answer), request)
    assert beside == alone


def test_beside_another_caller_a_copy_is_kept_to_a_share_of_the_step(tiny_model):
    costs, request = replace(FREE_ROWS, rows=[1, 40, 64], passes=[8.0, 8.0, 134.0]), Request([1, 2], GREEDY, 60)
    predicted = replace(request, prediction=tiny.answers(Engine(tiny_model), request)[0])

    def longest(salt):
        neighbour = replace(request, speculate=False, cache_salt=salt)
        (_, updates), _ = tiny.run(Engine(replace(tiny_model, drafter=None), costs=costs), predicted, neighbour)
        return len(updates[-1].speculation.histogram) - 1

    assert (longest(""), longest("another")) == (MOST_COPIED, 6)


def test_that_share_counts_the_time_that_sampling_takes(tiny_model, monkeypatch):
    request, model = Request([1, 2], GREEDY, 60), replace(tiny_model, drafter=None)
    predicted = replace(request, prediction=tiny.answers(Engine(model), request)[0])
    monkeypatch.setattr("time.thread_time", count(step=100).__next__)
    engine = Engine(model, costs=FREE_ROWS, pacing=FREE_ROWS)
    (_, updates), _ = tiny.run(engine, predicted, replace(request, speculate=False, cache_salt="another"))
    assert len(updates[-1].speculation.histogram) - 1 == 3


def test_an_evicted_answer_keeps_its_matches_and_its_text(tiny_model, monkeypatch):
    requests, made = [Request([first] * 9, GREEDY, 100) for first in range(2)], Mock(wraps=Matcher)
    expected = tiny.answers(Engine(tiny_model), *requests)
    monkeypatch.setattr("draftline_inference.engine.proposers.copying.Matcher", made)
    engine, evicted = Engine(tiny_model, cache_tokens=160, costs=FREE_ROWS), False
    generations = [engine.add(replace(each, prediction=own)) for each, own in zip(requests, expected, strict=True)]
    while engine.busy:
        engine.step()
        evicted |= any(each.generated > 1 for each in engine.scheduler.waiting)
    assert evicted and made.call_count == 2
    assert [each.answer for each in generations] == expected


@pytest.mark.parametrize("change", [{"speculate": False}, {"sampling": SamplingParams(0, relaxed_top_k=5)}])
def test_nothing_is_copied_with_speculation_off_or_relaxed(tiny_model, change):
    request = replace(Request([1, 2], GREEDY, 30), **change)
    [answer] = tiny.answers(Engine(tiny_model), request)
    [(_, updates)] = tiny.run(Engine(tiny_model, costs=FREE_ROWS), replace(request, prediction=answer))
    assert set(updates[-1].speculation.proposers) <= {"drafter"}


@pytest.mark.parametrize("sampling", [GREEDY, SamplingParams()], ids=["greedy", "sampled"])
def test_a_copy_that_the_grammar_forbids_is_an_ordinary_rejection(ending_model, sampling):
    encode, grammar = ending_model.tokenizer.encode, Grammar.compile("start: /[ab]{12}/", ending_model.token_table)
    sampling = replace(sampling, logit_bias={encode("a")[0]: 99})
    request = Request([1], sampling, grammar=grammar, prediction=encode("aaaaaa<end>aX"))
    [(generation, updates)] = tiny.run(Engine(ending_model, costs=FREE_ROWS), request)
    assert generation.answer == encode("a" * 12 + "<end>")
    assert updates[-1].speculation.proposers["prediction"].accepted == 5


def test_the_worker_reports_a_predictions_tokens_and_marks_its_text(tiny_model):
    letter = {"logit_bias": {tiny_model.tokenizer.encode("a")[0]: 100}, "speculation": {"mode": "exact", "marks": True}}
    parts = [{"type": "text", "text": text} for text in ("aaaaa", "aaXYZ")]
    bad = "a", {"type": "content"}, {"type": "file", "content": "a"}, {"type": "content", "content": [{"type": "x"}]}
    with serving(tiny_model, FREE_ROWS) as worker:
        *chunks, totals = worker.events(ASK | METERED | letter | {"prediction": {"type": "content", "content": parts}})
        endless = worker.post(ASK | letter | {"prediction": {"type": "content", "content": "a" * 60_000}}).json()
        refusals = [worker.post(ASK | {"prediction": each}) for each in bad]
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
    assert "".join(delta["content"] for delta in deltas) == "a" * 16 == endless["choices"][0]["message"]["content"]
    marked = [(each["proposer"], each["accepted_text"]) for each in deltas if "proposer" in each]
    assert marked == [("prediction", "a" * 6), ("copy", "a" * 6)]
    details = totals["usage"]["completion_tokens_details"]
    assert details == {"accepted_prediction_tokens": 6, "rejected_prediction_tokens": 6}  # "XYZ" is tried twice
    assert totals["metrics"]["speculative_decoding"]["proposers"]["copy"] == {"steps": 1, "drafted": 6, "accepted": 6}
    assert [(each.status_code, each.json()["error"]["param"]) for each in refusals] == [(400, "prediction")] * 4
