import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from draftline.reports import over_time
from draftline.reports import sums as reports_sums
from draftline.usage import rollups, totals
from draftline.usage.models import Receipt, Rollup
from draftline.usage.totals import Totals

pytestmark = pytest.mark.postgres

# Clocks change in these days: on 8 March in New York, and by half an hour on 5 April on Lord Howe Island.
FIRST_DAYS = {
    "UTC": (3, 6),
    "America/New_York": (3, 6),
    "Asia/Kathmandu": (3, 6),
    "Pacific/Kiritimati": (3, 6),
    "Etc/GMT+12": (3, 6),
    "Australia/Lord_Howe": (4, 3),
}


def midnights(zone):
    return [datetime(2026, *FIRST_DAYS[zone], tzinfo=ZoneInfo(zone)) + timedelta(days=n) for n in range(5)]


def add_receipts(owner, edges):
    """Some at random, and some within a moment of each edge. The last few are not rolled up."""
    rng, start = random.Random(0), edges[0].astimezone(UTC)
    times = [start + timedelta(days=rng.uniform(-1, 5)) for _ in range(60)]
    times += [edge.astimezone(UTC) + timedelta(seconds=each) for edge in edges for each in (-900, -0.001, 0, 900)]
    rng.shuffle(times)

    def receipt(at):
        timed = {"first_token_ms": rng.uniform(9, 99), "decode_tokens": 50, "decode_ms": rng.randrange(100, 900)}
        facts = owner.facts(model=rng.choice("ab"), cost_nanos=rng.randrange(1000), **timed)
        return Receipt(**facts, admitted_at=at, settled_at=at)

    for part in (times[:-10], times[-10:]):
        rollups.roll_up()
        Receipt.objects.bulk_create(map(receipt, part))


def figures(sums):
    return sums.requests, sums.cost_nanos, sums.median_first_token_ms, sums.slow_tokens_per_second


def added_one_by_one(start, end, **only):
    sums = Totals()
    for receipt in Receipt.objects.filter(settled_at__gte=start, settled_at__lt=end, **only):
        totals.add(sums, totals.of_receipt(receipt))
    return figures(sums)


@pytest.mark.parametrize("zone", FIRST_DAYS)
def test_a_day_in_any_zone_has_exactly_its_own_requests(owner, zone):
    add_receipts(owner, edges := midnights(zone))
    report = over_time.between(owner.organisation, edges, group_by=["model"])
    assert list(map(figures, report.buckets.values())) == [added_one_by_one(*day) for day in pairwise(edges)]
    assert figures(report.groups[over_time.Group(model="a")]) == added_one_by_one(edges[0], edges[-1], model="a")
    only_b = over_time.between(owner.organisation, edges, over_time.Group(model="b"))
    assert figures(only_b.total) == added_one_by_one(edges[0], edges[-1], model="b")


def test_where_only_whole_days_are_kept_each_counts_once_for_the_nearest(owner):
    add_receipts(owner, edges := midnights("America/New_York"))
    rollups.roll_up()
    Rollup.objects.exclude(period="day").delete()
    days = over_time.between(owner.organisation, edges).buckets.values()
    assert list(map(figures, days)) == [added_one_by_one(*day) for day in pairwise(midnights("UTC"))]


def test_a_day_in_berlin_takes_three_roll_ups():
    start = datetime(2026, 1, 5, 23, tzinfo=UTC)
    assert sorted(sign for _, sign in reports_sums.ranges_between(start, start + timedelta(days=1))) == [-1, 1, 1]


def test_a_quarter_in_kolkata_takes_three_runs_a_day_and_five_in_all():
    edges = [datetime(2026, 1, 5, 18, 30, tzinfo=UTC) + timedelta(days=n) for n in range(91)]
    signs = Counter()
    for day in pairwise(edges):
        signs.update(dict(reports_sums.ranges_between(*day)))
    assert (len(signs), len(reports_sums.merge_ranges(signs))) == (3 * 90 + 2, 5)
