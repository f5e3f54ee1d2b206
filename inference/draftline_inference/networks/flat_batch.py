"""A pass's spans as a few arrays of integers, which are all that a device needs to be sent."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from draftline_inference.networks.cache import PAGE_TOKENS, Span, pages_for

Array = NDArray[np.int64]

# The largest pass that is worth padding. A larger one takes so long that launching its kernels costs little beside it.
_PADDED_SPAN_ROWS, _PADDED_ROWS, _PADDED_PAGES = PAGE_TOKENS, 256, 4096
_LEAST_PADDED_PAGES = 8
_WASTED_PAGES = 1024  # reading more would cost more than a graph saves, as where one long context is among short ones


def rows_of(spans: Sequence[Span]) -> Array:
    """Each row's token, position and slot in the cache, [3, rows]."""
    return np.array(
        [
            (token, at, span.pages[at // PAGE_TOKENS] * PAGE_TOKENS + at % PAGE_TOKENS)
            for span in spans
            for at, token in enumerate(span.tokens, span.start)
        ]
    ).T


def grouped(spans: Sequence[Span]) -> list[Array]:
    """The rows [4, rows], and then each group's queries [spans, rows] and pages [spans, pages].

    The spans of a group share one call of attention. They are of like size, since each is padded to the largest.
    A row's fourth number says where its result lies among the groups'.
    """
    groups: dict[tuple[int, int], list[int]] = defaultdict(list)
    for index, span in enumerate(spans):
        groups[(len(span.tokens) // 16).bit_length(), pages_for(span.end).bit_length() // 2].append(index)
    firsts = list(accumulate((len(span.tokens) for span in spans), initial=0))
    places, arrays, results = np.empty(firsts[-1], np.int64), list[Array](), 0
    for members in groups.values():
        own = [spans[index] for index in members]
        height, width = _largest(own)
        arrays += _tables(own, [firsts[index] for index in members], height, width)
        for index in members:
            places[firsts[index] : firsts[index + 1]] = np.arange(len(spans[index].tokens)) + results
            results += height
    return [np.vstack([rows_of(spans), places]), *arrays]


def padded(spans: Sequence[Span], spare_slot: int) -> list[Array] | None:
    """The same as one group, padded to one of few shapes, or None if it is too large. Padding writes to `spare_slot`.

    Spans of one length are padded with whole spans, so a drafter's blocks keep their shape.
    """
    lengths, count = [len(span.tokens) for span in spans], _power_of_two(len(spans))
    height, width = _largest(spans)
    if min(lengths) == height:
        row_count = count * height
    else:
        height, row_count = _power_of_two(height), _power_of_two(sum(lengths))
    whole = _power_of_two(width)  # every padded page is read, so widths go in finer steps
    width = max(_LEAST_PADDED_PAGES, whole if 4 * width > 3 * whole else 3 * whole // 4)
    most_pages = min(_PADDED_PAGES, _WASTED_PAGES + sum(pages_for(span.end) for span in spans))
    if height > _PADDED_SPAN_ROWS or row_count > _PADDED_ROWS or count * width > most_pages:
        return None
    rows = np.tile([[0], [0], [spare_slot], [0]], row_count)
    rows[:3, : sum(lengths)] = rows_of(spans)
    rows[3, : sum(lengths)] = [index * height + row for index, length in enumerate(lengths) for row in range(length)]
    queries, pages = _tables(spans, list(accumulate(lengths[:-1], initial=0)), height, width)
    repeating_the_last = np.arange(count).clip(max=len(spans) - 1)
    return [rows, queries[repeating_the_last], pages[repeating_the_last]]


def _largest(spans: Sequence[Span]) -> tuple[int, int]:
    return max(len(span.tokens) for span in spans), max(pages_for(span.end) for span in spans)


def _tables(spans: Sequence[Span], firsts: Sequence[int], height: int, width: int) -> list[Array]:
    """Each span's rows, of which a short one repeats its last, and its pages."""
    lasts = np.array([[len(span.tokens) - 1] for span in spans])
    pages = np.zeros((len(spans), width), np.int64)
    for own, span in zip(pages, spans, strict=True):
        own[: len(span.pages)] = span.pages[:width]
    return [np.array(firsts)[:, None] + np.minimum(np.arange(height), lasts), pages]


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
