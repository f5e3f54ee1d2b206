"""The smallest faults that a run would have caught, estimated from the reference's probabilities at its positions."""

import math
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from draftline_inference.verify.uniformity import PLACE_DEVIATION, TAIL, Vector, limits

POWER = 0.99
_TOP_KS = (1000, 500, 200, 100, 50, 40, 20, 10, 5, 2, 1)
_TOP_PS = (0.99, 0.98, 0.97, 0.96, 0.95, 0.9, 0.85, 0.8, 0.7, 0.5)
_TEMPERATURE_STEPS = [step / 100 for step in range(1, 61)]


@dataclass(frozen=True, slots=True)
class Sensitivity:
    """The smallest fault of each kind that would be caught. None where there is no such fault."""

    temperature_below: float | None
    temperature_above: float | None
    top_p: float | None
    top_k: int | None


def rank_bands(ordered: Vector) -> Vector:  # [vocabulary] likeliest first -> [bands]
    """The probability of each band of ranks: a hundred or so numbers that stand in for a whole vocabulary's."""
    return np.add.reduceat(ordered, _band_edges(len(ordered))[:-1])


def estimate(bands: Vector, vocab_size: int) -> Sensitivity:  # [positions, bands]
    edges, count = _band_edges(vocab_size), len(bands)
    sizes, ends = np.diff(edges), bands.cumsum(1)
    in_tail = np.clip((ends - (1 - TAIL)) / np.maximum(bands, 1e-300), 0, 1)
    allowed, margin = limits(count), NormalDist().inv_cdf(POWER) / math.sqrt(count)

    def is_caught(mean: float, tail: float) -> bool:
        expected = ("mean", mean, PLACE_DEVIATION), ("tail", tail, math.sqrt(tail * (1 - tail)))
        return any(
            value + margin * deviation < allowed[test][0] or value - margin * deviation > allowed[test][1]
            for test, value, deviation in expected
        )

    def catches_temperature(temperature: float) -> bool:
        weights = sizes * (bands / sizes) ** (1 / temperature)
        weights /= weights.sum(1, keepdims=True) * count
        return is_caught((weights * (ends - bands / 2)).sum(), (weights * in_tail).sum())

    def catches_trimming(kept: Vector) -> bool:  # [positions]; places are then uniform up to what is kept
        return is_caught(kept.mean() / 2, (np.maximum(kept - (1 - TAIL), 0) / kept).mean())

    def nucleus(top_p: float) -> Vector:
        last = (ends >= top_p).argmax(1)  # the token that crosses the line is kept whole
        return np.where(sizes[last] == 1, ends[np.arange(count), last], top_p)

    top_ks = [k for k in _TOP_KS if k < vocab_size]
    return Sensitivity(
        temperature_below=next((round(1 - by, 2) for by in _TEMPERATURE_STEPS if catches_temperature(1 - by)), None),
        temperature_above=next((round(1 + by, 2) for by in _TEMPERATURE_STEPS if catches_temperature(1 + by)), None),
        top_p=next((p for p in _TOP_PS if catches_trimming(nucleus(p))), None),
        top_k=next((k for k in top_ks if catches_trimming(ends[:, edges.searchsorted(k) - 1])), None),
    )


@cache
def _band_edges(vocab_size: int) -> NDArray[np.int64]:
    ranks = np.concatenate([np.arange(32), _TOP_KS, np.geomspace(32, vocab_size, 80)]).astype(np.int64)
    return np.append(np.unique(ranks[ranks < vocab_size]), vocab_size)
