"""The engine's input and output types."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from operator import add
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from draftline_inference.engine.grammar import Grammar
from draftline_inference.text.markup import PLAIN, Markup, Thinking

Logits = NDArray[np.float32]
FinishReason = Literal["stop", "length"]
ProposerName = Literal["drafter", "copy", "prediction", "grammar"]


@dataclass(frozen=True, slots=True)
class SamplingParams:
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0  # 0 keeps every token
    seed: int | None = None
    min_p: float = 0.0
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    repetition_penalty: float = 1.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    relaxed_top_k: int = 0  # lossy: a draft is kept if it is among this many of the target's first choices

    @property
    def penalised(self) -> bool:
        return bool(self.frequency_penalty or self.presence_penalty or self.repetition_penalty != 1)


GREEDY = SamplingParams(temperature=0.0)


@dataclass(frozen=True, slots=True)
class Request:
    prompt: Sequence[int]
    sampling: SamplingParams
    max_tokens: int | None = None  # a ceiling; the context is another. With 0, the prompt is only read
    stop: tuple[str, ...] = ()
    speculate: bool = True
    prediction: Sequence[int] = ()  # what the caller expects the answer to be. It is only a source of drafts
    grammar: Grammar | None = None  # at its start; each answer moves through a copy
    logprobs: int | None = None  # score each token of the answer, and this many of the likeliest in its place
    prompt_logprobs: int | None = None  # the same for the prompt
    cache_salt: str = ""  # names the caller: its requests share cached prefixes, and one share of the engine
    is_background: bool = False  # beside others it gets little time, and gives up its room first
    markup: Markup = PLAIN  # the tags that split its text
    thinking_budget: tuple[int, Thinking] | None = None  # in tokens, and where the prompt leaves the model

    @property
    def caller(self) -> str:
        """Whose share of the engine it uses. Gateways give each organisation its own salt."""
        return f"{self.cache_salt} in the background" if self.is_background else self.cache_salt


class ProposerStats(NamedTuple):
    steps: int = 0
    drafted: int = 0
    accepted: int = 0


@dataclass(frozen=True, slots=True)
class SpeculationStats:
    """A request's verifying passes so far. Each yields its accepted drafts and one token more."""

    histogram: tuple[int, ...]  # at index n, the passes that accepted n drafts
    proposers: Mapping[ProposerName, ProposerStats] = field(default_factory=dict)

    @property
    def drafted(self) -> int:
        return sum(each.drafted for each in self.proposers.values())

    @property
    def steps(self) -> int:
        return sum(self.histogram)

    @property
    def accepted(self) -> int:
        return sum(accepted * passes for accepted, passes in enumerate(self.histogram))

    def after(self, proposer: ProposerName, drafted: int, accepted: int) -> "SpeculationStats":
        own = {proposer: ProposerStats(1, drafted, accepted)} if drafted else {}
        return self + SpeculationStats((*[0] * accepted, 1), own)

    def __add__(self, other: "SpeculationStats") -> "SpeculationStats":
        histogram = tuple(map(sum, zip_longest(self.histogram, other.histogram, fillvalue=0)))
        proposers = dict(self.proposers)
        for name, added in other.proposers.items():
            proposers[name] = ProposerStats(*map(add, proposers.get(name, ProposerStats()), added))
        return SpeculationStats(histogram, proposers)


@dataclass(frozen=True, slots=True)
class TokenLogprob:
    token: int
    logprob: float
    top: tuple[tuple[int, float], ...]  # tokens and their logprobs, likeliest first


@dataclass(frozen=True, slots=True)
class StepOutput:
    """What one step added to an answer. The text may lag behind the tokens, but never runs ahead."""

    text: str
    completion_tokens: int
    finish_reason: FinishReason | None
    speculation: SpeculationStats
    stop_string: str | None = None  # the one that ended the answer
    logprobs: Sequence[TokenLogprob] = ()  # one for each token that this step counted
    prompt_logprobs: Sequence[TokenLogprob] = ()  # in the first step: one for each token of the prompt but its first
    cached_tokens: int = 0
    accepted_text: str = ""  # the beginning of `text` that came from drafts: all but what its last token added
    proposer: ProposerName = "drafter"  # of those drafts
    reasoning: str = ""  # it comes before `text`
    calls: str = ""  # they come after it, with their tags
    reasoning_tokens: int = 0  # of `completion_tokens`


@dataclass(frozen=True, slots=True)
class Failure:
    reason: str
    is_the_requests_fault: bool = False  # so trying again cannot help


Update = StepOutput | Failure
