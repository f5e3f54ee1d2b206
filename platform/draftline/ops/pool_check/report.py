"""A pool check's options and its results."""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Struct

MOST_CONCURRENCY = 512
WORTHWHILE_GAIN = 1.1  # of all tokens a second. For less, more requests at once only slow each other down
# Each chart's lines, and the field of a `Level` that each shows.
CHARTS = {
    "Tokens a second, in all": {"The worker": "all_tokens_per_second"},
    "Tokens a second, of one request": {"Median": "tokens_per_second"},
    "First token (ms)": {"Median": "first_token_ms", "Slowest tenth": "slow_first_token_ms"},
    "Acceptance length": {"Tokens for each pass": "acceptance_length"},
}


class CheckOptions(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The options of a check, with their defaults and ranges."""

    worker: str = ""  # by default, the least busy that is ready
    concurrency: Annotated[list[Annotated[int, Meta(ge=1, le=MOST_CONCURRENCY)]], Meta(max_length=20)] = []
    rounds: Annotated[int, Meta(ge=1, le=100)] = 3  # requests for each client, at each level
    max_tokens: Annotated[int, Meta(ge=2, le=8192)] = 128
    tool_calls: Annotated[int, Meta(ge=0, le=1000)] = 20  # of each kind
    min_valid: Annotated[float, Meta(ge=0, le=1)] = 0.9
    min_speed: Annotated[float, Meta(ge=0, le=1e6)] = 20  # tokens a second, of the median request
    max_first_token: Annotated[float, Meta(gt=0, le=3600)] = 2  # seconds, of the slowest tenth


class ToolCallResults(Struct, frozen=True):
    """How many tool calls were valid, for one `tool_choice`."""

    tool_choice: str
    asked: int
    faults: dict[str, int]  # how many were not valid, by cause

    @property
    def valid(self) -> int:
        return self.asked - sum(self.faults.values())

    @property
    def share(self) -> float:
        return self.valid / self.asked


class Level(Struct, frozen=True, kw_only=True):
    """A worker's speed at one concurrency."""

    concurrency: int
    requests: int
    errors: int
    first_token_ms: float | None  # the median
    slow_first_token_ms: float | None
    tokens_per_second: float | None  # of the median request
    all_tokens_per_second: float
    acceptance_length: float | None
    cost_per_million_nanos: int | None  # of output, with the worker always this busy
    objection: str  # why it would not do


class CheckReport(Struct, frozen=True, kw_only=True):
    """The results of a check."""

    worker: str
    calls: list[ToolCallResults]
    levels: list[Level]
    recommended: Level | None
    faults: list[str]  # with none, it has passed
    notes: list[str]


def recommend(levels: Sequence[Level]) -> Level | None:
    """The highest concurrency that meets the limits and still adds worthwhile throughput."""
    best = None
    for level in levels:
        if level.objection:
            break
        if best is None or level.all_tokens_per_second >= WORTHWHILE_GAIN * best.all_tokens_per_second:
            best = level
    return best
