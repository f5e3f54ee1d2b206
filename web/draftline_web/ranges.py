"""The stretches of time that the overview can show."""

from dataclasses import dataclass
from datetime import datetime

from draftline.usage.models import Rollup
from draftline.usage.totals import PERIOD_LENGTHS, period_start


@dataclass(frozen=True)
class Range:
    slug: str
    label: str
    period: Rollup.Period
    periods: int

    def start(self, now: datetime) -> datetime:
        return period_start(now, self.period) - (self.periods - 1) * PERIOD_LENGTHS[self.period]


RANGES = (
    Range("quarter-hour", "15 minutes", Rollup.Period.MINUTE, 15),
    Range("hour", "60 minutes", Rollup.Period.MINUTE, 60),
    Range("day", "24 hours", Rollup.Period.HOUR, 24),
    Range("month", "30 days", Rollup.Period.DAY, 30),
)


def choose(slug: str | None, newest_request_at: datetime | None, now: datetime) -> Range:
    """The range that was asked for, or else the shortest that has something to show."""
    asked = (each for each in RANGES if each.slug == slug)
    with_requests = (each for each in RANGES if each.start(now) <= (newest_request_at or now))
    return next(asked, None) or next(with_requests, RANGES[-1])
