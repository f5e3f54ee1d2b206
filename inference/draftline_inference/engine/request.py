"""What goes into the engine and what comes out."""

from dataclasses import dataclass
from typing import Literal

FinishReason = Literal["stop", "length"]


@dataclass(frozen=True, slots=True)
class Sampling:
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0  # 0 keeps every token
    seed: int | None = None


GREEDY = Sampling(temperature=0.0)


@dataclass(frozen=True, slots=True)
class Request:
    prompt: list[int]
    sampling: Sampling
    max_tokens: int | None = None  # a ceiling; the context is another
    stop: tuple[str, ...] = ()
    speculate: bool = True


@dataclass(frozen=True, slots=True)
class Speculation:
    """A request's verifying passes so far. Each yields its accepted drafts and one token more."""

    histogram: tuple[int, ...]  # at index n, the passes that accepted n drafts
    drafted: int = 0

    @property
    def steps(self) -> int:
        return sum(self.histogram)

    @property
    def accepted(self) -> int:
        return sum(accepted * passes for accepted, passes in enumerate(self.histogram))

    def after(self, drafted: int, accepted: int) -> "Speculation":
        histogram = tuple(passes + (index == accepted) for index, passes in enumerate(self.histogram))
        return Speculation(histogram, self.drafted + drafted)


@dataclass(frozen=True, slots=True)
class Progress:
    """What one step added to an answer. The text may lag behind the tokens, but never runs ahead."""

    text: str
    completion_tokens: int
    finish_reason: FinishReason | None
    speculation: Speculation


@dataclass(frozen=True, slots=True)
class Failure:
    reason: str


Update = Progress | Failure
