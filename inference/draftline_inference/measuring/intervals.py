"""Bootstrap confidence intervals. Whole prompts are resampled, since an answer's tokens are not independent."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from draftline_inference.measuring.figures import Estimate

_RESAMPLES = 2000
_ENOUGH_PROMPTS = 30
# Student's t at 97.5%, by degrees of freedom. Those between two entries take the wider.
_T = {1: 12.71, 2: 4.3, 3: 3.18, 4: 2.78, 5: 2.57, 6: 2.45, 7: 2.36, 9: 2.26, 12: 2.18, 15: 2.13, 20: 2.09, 25: 2.06}

Values = NDArray[np.float64]  # a figure for the prompts as they are, and then for each resample of them


class Bootstrap:
    """One set of resamples for every figure, so that the ratio of two figures is a paired comparison."""

    def __init__(self, prompts: int) -> None:
        drawn = np.random.default_rng(0).multinomial(prompts, [1 / prompts] * prompts, _RESAMPLES)
        self._weights = np.vstack([np.ones(prompts), drawn])
        # Resamples of a few prompts vary less than new prompts would, so their spread is widened to Student's.
        t = _T[max(freedom for freedom in _T if freedom < prompts)]
        self._widening = t / 1.96 * (prompts / (prompts - 1)) ** 0.5 if prompts < _ENOUGH_PROMPTS else 1

    def ratio(self, over: Iterable[float], under: Iterable[float]) -> Values:
        """The ratio of two sums over the prompts."""
        with np.errstate(invalid="ignore"):  # a resample may hold only answers of one token
            ratios: Values = (self._weights @ list(over)) / (self._weights @ list(under))
        return ratios

    def estimate(self, values: Values, most: float = np.inf) -> Estimate:
        ends = values[0] + self._widening * (np.nanpercentile(values[1:], [2.5, 97.5]) - values[0])
        return Estimate(*(round(float(each), 4) for each in (values[0], *ends.clip(0, most))))
