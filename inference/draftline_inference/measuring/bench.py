"""Benchmarks plain against speculative decoding: greedy, one request at a time, in the engine that serves."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch

from draftline_inference.core.errors import InferenceError
from draftline_inference.engine import profiling
from draftline_inference.engine.engine import Engine
from draftline_inference.engine.model import LoadedModel
from draftline_inference.engine.request import Request
from draftline_inference.measuring.runs import WARM_UP_TOKENS, Run, require_decoding, run


@dataclass(frozen=True)
class BenchReport:
    """The result. Speeds and acceptance length leave out an answer's first token, which no drafter can hasten."""

    prompts: int
    generated_tokens: int
    plain_tokens_per_second: float
    speculative_tokens_per_second: float
    speedup: float
    speedup_with_prefill: float
    acceptance_length: float
    identical_outputs: float
    device: str
    precision: str
    threads: int


def compare(model: LoadedModel, requests: Iterable[Request], *, adapts: bool = True) -> BenchReport:
    if model.drafter is None:
        raise InferenceError("There is no drafter to measure. Name one that was made for this model with --drafter.")
    engine = Engine(model, costs=profiling.measure(model) if adapts else None)
    runs: dict[bool, list[Run]] = {False: [], True: []}
    for index, request in enumerate(requests):
        if index == 0:
            run(engine, [replace(request, max_tokens=WARM_UP_TOKENS)])
        # The two take turns to go first, so that a machine whose speed drifts favours neither.
        for speculate in (False, True) if index % 2 else (True, False):
            runs[speculate] += run(engine, [replace(request, speculate=speculate)])
    plain, speculative = runs[False], runs[True]
    require_decoding(plain)
    require_decoding(speculative)
    identical = sum(one.answer == other.answer for one, other in zip(plain, speculative, strict=True))
    return BenchReport(
        prompts=len(plain),
        generated_tokens=sum(len(each.answer) for each in speculative),
        plain_tokens_per_second=_decode_speed(plain),
        speculative_tokens_per_second=_decode_speed(speculative),
        speedup=_decode_speed(speculative) / _decode_speed(plain),
        speedup_with_prefill=_overall_speed(speculative) / _overall_speed(plain),
        acceptance_length=sum(each.decoded for each in speculative)
        / sum(each.speculation.steps for each in speculative),
        identical_outputs=identical / len(plain),
        device=str(model.target.device),
        precision=model.target.kernels.precision,
        threads=torch.get_num_threads(),
    )


def _decode_speed(runs: list[Run]) -> float:
    return sum(each.decoded for each in runs) / sum(each.decode_seconds for each in runs)


def _overall_speed(runs: list[Run]) -> float:
    return sum(len(each.answer) for each in runs) / sum(each.prefill_seconds + each.decode_seconds for each in runs)
