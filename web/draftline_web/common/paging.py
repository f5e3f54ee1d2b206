"""Newest-first lists, paged by id: no count is taken, and new rows do not shift an older page."""

import re
from dataclasses import dataclass
from typing import Generic, TypeVar

from django.db.models import Model, QuerySet
from django.http import HttpRequest

ROWS_A_PAGE = 25

Row = TypeVar("Row", bound=Model)


@dataclass(frozen=True)
class Page(Generic[Row]):
    rows: list[Row]
    before: int | None  # None on the newest page
    older: int | None  # the `before` of the next page, if there is one


def page_of(rows: QuerySet[Row], request: HttpRequest) -> Page[Row]:
    typed = request.GET.get("before", "")
    before = int(typed) if re.fullmatch(r"[1-9][0-9]{0,17}", typed) else None
    found = list((rows.filter(pk__lt=before) if before else rows).order_by("-pk")[: ROWS_A_PAGE + 1])
    shown = found[:ROWS_A_PAGE]
    return Page(shown, before, shown[-1].pk if len(found) > ROWS_A_PAGE else None)
