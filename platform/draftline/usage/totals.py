"""Sums over requests. Roll-ups store them and reports return them, so both add up in the same way."""

from dataclasses import dataclass, field, fields
from datetime import UTC, datetime, timedelta

from draftline.usage import histograms
from draftline.usage.histograms import Histogram
from draftline.usage.models import Receipt, Rollup, acceptance_length, tokens_per_second

PERIOD_LENGTHS = {
    Rollup.Period.MINUTE: timedelta(minutes=1),
    Rollup.Period.HOUR: timedelta(hours=1),
    Rollup.Period.DAY: timedelta(days=1),
}
ERROR_OUTCOMES = (Receipt.Outcome.FAILED, Receipt.Outcome.REFUSED)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass
class Totals:
    requests: int = 0
    errors: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0
    cost_nanos: int = 0
    written_off_nanos: int = 0
    decode_ms: float = 0
    decode_tokens: int = 0
    steps: int = 0
    drafted: int = 0
    accepted: int = 0
    first_token_histogram: Histogram = field(default_factory=dict)
    speed_histogram: Histogram = field(default_factory=dict)

    @property
    def tokens_per_second(self) -> float | None:
        return tokens_per_second(self.decode_tokens, self.decode_ms)

    @property
    def acceptance_length(self) -> float | None:
        return acceptance_length(self.steps, self.accepted)

    @property
    def median_first_token_ms(self) -> float | None:
        return histograms.quantile(self.first_token_histogram, 0.5)

    @property
    def slow_first_token_ms(self) -> float | None:
        """The 90th percentile of the time to the first token."""
        return histograms.quantile(self.first_token_histogram, 0.9)

    @property
    def median_tokens_per_second(self) -> float | None:
        return histograms.quantile(self.speed_histogram, 0.5)

    @property
    def slow_tokens_per_second(self) -> float | None:
        """The 10th percentile of speed."""
        return histograms.quantile(self.speed_histogram, 0.1)


HISTOGRAMS = ("first_token_histogram", "speed_histogram")
SUMS = tuple(each.name for each in fields(Totals) if each.name not in HISTOGRAMS)
# The sums that have a column of the same name on a receipt.
RECEIPT_SUMS = tuple(name for name in SUMS if name not in ("requests", "errors"))


def of_receipt(receipt: Receipt) -> Totals:
    return Totals(
        requests=1,
        errors=int(receipt.outcome in ERROR_OUTCOMES),
        first_token_histogram=histograms.of(receipt.first_token_ms if receipt.was_awaited else None),
        speed_histogram=histograms.of(receipt.tokens_per_second if receipt.was_awaited else None),
        **{name: getattr(receipt, name) for name in RECEIPT_SUMS},
    )


def add(total: Totals | Rollup, other: Totals | Rollup, times: int = 1) -> None:
    for name in SUMS:
        setattr(total, name, getattr(total, name) + times * getattr(other, name))
    for name in HISTOGRAMS:
        histograms.add(getattr(total, name), getattr(other, name), times)


def period_start(moment: datetime, period: Rollup.Period) -> datetime:
    return moment.astimezone(UTC) - (moment - _EPOCH) % PERIOD_LENGTHS[period]
