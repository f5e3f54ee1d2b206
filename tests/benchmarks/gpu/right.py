"""Whether the engine's answers are right.

bfloat16 rounds by the shape of a pass, so two right answers may part at a near tie. Each token is therefore judged
on its own: given the text before it, `transformers` must rank it first, or within rounding of the first.
"""

import copy
import logging
import re
from dataclasses import replace
from unittest.mock import patch

import torch

from draftline_inference.core.errors import InferenceError
from draftline_inference.engine.draft_length import PassCosts
from draftline_inference.engine.engine import Engine
from draftline_inference.engine.grammar import Grammar
from draftline_inference.engine.model import load_model
from draftline_inference.engine.request import GREEDY, Failure, Request, SamplingParams
from draftline_inference.networks.cache import PAGE_TOKENS, Span, pages_for
from draftline_inference.training.recipe import Architecture
from tests.benchmarks.gpu.rig import write_drafter
from tests.inference import tiny

CACHE_TOKENS = 1024
LEAST_P_VALUE = 0.001


@torch.inference_mode()
def logits(rig):
    """Ours may be twice as far from float32 as `transformers`' own are, in a prompt, a block or a single row."""
    prompt, exact, their_errors = rig.rounding
    target, pages = rig.model.target, range(pages_for(len(prompt)))
    store, errors = target.new_cache(len(pages)), {}
    passes = {"prompt": (0, 128, 128), "blocks": (128, 144, 8), "single_rows": (144, len(prompt), 1)}
    for name, (start, end, rows) in passes.items():
        hidden = [target.run([Span(prompt[at : at + rows], at, pages)], store).hidden for at in range(start, end, rows)]
        errors[name] = _rms(target.head(torch.cat(hidden)).float() - exact[start:end])
    theirs = _rms(their_errors)
    assert all(each <= 2 * theirs for each in errors.values()), f"errors of {errors}, where transformers has {theirs}"
    return {"rms_error": errors, "transformers_rms_error": theirs, "rms_logit": _rms(exact)}


def greedy_text(rig):
    return _text(rig, [GREEDY] * 4)


def seeded_text(rig):
    return _text(rig, [SamplingParams(seed=seed) for seed in range(4)])


def _text(rig, samplings):
    prompts = [rig.prompt(length) for length in (1, 20, 60, 140)]
    plain = [Request(*each, rig.size.answer_tokens, speculate=False) for each in zip(prompts, samplings, strict=True)]
    drafted = [replace(each, speculate=True) for each in plain]
    finished = []
    for requests in (plain, drafted):
        finished += [tiny.run(_engine(rig), each)[0] for each in requests] + tiny.run(_engine(rig), *requests)
    figures = _judge(rig, finished)
    assert all(updates[-1].speculation.drafted for each, updates in finished if each.request.speculate), "no drafts"
    first, others = finished[: len(plain)], finished[len(plain) :]
    same = sum(each.answer == first[at % len(plain)][0].answer for at, (each, _) in enumerate(others))
    return figures | {"compared_with_plain_and_alone": len(others), "identical": same}


def copied_text(rig):
    """Each is given its own answer as a prediction, so that a step has drafts of several lengths, and accepts some."""
    requests = [Request(rig.prompt(9 + n), SamplingParams(n % 2, seed=n), rig.size.answer_tokens + n) for n in range(3)]
    answers = tiny.answers(_engine(rig), *requests)
    engine = Engine(rig.model, cache_tokens=CACHE_TOKENS, costs=PassCosts([1, 256], [1, 1], 0, 0, 0))
    predicted = [replace(request, prediction=answer) for request, answer in zip(requests, answers, strict=True)]
    # The second time, its passes are recorded as graphs, and the third they are replayed.
    finished = [each for _ in range(3) for each in tiny.run(engine, *predicted)]
    assert engine.stats.accepted, "no copy was accepted"
    return _judge(rig, finished) | {"accepted_drafts": engine.stats.accepted}


def distribution(rig):
    from tests.inference.distribution import exact_chances, p_value  # it needs scipy

    target = tiny.write_target(rig.folder / "six-tokens", vocab_size=6)
    design = Architecture(layers=1, block_size=4, selector_rank=6, shares_key_heads=True)
    drafter = write_drafter(rig.folder / "six-tokens-drafter", target, design, spread=0.1)
    six_tokens = rig.load(target, drafter, "float32"), exact_chances(target)
    p_values = {
        name: float(p_value(six_tokens, name == "seeded", samples=rig.size.samples)) for name in ("unseeded", "seeded")
    }
    assert all(each > LEAST_P_VALUE for each in p_values.values()), f"p-values of {p_values}"
    return {"samples": rig.size.samples, "p_value": p_values}


def eviction(rig):
    """Two requests start in two pages each, and cannot both have a third."""
    engine, evicted = Engine(rig.model, cache_tokens=4 * PAGE_TOKENS), False
    updates = {engine.add(Request(rig.prompt(52, seed), GREEDY, 16)): [] for seed in range(2)}
    while engine.busy:
        for generation, update in engine.step().items():
            updates[generation].append(update)
        evicted |= any(each.generated for each in engine.scheduler.waiting)
    assert evicted, "no request was evicted"
    assert engine.scheduler.cache_usage == 0, "a page was lost"
    return _judge(rig, updates.items())


def prefix_hit(rig):
    engine, request = _engine(rig), Request(rig.prompt(100), GREEDY, rig.size.answer_tokens)
    finished = [tiny.run(engine, each)[0] for each in (request, request, replace(request, cache_salt="another"))]
    figures, cached = _judge(rig, finished), [updates[-1].cached_tokens for _, updates in finished]
    assert cached == [0, 96, 0], f"{cached} tokens were cached when cold, warm and under another salt"
    return figures | {"cached_tokens": cached[1]}


def grammar(rig):
    tokenizer = copy.copy(rig.model.tokenizer)
    tokenizer.end_tokens = frozenset([tiny.END])  # a grammar needs one, and the other checks need answers to run on
    model, pattern = replace(rig.model, tokenizer=tokenizer), "code: [0-9]{3}-(red|green)"
    compiled = Grammar.compile(f"start: /{pattern}/", model.token_table)
    requests = [
        Request(rig.prompt(9), each, 32, grammar=compiled)
        for each in (GREEDY, SamplingParams(), SamplingParams(seed=1))
    ]
    engine = Engine(model, cache_tokens=CACHE_TOKENS)
    texts = [tokenizer.decode(answer) for answer in tiny.answers(engine, *requests)]
    assert all(re.fullmatch(pattern, text) for text in texts), f"{texts} do not match {pattern}"
    return {"texts": texts, "accepted_drafts": engine.stats.accepted}


def out_of_memory(rig):
    """A cache that cannot fit is refused, and a request whose pass runs out of memory fails alone."""
    refusal = ""
    try:
        load_model(str(rig.target_folder), "none", str(rig.device), cache_tokens=10**12)
    except InferenceError as error:
        refusal = str(error)
    assert "GB free" in refusal, "a cache that cannot fit was not refused"

    target, too_large = rig.model.target, Request(rig.prompt(7), GREEDY, 4)
    engine, healthy, read = _engine(rig), Request(rig.prompt(20), GREEDY, rig.size.answer_tokens), target.run

    def hungry_read(spans, *others):
        if any(span.tokens == too_large.prompt for span in spans):
            torch.empty(1 << 50, device=rig.device)  # the device's own allocator raises
        return read(spans, *others)

    with (
        patch.object(target, "run", hungry_read),
        patch.object(logging.getLogger(Engine.__module__), "disabled", True),
    ):
        (_, updates), beside = tiny.run(engine, too_large, healthy)
    assert isinstance(updates[-1], Failure), "the request did not fail"
    assert engine.scheduler.cache_usage == 0, "a page was lost"
    return _judge(rig, [beside, *tiny.run(engine, too_large)]) | {"refusal": refusal, "failure": updates[-1].reason}


def _engine(rig):
    return Engine(rig.model, cache_tokens=CACHE_TOKENS)


def _judge(rig, finished):
    _, _, errors = rig.rounding
    near_tie, gaps = 2 * errors.abs().max().item(), []  # each of two logits may be off by the largest error
    for generation, updates in finished:
        request, answer = generation.request, generation.answer
        assert len(answer) == request.max_tokens, f"an answer ended with {updates[-1]}"
        scores = rig.reference_logits(generation.tokens[:-1])[-len(answer) :].cpu()
        if not generation.sampler.is_greedy:  # a seeded draw is the best score under this noise
            for position, row in enumerate(scores):
                row -= torch.from_numpy(generation.sampler.noise(position)).log()
        gaps.append(scores.amax(1) - scores[range(len(answer)), answer])
    worst = torch.cat(gaps).max().item()
    assert worst <= near_tie, f"a token is {worst:.3f} below transformers' choice, and a near tie is {near_tie:.3f}"
    return {"tokens": sum(map(len, gaps)), "largest_gap": worst, "near_tie": near_tie}


def _rms(values):
    return values.square().mean().sqrt().item()
