"""The randomized probability integral transform, and the tests of it. Every limit is fixed before a token is drawn.

Lay the reference's probabilities end to end from 0 to 1, likeliest first. A token's place is a random point in its own
interval. If tokens are drawn with those probabilities, their places are independent and uniform, whatever the contexts.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]

TAIL = 0.05
# How far rounding may move the share of places below any point. Without it, a large sample would fail an honest host.
TOLERANCE = 0.005
_FALSE_ALARMS = {"shape": 0.002, "mean": 0.006, "tail": 0.002}
FALSE_ALARM_RATE = math.fsum(_FALSE_ALARMS.values())
PLACE_DEVIATION = math.sqrt(1 / 12)


@dataclass(frozen=True, slots=True)
class Evidence:
    test: str
    observed: float
    expected: float
    least: float
    most: float
    passed: bool


def cdf_intervals(ordered: Vector, probs: Vector) -> tuple[Vector, Vector]:  # [vocabulary] likeliest first, [tokens]
    """The start and end of the interval for tokens that have these probabilities. Tokens that tie share one."""
    edges = np.concatenate([[0], ordered.cumsum()])
    rising = -ordered
    return edges[rising.searchsorted(-probs, "left")], edges[rising.searchsorted(-probs, "right")]


def judge(places: Vector) -> list[Evidence]:
    count = len(places)
    gaps = np.sort(places) - np.arange(count) / count
    observed = {
        "shape": (max(gaps.max(), 1 / count - gaps.min()), 0.0),
        "mean": (places.mean(), 0.5),
        "tail": (np.count_nonzero(places > 1 - TAIL) / count, TAIL),
    }
    evidence = []
    for test, (least, most) in limits(count).items():
        value, expected = observed[test]
        evidence.append(Evidence(test, float(value), expected, least, most, bool(least <= value <= most)))
    return evidence


def limits(count: int) -> dict[str, tuple[float, float]]:
    # Kolmogorov and Smirnov's distance, by the Dvoretzky-Kiefer-Wolfowitz inequality.
    distance = math.sqrt(math.log(2 / _FALSE_ALARMS["shape"]) / (2 * count)) + TOLERANCE
    # A sum of uniforms has lighter tails than the normal curve, so this errs on the safe side.
    lean = NormalDist().inv_cdf(1 - _FALSE_ALARMS["mean"] / 2) * PLACE_DEVIATION / math.sqrt(count) + TOLERANCE
    fewest = _binomial_quantile(count, TAIL - TOLERANCE, _FALSE_ALARMS["tail"] / 2)
    most = _binomial_quantile(count, TAIL + TOLERANCE, 1 - _FALSE_ALARMS["tail"] / 2)
    return {"shape": (0.0, distance), "mean": (0.5 - lean, 0.5 + lean), "tail": (fewest / count, most / count)}


def _binomial_quantile(count: int, probability: float, level: float) -> int:
    hits = np.arange(count)
    ratios = np.log((count - hits) / (hits + 1) * probability / (1 - probability))  # of each term to the one before
    terms = np.exp(count * math.log1p(-probability) + np.concatenate([[0], ratios.cumsum()]))
    return int(terms.cumsum().searchsorted(level))
