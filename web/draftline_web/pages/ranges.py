"""The stretches of time that the overview can show, in the viewer's time zone."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from draftline.usage import retention
from draftline.usage.models import Rollup
from draftline.usage.totals import PERIOD_LENGTHS, period_start

Period = Rollup.Period
CUSTOM = "custom"
_MOST_DAYS_BY_HOUR = 2


@dataclass(frozen=True)
class Range:
    slug: str
    label: str
    period: Period
    periods: int

    def edges(self, now: datetime, zone: ZoneInfo) -> list[datetime]:
        """The edges of the range's periods. The last period is the one that is under way."""
        if self.period == Period.DAY:
            today = now.astimezone(zone).date()
            return midnights(today - timedelta(days=self.periods - 1), today, zone)
        newest, length = period_start(now, self.period), PERIOD_LENGTHS[self.period]
        return [newest + index * length for index in range(1 - self.periods, 2)]


RANGES = (
    Range("quarter-hour", "Last 15 minutes", Period.MINUTE, 15),
    Range("hour", "Last 60 minutes", Period.MINUTE, 60),
    Range("day", "Last 24 hours", Period.HOUR, 24),
    Range("week", "Last 7 days", Period.DAY, 7),
    Range("month", "Last 30 days", Period.DAY, 30),
    Range("quarter", "Last 90 days", Period.DAY, 90),
)


def choose(slug: str | None, newest_request_at: datetime | None, now: datetime, zone: ZoneInfo) -> Range:
    """The range that was asked for, or else the shortest that has something to show."""
    asked = (each for each in RANGES if each.slug == slug)
    with_requests = (each for each in RANGES if each.edges(now, zone)[0] <= (newest_request_at or now))
    return next(asked, None) or next(with_requests, RANGES[-1])


def of_days(first: date, last: date, zone: ZoneInfo) -> tuple[Period, list[datetime]]:
    edges = midnights(first, last, zone)
    if len(edges) - 1 > _MOST_DAYS_BY_HOUR or edges[0] < retention.kept_from():
        return Period.DAY, edges
    # On the roll-ups' own hours, which in some zones begin at half past.
    start, hour = period_start(edges[0], Period.HOUR), PERIOD_LENGTHS[Period.HOUR]
    hours = [start + index * hour for index in range(1, 24 * _MOST_DAYS_BY_HOUR + 2)]
    return Period.HOUR, [edges[0], *(each for each in hours if each < edges[-1]), edges[-1]]


def midnights(first: date, last: date, zone: ZoneInfo) -> list[datetime]:
    """Each midnight from the start of the `first` day to the end of the `last`."""
    return [datetime.combine(first + timedelta(days=n), time(), zone) for n in range((last - first).days + 2)]
