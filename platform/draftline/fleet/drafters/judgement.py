from dataclasses import dataclass

MIN_PROMPTS = 16


@dataclass(frozen=True)
class Judgement:
    """How a drafter did against the one in force, on prompts that it was not trained on."""

    speedup: float  # in tokens a second
    low: float  # the ends of the speed-up's confidence interval
    high: float
    acceptance_length: float
    prompts: int
    identical_outputs: float  # the share of greedy answers that it left unchanged
    against: int | None  # the number of the version compared with, or None for the workers' own drafter
    # Where the kernels round by the shape of a pass, as on a GPU, any drafter changes a few near ties.
    reproducible: bool = True

    @property
    def objection(self) -> str:
        """Why the drafter is not to be offered, or an empty string."""
        if self.reproducible and self.identical_outputs != 1:
            return f"it changed {1 - self.identical_outputs:.1%} of the greedy answers"
        if self.prompts < MIN_PROMPTS:
            return f"it was judged on only {self.prompts} prompts, and noise cannot be told from under {MIN_PROMPTS}"
        if self.low <= 1:
            return f"its speed-up, {self.in_words}, is not above 1 beyond noise"
        return ""

    @property
    def in_words(self) -> str:
        return f"{self.speedup:.2f}x ({self.low:.2f} to {self.high:.2f})"
