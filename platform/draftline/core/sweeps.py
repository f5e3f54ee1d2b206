"""Cuts a sweep's work into batches, each of which takes a fixed number of statements and one short transaction."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from django.db.models import QuerySet

BATCH_ROWS = 500


def batches(ids: Iterable[int]) -> Iterator[list[int]]:
    rest = iter(ids)
    while batch := list(islice(rest, BATCH_ROWS)):
        yield batch


def batches_of(rows: QuerySet[Any]) -> Iterator[list[int]]:
    """The rows' ids. They are found once, since finding each batch anew would cost the square of their number."""
    return batches(rows.values_list("pk", flat=True))
