"""What `drafter eval` reports: its figures, their confidence intervals, and their table."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_RESAMPLES = 2000
_ENOUGH_PROMPTS = 30
# Student's t at 97.5%, by degrees of freedom. Those between two entries take the wider.
_T = {1: 12.71, 2: 4.3, 3: 3.18, 4: 2.78, 5: 2.57, 6: 2.45, 7: 2.36, 9: 2.26, 12: 2.18, 15: 2.13, 20: 2.09, 25: 2.06}

Values = NDArray[np.float64]  # a figure for the prompts as they are, and then for each resample of them


@dataclass(frozen=True, slots=True)
class Estimate:
    """A value with its 95% confidence interval."""

    value: float
    low: float
    high: float


class Bootstrap:
    """Confidence intervals from resamples of whole prompts, since an answer's tokens are not independent.

    One set of resamples serves every figure, so that the ratio of two figures is a paired comparison.
    """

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


@dataclass(frozen=True, slots=True)
class DrafterFigures:
    name: str
    acceptance_length: Estimate  # in whole blocks
    acceptance_by_position: list[Estimate]  # the share of passes that kept so many drafts or more, from one up
    tokens_per_second: Estimate  # as served, with drafts as long as pays
    speedup: Estimate  # over no drafter
    over_first: Estimate  # in tokens a second, over the first drafter
    identical_outputs: float


@dataclass(frozen=True, slots=True)
class FileFigures:
    name: str
    prompts: int
    generated_tokens: int
    repeated_share: float  # of the answers' tokens: those that end a run of four which the answer has had before
    copied_share: float  # those, of the rest, that end one which the prompt has
    plain_tokens_per_second: Estimate
    drafters: list[DrafterFigures]
    first_over_second: Estimate | None  # in tokens a second


@dataclass(frozen=True, slots=True)
class Evaluation:
    files: list[FileFigures]
    device: str
    precision: str
    threads: int
    reproducible: bool  # whether the kernels promise the same text with any drafter


def lines(evaluation: Evaluation) -> Iterator[str]:
    yield f"On {evaluation.device} in {evaluation.precision}, {evaluation.threads} threads. In brackets: 95% intervals."
    for file in evaluation.files:
        yield (
            f"\n{file.name}: {file.prompts} prompts, {file.generated_tokens:,} tokens, of which "
            f"{file.repeated_share:.0%} repeat the answer and {file.copied_share:.0%} copy the prompt"
        )
        rows = [["", *(each.name for each in file.drafters)]]
        rows.append(["acceptance length", *(_shown(each.acceptance_length, ".2f") for each in file.drafters)])
        for at in range(max(len(each.acceptance_by_position) for each in file.drafters)):
            shares = (each.acceptance_by_position[at : at + 1] for each in file.drafters)
            rows.append([f"  kept at position {at + 1}", *(_shown(own[0], ".0%") if own else "" for own in shares)])
        rows.append(["tokens a second", *(_shown(each.tokens_per_second, ".0f") for each in file.drafters)])
        rows.append(["speed-up", *(_shown(each.speedup, ".2f") for each in file.drafters)])
        rows.append(["identical outputs", *(f"{each.identical_outputs:.0%}" for each in file.drafters)])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        yield from ("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        if file.prompts < _ENOUGH_PROMPTS:
            yield f"With fewer than {_ENOUGH_PROMPTS} prompts, these intervals are too narrow."
        yield f"With no drafter: {_shown(file.plain_tokens_per_second, '.0f')} tokens a second."
        if ratio := file.first_over_second:
            verdict = "faster" if ratio.low > 1 else "slower" if ratio.high < 1 else "no different beyond noise"
            yield f"The first is {_shown(ratio, '.2f')} times as fast as the second: {verdict}."


def _shown(estimate: Estimate, form: str) -> str:
    return f"{estimate.value:{form}} [{estimate.low:{form}}, {estimate.high:{form}}]"
