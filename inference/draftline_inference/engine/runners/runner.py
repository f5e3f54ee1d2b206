"""What the engine's loop needs of a device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from draftline_inference.engine.logits_processors import LogitsProcessors
from draftline_inference.engine.request import SamplingParams, TokenLogprob
from draftline_inference.engine.sampling import Draft, Sampler, token_logprobs
from draftline_inference.networks.cache import Span
from draftline_inference.networks.native_decoder import Interruption
from draftline_inference.networks.target import Target

_SCORED_ROWS = 128  # at once: each has a whole vocabulary of logits

Choose = Callable[[], list[int]]


class Work(NamedTuple):
    """One request's share of a pass."""

    span: Span  # it ends with the draft
    draft: Draft
    sampler: Sampler
    position: int | None  # in the answer, of the next token; None while some of the prompt is unread


@dataclass(frozen=True, slots=True)
class Outcome:
    """What a pass gave one request. Its tensors stay on the device."""

    draft: Draft
    hidden: Tensor  # [span, hidden]
    features: Tensor  # [span, taps * hidden]
    logits: Tensor  # [drafts + 1, vocabulary]; no rows while some of the prompt is unread
    # Gives the accepted drafts and one token more. It is a call so that it can fail alone, or run on another thread.
    choose: Choose | None


class Runner(ABC):
    """Runs the target over a cache of its own."""

    prompt_tokens: ClassVar[int]  # the most in one pass, which bounds its memory
    timed_rows: ClassVar[Sequence[int]]  # the sizes of pass whose costs tell those of all others

    def __init__(self, target: Target, page_count: int, seed: int | None = None) -> None:
        self._target, self._rng = target, np.random.default_rng(seed)
        self._cache = target.new_cache(page_count)

    @abstractmethod
    def new_sampler(self, sampling: SamplingParams, processors: LogitsProcessors | None) -> Sampler: ...

    @abstractmethod
    def _sample(self, batch: Sequence[Work], logits: Tensor, by_request: Sequence[Tensor]) -> list[Choose]:
        """How each request chooses its tokens. `by_request` is the logits, [rows, vocabulary], split among them."""

    def run(
        self, batch: Sequence[Work], taps: Sequence[int], interruption: Interruption | None = None
    ) -> list[Outcome]:
        output = self._target.run([each.span for each in batch], self._cache, taps, interruption)
        hidden, features = (part.split_with_sizes([len(each.span.tokens) for each in batch]) for part in output)
        counts = [0 if each.position is None else len(each.draft.tokens) + 1 for each in batch]
        ends = [rows[-count:] for rows, count in zip(hidden, counts, strict=True) if count]
        logits = self._target.head(torch.cat(ends)) if ends else torch.empty(0)
        by_request = logits.split_with_sizes(counts)
        answers = [each for each in batch if each.position is not None]
        choices = iter(self._sample(answers, logits, [own for own in by_request if len(own)]) if answers else ())
        return [
            Outcome(work.draft, rows, tapped, own, next(choices) if len(own) else None)
            for work, rows, tapped, own in zip(batch, hidden, features, by_request, strict=True)
        ]

    def score(self, hidden: Tensor, tokens: Sequence[int], top: int) -> list[TokenLogprob]:  # [tokens, hidden]
        """The logprob of each token, from the hidden state before it."""
        parts = [slice(at, at + _SCORED_ROWS) for at in range(0, len(tokens), _SCORED_ROWS)]
        return [each for part in parts for each in token_logprobs(self._target.head(hidden[part]), tokens[part], top)]


def choose_on_cpu(work: Work, logits: Tensor) -> Choose:  # [drafts + 1, vocabulary]
    own, position = logits.float().cpu().numpy(), work.position or 0
    return lambda: work.sampler.verify(work.draft, own, position)
