"""What `drafter eval` reports. This module never imports torch, so the command line loads it at once."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Estimate:
    """A value with its 95% confidence interval."""

    value: float
    low: float
    high: float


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
