"""Sampling for one request: drafts from the drafter's candidates, their verification, and logprobs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from draftline_inference.engine import acceptance
from draftline_inference.engine.acceptance import Vector
from draftline_inference.engine.logits_processors import LogitsProcessors
from draftline_inference.engine.request import Logits, ProposerName, SamplingParams, TokenLogprob
from draftline_inference.networks.drafting import Lattice

_GREEDY_BELOW = 1e-5
NOT_FINITE = "the target's logits are not finite"


@dataclass(slots=True)
class Draft:
    tokens: list[int] = field(default_factory=list)
    drawn_from: list[tuple[NDArray[np.int64], Vector]] = field(default_factory=list)  # candidates, probabilities
    proposer: ProposerName = "drafter"


def certain_draft(tokens: list[int], proposer: ProposerName) -> Draft:
    """A draft that was not drawn at random. Rejection sampling takes each of its tokens to have been certain."""
    return Draft(tokens, [(np.array([token]), np.ones(1)) for token in tokens], proposer)


def probabilities(logits: Logits, sampling: SamplingParams) -> Vector:  # [vocabulary]
    """The distribution that a request asks for: temperature, then min-p, then top-k, then top-p."""
    weights: Vector = np.exp((logits.astype(np.float64) - logits.max()) / sampling.temperature)
    if sampling.min_p:
        weights[weights < sampling.min_p] = 0  # the likeliest token weighs 1
    if 0 < sampling.top_k < len(logits):
        weights[logits < np.partition(logits, -sampling.top_k)[-sampling.top_k]] = 0
    if sampling.top_p < 1:
        total = weights.sum()
        # Tokens below this floor add up to less than 1 - top_p, so only the others need sorting.
        likely = np.flatnonzero(weights >= min(1.0, total * (1 - sampling.top_p) / len(weights)))
        order = likely[np.argsort(-weights[likely], kind="stable")]
        nucleus = order[: np.searchsorted(weights[order].cumsum(), total * sampling.top_p) + 1]
        kept = np.zeros_like(weights)
        kept[nucleus] = weights[nucleus]
        weights = kept
    weights /= weights.sum()
    return weights


class Sampler:
    """Chooses one request's drafts and tokens. Positions count from the start of the answer."""

    def __init__(
        self, sampling: SamplingParams, vocab_size: int, rng: np.random.Generator, processors: LogitsProcessors | None
    ) -> None:
        self._processors = processors
        self.sampling = sampling
        self.is_greedy = sampling.temperature < _GREEDY_BELOW
        # Whether each row's token can be chosen without knowing the drafts, so that all can be drawn at once.
        self.has_independent_rows = not (processors or sampling.relaxed_top_k)
        self._vocab_size = vocab_size
        self._rng = rng
        self._forced: list[int] = []

    def look_ahead(self) -> None:
        """Find what a grammar forces next. It can be slow, so it is done with `verify`, and not as a pass begins."""
        self._forced = self._processors.forced() if self._processors else []

    def forced_draft(self, length: int) -> Draft:
        """A draft of what a grammar forces. It is still verified: the target may write the text in other tokens."""
        return certain_draft(self._forced[:length], "grammar")

    def noise(self, position: int, tokens: NDArray[np.int64] | None = None) -> Vector:
        """An exponential for each of these tokens, or for all, that depends only on the seed and the position."""
        whole = _keyed_noise(self.sampling.seed or 0, position, self._vocab_size)
        return whole if tokens is None else whole[tokens]

    def draft(self, lattice: Lattice, position: int, length: int) -> Draft:
        draft, chosen, seed = Draft(), 0, self.sampling.seed
        for offset, candidates in enumerate(lattice.candidates[:length]):
            scores = lattice.scores[offset, chosen]
            if self.is_greedy:
                chosen = int(scores.argmax())
            else:
                q = probabilities(scores, self.sampling)
                draft.drawn_from.append((candidates, q))
                if seed is None:
                    chosen = acceptance.draw(q, self._rng.random())
                else:
                    chosen = acceptance.gumbel_max_draw(q, self.noise(position + offset, candidates))
            draft.tokens.append(int(candidates[chosen]))
        return draft

    def verify(self, draft: Draft, logits: Logits, position: int) -> list[int]:  # [drafts + 1, vocabulary]
        """The accepted drafts, and then one token of the target's own."""
        if self._processors is None:
            return self._accept(draft, map(_checked, logits), position)
        _checked(logits)
        tokens = self._accept(draft, self._processors.process(draft.tokens, logits), position)
        self._processors.consume(tokens[-1])
        return tokens

    def _accept(self, draft: Draft, logits: Iterable[Logits], position: int) -> list[int]:  # each [vocabulary]
        def choose(row: Logits, offset: int) -> int:
            return self._choose(row, position + offset)

        if top_k := self.sampling.relaxed_top_k:
            return acceptance.accept_relaxed(draft.tokens, iter(logits), top_k, choose)
        if self.is_greedy or self.sampling.seed is not None:
            # With a seed the draft shared the target's noise, so the ratio test would be biased.
            return acceptance.accept_matching(draft.tokens, map(choose, logits, count()))
        target = (probabilities(row, self.sampling) for row in logits)
        return acceptance.accept_by_rejection(
            draft.tokens, self._draft_probs(draft), target, iter(self._rng.random, None)
        )

    def _choose(self, logits: Logits, position: int) -> int:  # [vocabulary]
        if self.is_greedy:
            return int(logits.argmax())
        p = probabilities(logits, self.sampling)
        if self.sampling.seed is None:
            return acceptance.draw(p, self._rng.random())
        return acceptance.gumbel_max_draw(p, self.noise(position))

    def _draft_probs(self, draft: Draft) -> Iterator[Vector]:
        for candidates, q in draft.drawn_from:
            whole = np.zeros(self._vocab_size)
            whole[candidates] = q
            yield whole


def _checked(logits: Logits) -> Logits:
    if not np.isfinite(logits.max()):  # it is not a number if any of them is not
        raise FloatingPointError(NOT_FINITE)
    return logits


@lru_cache(maxsize=64)  # a position is drafted several times before it is decided
def _keyed_noise(seed: int, position: int, size: int) -> Vector:
    return np.random.default_rng([position, seed % 2**64]).standard_exponential(size)


def token_logprobs(logits: Tensor, tokens: Sequence[int], top: int) -> list[TokenLogprob]:  # [tokens, vocabulary]
    """The target's own log-probabilities, before any sampling setting, penalty or grammar."""
    logprobs = logits.float().log_softmax(-1)
    if not logprobs.isfinite().all():
        raise FloatingPointError(NOT_FINITE)
    own = logprobs[range(len(tokens)), list(tokens)].tolist()
    best = logprobs.topk(min(top, logprobs.shape[1]))
    return [
        TokenLogprob(token, logprob, tuple(zip(top_tokens, values, strict=True)))
        for token, logprob, top_tokens, values in zip(
            tokens, own, best.indices.tolist(), best.values.tolist(), strict=True
        )
    ]
