"""The fewest roll-ups that make up a stretch of time, as runs of neighbours.

A day in Berlin is a UTC day, plus the hour before it and less its own last hour: three rows in place of 24. Where the
finer ones are no longer kept, what is left is the nearest UTC days.
"""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

from draftline.usage.models import Rollup
from draftline.usage.totals import PERIOD_LENGTHS, period_start

_COARSEST_FIRST = (Rollup.Period.DAY, Rollup.Period.HOUR, Rollup.Period.MINUTE)


class Run(NamedTuple):
    """The roll-ups of one period that begin at `start` or later, and before `end`."""

    period: Rollup.Period
    start: datetime
    end: datetime


def between(start: datetime, end: datetime, level: int = 0, sign: int = 1) -> Iterator[tuple[Run, int]]:
    """Each with 1 if it is added and -1 if it is taken away. The ends are whole minutes in UTC."""
    if end < start:
        start, end, sign = end, start, -sign
    if end == start or level == len(_COARSEST_FIRST):
        return
    period = _COARSEST_FIRST[level]
    half = PERIOD_LENGTHS[period] / 2
    if end - start <= half:
        yield from between(start, end, level + 1, sign)
        return
    first, after = period_start(start + half, period), period_start(end + half, period)
    if first < after:
        yield Run(period, first, after), sign
    yield from between(start, first, level + 1, sign)
    yield from between(after, end, level + 1, sign)


def joined(signs: Mapping[Run, int]) -> dict[Run, int]:
    """The same sum in fewer runs: those that cancel are left out, and neighbours of one sign are one."""
    merged: dict[Run, int] = {}
    for run, sign in sorted(item for item in signs.items() if item[1]):
        last = next(reversed(merged), None)
        if last and (last.period, last.end, merged[last]) == (run.period, run.start, sign):
            del merged[last]
            run = run._replace(start=last.start)
        merged[run] = sign
    return merged
