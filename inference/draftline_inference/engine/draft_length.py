"""Adaptive draft length: how many drafts are worth verifying, from their acceptance probability and a row's cost."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

Key = TypeVar("Key")

_DECAY = 0.9  # the share of a request's history that is left after each pass
_PATIENCE = 2.0  # tokens' worth of time that drafting may lose before a request pauses
_FIRST_PAUSE, _LONGEST_PAUSE = 8, 64  # passes
_EXPLORATION_SHARE = 0.005  # the share of its time that an engine may lose to drafts, where they do not pay
_COST_MARGIN = 1.25  # timings leave out the bookkeeping around a draft, and a draft that only breaks even is no use
_LEAST_BLOCK_DRAFTS = 3
_MOST_SAVED = 8.0  # tokens' worth of time


@dataclass(frozen=True, slots=True)
class PassCosts:
    """The time of forward passes in seconds, as measured on this machine."""

    rows: Sequence[int]
    passes: Sequence[float]  # for that many rows, with next to no context
    position: float  # more for each row and each position that it attends to
    drafter: float  # a pass of the drafter
    block_row: float  # more for each row of its blocks

    @property
    def row(self) -> float:
        """What one more row adds to a pass, on average."""
        return (self.passes[-1] - self.passes[0]) / max(1, self.rows[-1] - self.rows[0])

    def of_pass(self, rows: int, positions: int) -> float:
        above = bisect_left(self.rows, rows)
        if above in (0, len(self.rows)):
            seconds = self.passes[-1] * rows / self.rows[-1] if above else self.passes[0]
        else:
            share = (self.rows[above] - rows) / (self.rows[above] - self.rows[above - 1])
            seconds = share * self.passes[above - 1] + (1 - share) * self.passes[above]
        return seconds + self.position * positions


@dataclass(slots=True)
class DraftBudget:
    """The time that drafting has gained for the whole engine, in tokens. It limits what new requests may lose."""

    tokens: float = _MOST_SAVED

    def add(self, gained_tokens: float) -> None:
        self.tokens = min(self.tokens + gained_tokens, _MOST_SAVED)

    def settle(self, gained_tokens: float, *, was_first_try: bool) -> None:
        """Count a pass's gain or loss. A first try always runs, so its loss is left out, or debt would pile up."""
        self.add(max(0, gained_tokens) if was_first_try else gained_tokens)

    def accrue(self, answers: int) -> None:
        self.add(_EXPLORATION_SHARE * answers)


@dataclass(slots=True)
class DraftHistory:
    """One request's acceptance so far, and whether it has paused drafting."""

    kept: float = 1.6
    predicted: float = 2.0  # what the drafter's confidence added up to, over the drafts that were verified
    credit: float = _PATIENCE
    pause: int = 0  # passes before it drafts again
    next_pause: int = _FIRST_PAUSE
    has_tried: bool = False
    block_drafts: int = 7  # the drafts to ask the drafter for: rows that will not be verified are not worth making

    def should_draft(self, budget: DraftBudget) -> bool:
        """Whether to draft in this pass.

        Each request gets one try. Until it has gained, it drafts again only while the engine can afford a loss.
        """
        self.pause = max(-1, self.pause - 1)
        return self.pause < 0 and (not self.has_tried or budget.tokens > 0 or self.credit > _PATIENCE)

    def survival(self, confidence: Sequence[float]) -> list[float]:
        """For each draft, the probability that it and all before it are accepted."""
        trust, prob, probs = min(1.2, self.kept / self.predicted), 1.0, []
        for each in confidence:
            probs.append(prob := prob * min(0.98, each * trust))
        return probs

    def resize(self, length: int) -> None:
        self.block_drafts = max(_LEAST_BLOCK_DRAFTS, 2 * length if length >= self.block_drafts else length + 2)

    def update(self, confidence: Sequence[float], kept: int, cost_in_tokens: float) -> None:
        """Record a pass. `confidence` is that of the verified drafts; those after the first rejection tell nothing."""
        self.has_tried = True
        self.kept = _DECAY * self.kept + kept + (1 - _DECAY)
        self.predicted = _DECAY * self.predicted + sum(confidence[: kept + 1]) + (1 - _DECAY)
        self.credit = min(self.credit + kept - cost_in_tokens, 3 * _PATIENCE)
        if self.credit < 0:
            self.pause, self.next_pause = self.next_pause, min(2 * self.next_pause, _LONGEST_PAUSE)
            self.credit = _PATIENCE / 4
        elif self.credit > _PATIENCE:
            self.next_pause = _FIRST_PAUSE


@dataclass(frozen=True, slots=True)
class BatchShape:
    """The size of a pass before any draft is added to it."""

    rows: int
    positions: int  # summed over its rows
    answers: int  # the requests that get a token from it


def drafting_seconds(block_drafts: Sequence[int], costs: PassCosts) -> float:
    """The cost of a pass of the drafter, over blocks of these many drafts."""
    rows = len(block_drafts) + sum(block_drafts)
    return _COST_MARGIN * (costs.drafter + costs.block_row * rows) if block_drafts else 0


def choose_lengths(
    survivals: Mapping[Key, Sequence[float]],
    contexts: Mapping[Key, int],
    batch: BatchShape,
    costs: PassCosts,
    drafting: float,  # the seconds that making the drafts took
) -> dict[Key, tuple[int, float]]:
    """The draft lengths that give the most tokens a second, each with the cost of its rows in plain tokens."""
    offers = sorted(((prob, key) for key, probs in survivals.items() for prob in probs), key=lambda o: -o[0])
    plain = costs.of_pass(batch.rows, batch.positions)
    tokens, positions = float(batch.answers), batch.positions
    best_rate, best_count, best_seconds = tokens / (plain + drafting), 0, plain
    for count, (prob, key) in enumerate(offers, 1):
        tokens, positions = tokens + prob, positions + contexts[key]
        seconds = costs.of_pass(batch.rows + count, positions)
        if (rate := tokens / (seconds + drafting)) > best_rate:
            best_rate, best_count, best_seconds = rate, count, seconds
    lengths = dict.fromkeys(survivals, 0)
    for _, key in offers[:best_count]:
        lengths[key] += 1
    a_row = (best_seconds - plain) / max(1, best_count) * batch.answers / plain
    return {key: (length, length * a_row) for key, length in lengths.items()}
