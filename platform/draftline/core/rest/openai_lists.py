"""A page of a list in OpenAI's shape, which its SDKs follow by themselves."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from django.db.models import QuerySet
from rest_framework.response import Response

Row = TypeVar("Row")


def page(rows: QuerySet[Any, Row] | Sequence[Row], limit: int, shown: Callable[[Row], Mapping[str, Any]]) -> Response:
    """The first `limit` of `rows`, which are in order and begin after the caller's `after`."""
    found = list(rows[: limit + 1])
    data = [shown(row) for row in found[:limit]]
    first, last = (data[0]["id"], data[-1]["id"]) if data else (None, None)
    return Response(
        {"object": "list", "data": data, "first_id": first, "last_id": last, "has_more": len(found) > limit}
    )
