"""The rules that decide which drafts to keep, as pure functions of probabilities and noise.

Each returns the accepted drafts and then one token of the target's own. The target's side has one entry more than
there are drafts. It is an iterator, and a rule must not read an entry until it has accepted the draft before it:
penalties and grammars move on as it does.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from draftline_inference.engine.request import Logits

Vector = NDArray[np.float64]


def draw(weights: Vector, uniform: float) -> int:
    """Sample an index in proportion to the weights, from one uniform number in [0, 1)."""
    cumulative = weights.cumsum()
    return int(np.searchsorted(cumulative / cumulative[-1], uniform, side="right"))


def gumbel_max_draw(weights: Vector, exponentials: Vector) -> int:
    """Sample an index from one exponential for each. Similar distributions that share this noise tend to agree."""
    return int((weights / exponentials).argmax())


def accept_matching(drafts: Sequence[int], target_choices: Iterator[int]) -> list[int]:
    """Accept drafts while they match the target's choices. They cannot change the text, only how soon it comes."""
    tokens = [next(target_choices)]
    for draft in drafts:
        if draft != tokens[-1]:
            break
        tokens.append(next(target_choices))
    return tokens


def accept_by_rejection(
    drafts: Sequence[int], draft_probs: Iterator[Vector], target_probs: Iterator[Vector], uniforms: Iterator[float]
) -> list[int]:
    """Rejection sampling: Leviathan, Kalman and Matias (2023), algorithm 1. Each draft must be drawn from its q."""
    for index, draft in enumerate(drafts):
        p, q = next(target_probs), next(draft_probs)
        if next(uniforms) * q[draft] >= p[draft]:
            residual = np.maximum(p - q, 0)
            # The residual is empty only where p and q differ by rounding alone.
            return [*drafts[:index], draw(residual if residual.any() else p, next(uniforms))]
    return [*drafts, draw(next(target_probs), next(uniforms))]


def accept_relaxed(
    drafts: Sequence[int], target_logits: Iterator[Logits], top_k: int, choose: Callable[[Logits, int], int]
) -> list[int]:
    """Accept while the draft is among the target's `top_k` choices, which is lossy. `choose` samples the target."""
    for index, draft in enumerate(drafts):
        logits = next(target_logits)
        if logits[draft] == -np.inf or np.count_nonzero(logits > logits[draft]) >= top_k:
            return [*drafts[:index], choose(logits, index)]
    return [*drafts, choose(next(target_logits), len(drafts))]
