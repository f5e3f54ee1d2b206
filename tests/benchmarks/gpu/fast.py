"""How long the engine's steps take, beside `transformers` and the memory's own limit. Each figure is a median."""

import statistics
import time
from unittest.mock import patch

import torch
from transformers import StaticCache

from draftline_inference.engine.engine import Engine
from draftline_inference.engine.request import GREEDY, Request, SamplingParams, StepOutput
from draftline_inference.networks import graphs
from tests.inference import tiny

WARM_UP_STEPS = 2
SAMPLINGS = {"greedy": GREEDY, "sampled": SamplingParams()}


def steps(rig):
    """Random weights accept nothing, so there is no speed-up to report: only the acceptance length that breaks even."""
    size, most = rig.size, max(rig.size.requests)
    # One engine, with room for every prompt with and without the drafter, so that none is read a third time.
    engine = Engine(rig.model, most, cache_tokens=2 * most * (size.context_tokens + 64), seed=0)
    figures = {}
    for count in size.requests:
        prompts = [rig.prompt(size.context_tokens + 1, seed) for seed in range(count)]
        for name, sampling in SAMPLINGS.items():
            plain, verify = (
                _step_ms(rig, engine, [Request(prompt, sampling, speculate=on) for prompt in prompts])
                for on in (False, True)
            )
            figures.setdefault(str(count), {})[name] = {
                "plain_ms": plain,
                "draft_and_verify_ms": verify,
                "break_even_acceptance_length": round(verify / plain, 2),
            }
    return {"context_tokens": size.context_tokens, "block_size": size.drafter.block_size, "requests": figures}


def _step_ms(rig, engine, requests):
    generations = [engine.add(request) for request in requests]
    drafts = sum(each.block_size - 1 for each in generations)

    def step():
        before, updates = engine.stats.drafted, engine.step()
        assert sum(isinstance(each, StepOutput) for each in updates.values()) == len(requests), "a request got no token"
        assert engine.stats.drafted - before == drafts, "a step did not verify whole blocks"

    try:
        while engine.busy and not all(each.generated for each in generations):
            engine.step()
        with patch.object(graphs.logger, "warning", side_effect=AssertionError("a graph could not be recorded")):
            return _median_ms(rig, step, rig.size.timed_steps)
    finally:
        for each in generations:
            engine.drop(each)


def prefill(rig):
    length = rig.size.prefill_tokens
    engine = Engine(rig.model, cache_tokens=2 * length)
    requests = (Request(rig.prompt(length, seed), GREEDY, 1) for seed in range(WARM_UP_STEPS + 3))
    ours = _median_ms(rig, lambda: tiny.answers(engine, next(requests)), 3)
    tokens = torch.tensor([rig.prompt(length)], device=rig.device)
    theirs = _median_ms(rig, lambda: rig.reference(tokens, logits_to_keep=1), 3)
    return {
        "prompt_tokens": length,
        "tokens_per_second": round(1000 * length / ours),
        "transformers_tokens_per_second": round(1000 * length / theirs),
    }


def transformers_steps(rig):
    """Greedy, with a static cache, and not compiled: that would take most of the ten minutes."""
    was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(True)  # torch's default, which the engine turns off
    try:
        figures = {str(count): {"plain_ms": _transformers_ms(rig, count)} for count in rig.size.requests}
    finally:
        torch.backends.cuda.enable_cudnn_sdp(was_enabled)
    for count, ours in _our_steps(rig).items():
        figures[count]["our_sampled_speed_over_it"] = round(figures[count]["plain_ms"] / ours["sampled"]["plain_ms"], 2)
    return {"requests": figures}


def _our_steps(rig):
    return rig.results["fast.steps"].get("requests", {})


@torch.no_grad()
def _transformers_ms(rig, count):
    length = rig.size.context_tokens
    cache = StaticCache(rig.reference.config, max_cache_len=length + 32)
    tokens = torch.tensor([rig.prompt(length, seed) for seed in range(count)], device=rig.device)

    def step():
        nonlocal tokens
        tokens = rig.reference(tokens, past_key_values=cache, logits_to_keep=1).logits.argmax(-1)

    step()
    return _median_ms(rig, step, rig.size.timed_steps)


def weights_read(rig):
    """As many bytes as a step reads. An eighth of them, read eight times, spares a third copy of the model."""
    size = sum(each.nbytes for name, each in rig.reference.named_parameters() if "embed_tokens" not in name)
    eighth = torch.rand(size // 8 // torch.float32.itemsize, device=rig.device)
    milliseconds = _median_ms(rig, lambda: [eighth.sum() for _ in range(8)], rig.size.timed_steps)
    figures = {"bytes": size, "ms": milliseconds, "gb_per_second": round(size / milliseconds / 1e6, 1)}
    if alone := _our_steps(rig).get("1"):
        figures["share_reached_by_a_plain_step"] = round(milliseconds / alone["greedy"]["plain_ms"], 3)
    return figures


def _median_ms(rig, work, repeats):
    seconds = []
    for _ in range(WARM_UP_STEPS + repeats):
        rig.synchronize()
        started = time.perf_counter()
        work()
        rig.synchronize()
        seconds.append(time.perf_counter() - started)
    return round(1000 * statistics.median(seconds[WARM_UP_STEPS:]), 3)
