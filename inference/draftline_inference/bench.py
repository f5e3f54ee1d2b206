"""Plain against speculative decoding: greedy, one request at a time, through the engine that serves."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

import torch

from draftline_inference.engine.engine import Engine
from draftline_inference.engine.request import GREEDY, Failure, Request
from draftline_inference.errors import InferenceError
from draftline_inference.model import Model

_WARM_UP_TOKENS = 16


@dataclass(frozen=True)
class Report:
    """Speeds and acceptance length count what follows an answer's first token, which no drafter can hasten."""

    prompts: int
    generated_tokens: int
    plain_tokens_per_second: float
    speculative_tokens_per_second: float
    speedup: float
    speedup_with_prefill: float
    acceptance_length: float
    identical_outputs: float
    device: str
    threads: int


@dataclass(frozen=True)
class _Run:
    answer: list[int]
    passes: int  # after the first token
    prefill_seconds: float
    decode_seconds: float


def compare(model: Model, prompts: Iterable[list[int]], max_tokens: int) -> Report:
    if model.drafter is None:
        raise InferenceError("There is no drafter to measure. Name one that was made for this model with --drafter.")
    engine = Engine(model)
    runs: dict[bool, list[_Run]] = {False: [], True: []}
    for index, prompt in enumerate(prompts):
        if index == 0:
            _run(engine, Request(prompt, GREEDY, _WARM_UP_TOKENS))
        # The two take turns to go first, so that a machine whose speed drifts favours neither.
        for speculate in (False, True) if index % 2 else (True, False):
            runs[speculate].append(_run(engine, Request(prompt, GREEDY, max_tokens, speculate=speculate)))
    plain, speculative = runs[False], runs[True]
    if not _decoded(plain) or not _decoded(speculative):
        raise InferenceError("Every answer ended at its first token, so there is nothing to time. Use other prompts.")
    identical = sum(one.answer == other.answer for one, other in zip(plain, speculative, strict=True))
    return Report(
        prompts=len(plain),
        generated_tokens=sum(len(run.answer) for run in speculative),
        plain_tokens_per_second=_decode_speed(plain),
        speculative_tokens_per_second=_decode_speed(speculative),
        speedup=_decode_speed(speculative) / _decode_speed(plain),
        speedup_with_prefill=_overall_speed(speculative) / _overall_speed(plain),
        acceptance_length=_decoded(speculative) / sum(run.passes for run in speculative),
        identical_outputs=identical / len(plain),
        device=str(model.target.device),
        threads=torch.get_num_threads(),
    )


def _run(engine: Engine, request: Request) -> _Run:
    start, times = time.perf_counter(), []
    generation = engine.add(request)
    while engine.busy:
        update = engine.step().get(generation)
        if isinstance(update, Failure):
            raise InferenceError(update.reason)
        if update:
            times.append(time.perf_counter())
    return _Run(generation.answer, len(times) - 1, times[0] - start, times[-1] - times[0])


def _decoded(runs: list[_Run]) -> int:
    return sum(len(run.answer) - 1 for run in runs)


def _decode_speed(runs: list[_Run]) -> float:
    return _decoded(runs) / sum(run.decode_seconds for run in runs)


def _overall_speed(runs: list[_Run]) -> float:
    return sum(len(run.answer) for run in runs) / sum(run.prefill_seconds + run.decode_seconds for run in runs)
