"""Answering requests through the engine that serves, to time them or to count their drafts."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from uuid import uuid4

from draftline_inference.core.errors import InferenceError
from draftline_inference.engine.engine import Engine
from draftline_inference.engine.generation import Generation
from draftline_inference.engine.request import Failure, Request, SpeculationStats

WARM_UP_TOKENS = 16


@dataclass(frozen=True)
class Run:
    answer: list[int]
    speculation: SpeculationStats
    prefill_seconds: float
    decode_seconds: float

    @property
    def decoded(self) -> int:
        """The tokens after the first, which are those that a drafter can hasten."""
        return len(self.answer) - 1


def run(engine: Engine, requests: Sequence[Request]) -> list[Run]:
    """Answer the requests from a cold cache. The times mean something only for a request that runs alone."""
    started, first_at, runs = time.perf_counter(), dict[Generation, float](), {}
    generations = [engine.add(replace(request, cache_salt=uuid4().hex)) for request in requests]
    while engine.busy:
        for generation, update in engine.step().items():
            if isinstance(update, Failure):
                raise InferenceError(update.reason)
            first = first_at.setdefault(generation, now := time.perf_counter())
            if update.finish_reason:
                runs[generation] = Run(generation.answer, update.speculation, first - started, now - first)
    return [runs[each] for each in generations]


def require_decoding(runs: Sequence[Run]) -> None:
    if not any(each.decoded for each in runs):
        raise InferenceError("Every answer ended at its first token, so there is nothing to time. Use other prompts.")
