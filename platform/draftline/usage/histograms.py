"""Histograms that can be added together: {bucket: count}, each bucket 9% wider than the one before."""

import math
from collections import defaultdict
from collections.abc import Iterable

Histogram = dict[str, int]  # the keys are strings because it is stored as JSON

BUCKETS_PER_DOUBLING = 8


def of(value: float | None) -> Histogram:
    if value is None or value <= 0:
        return {}
    return {str(round(math.log2(value) * BUCKETS_PER_DOUBLING)): 1}


def add(histogram: Histogram, other: Histogram, times: int = 1) -> None:
    for bucket, count in other.items():
        histogram[bucket] = histogram.get(bucket, 0) + times * count


def merged(many: Iterable[dict[int, int]]) -> Histogram:
    """The sum of many histograms. They come with numbers as keys, which are quicker than strings."""
    counts: dict[int, int] = defaultdict(int)
    for each in many:
        for bucket, count in each.items():
            counts[bucket] += count
    return {str(bucket): count for bucket, count in counts.items()}


def quantile(histogram: Histogram, share: float) -> float | None:
    """The value that `share` of the samples do not exceed, to within 5%."""
    rank = share * sum(histogram.values())
    seen = 0
    for bucket in sorted(map(int, histogram)):
        seen += histogram[str(bucket)]
        if seen and seen >= rank:  # taking one histogram from another leaves empty buckets
            return round(math.pow(2, bucket / BUCKETS_PER_DOUBLING), 2)
    return None
