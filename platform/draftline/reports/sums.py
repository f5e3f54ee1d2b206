"""Summing roll-ups in the database, from the fewest that make up a stretch of time.

A day in Berlin is a UTC day, plus the hour before it and less its own last hour: three rows in place of 24. Where the
finer ones are no longer kept, the nearest UTC days are used. An object for each row would be most of a report's time.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec
from django.core.exceptions import EmptyResultSet
from django.db import connection
from django.db.models import QuerySet

from draftline.usage import histograms, totals
from draftline.usage.models import Rollup
from draftline.usage.totals import PERIOD_LENGTHS, Totals, period_start

_read_histograms = msgspec.json.Decoder(list[dict[int, int]]).decode
_SUMMED = totals.SUMS + totals.HISTOGRAMS
_COARSEST_FIRST = (Rollup.Period.DAY, Rollup.Period.HOUR, Rollup.Period.MINUTE)


class RollupRange(NamedTuple):
    """The roll-ups of one period that begin at `start` or later, and before `end`."""

    period: Rollup.Period
    start: datetime
    end: datetime


def by_range(
    rollups: QuerySet[Rollup], spans: Collection[RollupRange], *columns: str
) -> Iterator[tuple[RollupRange, tuple[Any, ...], Totals]]:
    """The sums for each range, and within it for each combination of the columns' values, in one query."""
    if not (numbered := list(spans)):
        return
    moment = connection.ops.adapt_datetimefield_value
    rows = [each for span in numbered for each in (span.period.value, moment(span.start), moment(span.end))]
    try:
        source, filters = rollups.values("period", "starts_at", *columns, *_SUMMED).query.sql_with_params()
    except EmptyResultSet:  # Django writes no SQL for a filter that nothing can match
        return
    within = "r.period = span_period AND r.starts_at >= span_start AND r.starts_at < span_end"
    # Both forms make the database look each span up in the index, where it might try every roll-up against every span.
    if connection.vendor == "sqlite":
        source, joining = f"({source}) r ON {within}", "GROUP_CONCAT({})"
    else:
        source, joining = f"LATERAL (SELECT * FROM ({source}) r WHERE {within} OFFSET 0) r", "STRING_AGG({}::text, ',')"
    groups = ", ".join(["span", *map(connection.ops.quote_name, columns)])
    parts = ", ".join([*(f"SUM({name})" for name in totals.SUMS), *map(joining.format, totals.HISTOGRAMS)])
    values = ", ".join(f"({n}, %s, %s, %s)" for n in range(len(numbered)))
    with connection.cursor() as cursor:
        cursor.execute(
            f"WITH spans (span, span_period, span_start, span_end) AS (VALUES {values}) "
            f"SELECT {groups}, {parts} FROM spans CROSS JOIN {source} GROUP BY {groups}",
            [*rows, *filters],
        )
        for number, *row in cursor.fetchall():
            yield numbered[number], tuple(row[: len(columns)]), _totals(row[len(columns) :])


def _totals(parts: Sequence[Any]) -> Totals:
    # PostgreSQL sums whole numbers as decimals.
    sums = Totals(*(int(each) if isinstance(each, Decimal) else each for each in parts[: len(totals.SUMS)]))  # type: ignore[arg-type]
    for name, joined in zip(totals.HISTOGRAMS, parts[len(totals.SUMS) :], strict=True):
        setattr(sums, name, histograms.merged(_read_histograms(f"[{joined}]")))
    return sums


def ranges_between(start: datetime, end: datetime, level: int = 0, sign: int = 1) -> Iterator[tuple[RollupRange, int]]:
    """The ranges that make up the time between two whole UTC minutes, each with 1 to add it or -1 to subtract it."""
    if end < start:
        start, end, sign = end, start, -sign
    if end == start or level == len(_COARSEST_FIRST):
        return
    period = _COARSEST_FIRST[level]
    half = PERIOD_LENGTHS[period] / 2
    if end - start <= half:
        yield from ranges_between(start, end, level + 1, sign)
        return
    first, after = period_start(start + half, period), period_start(end + half, period)
    if first < after:
        yield RollupRange(period, first, after), sign
    yield from ranges_between(start, first, level + 1, sign)
    yield from ranges_between(after, end, level + 1, sign)


def merge_ranges(signs: Mapping[RollupRange, int]) -> dict[RollupRange, int]:
    """The same sum in fewer ranges: those that cancel are left out, and neighbours of one sign are joined."""
    merged: dict[RollupRange, int] = {}
    for span, sign in sorted(item for item in signs.items() if item[1]):
        last = next(reversed(merged), None)
        if last and (last.period, last.end, merged[last]) == (span.period, span.start, sign):
            del merged[last]
            span = span._replace(start=last.start)
        merged[span] = sign
    return merged
