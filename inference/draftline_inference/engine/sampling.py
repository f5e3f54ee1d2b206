"""One request's choices: a path through the drafter's candidates, then the verdict on that path."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from draftline_inference.engine import acceptance
from draftline_inference.engine.acceptance import Vector
from draftline_inference.engine.request import Sampling

Logits = NDArray[np.float32]

_GREEDY_BELOW = 1e-5


@dataclass(frozen=True, slots=True)
class Lattice:
    """The drafter's candidates for each position after the anchor, and how well each follows each one before."""

    candidates: NDArray[np.int64]  # [drafts, K]
    scores: Logits  # [drafts, K before, K]; at the first position every row is the anchor's


@dataclass(slots=True)
class Draft:
    tokens: list[int] = field(default_factory=list)
    drawn_from: list[tuple[NDArray[np.int64], Vector]] = field(default_factory=list)  # candidates and their chances


def chances(logits: Logits, sampling: Sampling) -> Vector:
    """The distribution that a request asks for: temperature, then top-k, then top-p."""
    weights: Vector = np.exp((logits.astype(np.float64) - logits.max()) / sampling.temperature)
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
    """Positions count from the start of the answer."""

    def __init__(self, sampling: Sampling, vocab_size: int, rng: np.random.Generator) -> None:
        self._sampling = sampling
        self._greedy = sampling.temperature < _GREEDY_BELOW
        self._vocab_size = vocab_size
        self._rng = rng

    def draft(self, lattice: Lattice, position: int, length: int) -> Draft:
        draft, chosen, seed = Draft(), 0, self._sampling.seed
        for offset, candidates in enumerate(lattice.candidates[:length]):
            scores = lattice.scores[offset, chosen]
            if self._greedy:
                chosen = int(scores.argmax())
            else:
                q = chances(scores, self._sampling)
                draft.drawn_from.append((candidates, q))
                if seed is None:
                    chosen = acceptance.draw(q, self._rng.random())
                else:
                    chosen = acceptance.race(q, _keyed_noise(seed, position + offset, self._vocab_size)[candidates])
            draft.tokens.append(int(candidates[chosen]))
        return draft

    def verify(self, draft: Draft, logits: Logits, position: int) -> list[int]:  # [drafts + 1, vocabulary]
        if not np.isfinite(logits).all():
            raise FloatingPointError("the target's logits are not finite")
        if self._greedy:
            return acceptance.accept_matching(draft.tokens, (int(row.argmax()) for row in logits))
        target = (chances(row, self._sampling) for row in logits)
        if (seed := self._sampling.seed) is None:
            uniforms = iter(self._rng.random, None)
            return acceptance.accept_by_rejection(draft.tokens, self._spread(draft), target, uniforms)
        # The draft shared this noise, so the ratio test would be biased here.
        own = (acceptance.race(p, _keyed_noise(seed, at, self._vocab_size)) for at, p in enumerate(target, position))
        return acceptance.accept_matching(draft.tokens, own)

    def _spread(self, draft: Draft) -> Iterator[Vector]:
        for candidates, q in draft.drawn_from:
            whole = np.zeros(self._vocab_size)
            whole[candidates] = q
            yield whole


@lru_cache(maxsize=64)  # a position is drafted several times before it is decided
def _keyed_noise(seed: int, position: int, size: int) -> Vector:
    return np.random.default_rng([position, seed % 2**64]).standard_exponential(size)
