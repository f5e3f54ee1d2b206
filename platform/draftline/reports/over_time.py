"""Usage over time. A report reads the roll-ups and the receipts not yet in them at one instant, so it never lags."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any, NamedTuple

from django.db.models import Q

from draftline.accounts.models import Organisation
from draftline.core.errors import DraftlineError
from draftline.reports import model_names, sums
from draftline.reports.sums import RollupRange
from draftline.usage import totals
from draftline.usage.models import Receipt, Rollup
from draftline.usage.totals import Totals
from draftline_billing.database import snapshot

MAX_BUCKETS = 1500


class Group(NamedTuple):
    """The key, model and drafter that a report is grouped or filtered by. The others are None."""

    key: int | None = None
    model: str | None = None
    drafter: str | None = None  # empty for requests that had none


EVERYTHING = Group()


@dataclass(frozen=True)
class UsageReport:
    buckets: dict[datetime, Totals]  # by the start of each, oldest first, empty ones too
    total: Totals
    groups: dict[Group, Totals]  # over the whole range, the one with most output first


def edges_of(period: Rollup.Period, start: datetime, end: datetime) -> list[datetime]:
    """The edges of each whole period from the one that holds `start` to the one that holds `end`."""
    length = totals.PERIOD_LENGTHS[period]
    first = totals.period_start(start, period)
    count = (end - first) // length + 1
    if count > MAX_BUCKETS:
        raise DraftlineError(
            f"That range has more than {MAX_BUCKETS} {period}s. Shorten it, or choose a longer period.", param="period"
        )
    return [first + index * length for index in range(count + 1)]


def between(
    organisation: Organisation, edges: Sequence[datetime], only: Group = EVERYTHING, group_by: Collection[str] = ()
) -> UsageReport:
    """Usage from each edge to the next. They may be any whole minutes, such as the midnights of a time zone.

    `group_by` takes fields of `Group`.
    """
    edges = [edge.astimezone(UTC) for edge in edges]
    buckets = {edge: Totals() for edge in edges[:-1]}
    groups: dict[Group, Totals] = defaultdict(Totals)
    filters = {name: value for name in ("key", "drafter") if (value := getattr(only, name)) is not None}
    named = None if only.model is None else model_names.find(organisation, only.model)
    of_model, names = named.rows if named else Q(), model_names.current() if "model" in group_by else {}
    grouped = [name for name in (*Group._fields, "model_id") if name.removesuffix("_id") in group_by]

    def group_of(values: Iterable[Any]) -> Group:
        columns = dict(zip(grouped, values, strict=True))
        if "model" in columns:
            columns["model"] = names.get(columns.pop("model_id"), columns["model"])
        return Group(**columns)

    def add(moment: datetime, columns: dict[str, Any], part: Totals) -> None:
        """Count a part if it passes the filters. Filtering in SQL would make SQLite search all of a key's receipts."""
        if filters.items() <= columns.items() and (not named or named.covers(columns["model_id"], columns["model"])):
            totals.add(buckets[edges[bisect_right(edges, moment) - 1]], part)
            if grouped:
                totals.add(groups[group_of(columns[name] for name in grouped)], part)

    # For each span of roll-ups that is needed, the buckets that it is added to or taken from.
    uses: dict[RollupRange, list[tuple[datetime, int]]] = defaultdict(list)
    for start, end in pairwise(edges):
        for span, sign in sums.ranges_between(start, end):
            uses[span].append((start, sign))
    # Over the whole range, what one bucket adds and its neighbour takes away cancels.
    whole = sums.merge_ranges({span: sum(sign for _, sign in uses[span]) for span in uses}) if grouped else {}

    with snapshot():
        rollups = organisation.rollups.filter(of_model, **filters)
        for span, _, part in sums.by_range(rollups, uses):
            for start, sign in uses[span]:
                totals.add(buckets[start], part, sign)
        for span, values, part in sums.by_range(rollups, whole, *grouped):
            totals.add(groups[group_of(values)], part, whole[span])
        unrolled = organisation.receipts.filter(rolled_up=False, settled_at__gte=edges[0], settled_at__lt=edges[-1])
        for receipt in unrolled.exclude(outcome=Receipt.Outcome.DEFERRED).iterator():
            columns = {"key": receipt.key_id, "model_id": receipt.model_id, "model": receipt.model}
            add(receipt.settled_at, columns | {"drafter": receipt.drafter}, totals.of_receipt(receipt))
        for refused in _refusal_counts(organisation, edges):
            add(refused["starts_at"], refused | {"drafter": ""}, Totals(errors=refused["count"]))
    total = Totals()
    for bucket in buckets.values():
        totals.add(total, bucket)
    used = [group for group, its_sums in groups.items() if its_sums.requests or its_sums.errors]
    used.sort(key=lambda group: (-groups[group].completion_tokens, group))
    return UsageReport(buckets, total, {group: groups[group] for group in used})


def _refusal_counts(organisation: Organisation, edges: Sequence[datetime]) -> Iterable[dict[str, Any]]:
    """The refusal counts from the first edge to the last, in periods of which none straddles an edge."""
    period = Rollup.Period.MINUTE if any(edge.minute for edge in edges) else Rollup.Period.HOUR
    rows = organisation.refusal_counts.filter(period=period, starts_at__gte=edges[0], starts_at__lt=edges[-1])
    return map(dict, rows.values("starts_at", "key", *model_names.COLUMNS, "count").iterator())
