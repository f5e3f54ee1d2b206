import json
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from django.db.models import Exists, OuterRef
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from draftline.accounts import credentials
from draftline.reports import over_time, search
from draftline.usage.models import Receipt
from draftline_web import charts, ranges
from draftline_web.filters import ChartFilters
from draftline_web.viewer import Viewer, signed_in

LATEST_REQUESTS = 6
BUSIEST_GROUPS = 12
RATE_DAYS = 7


@signed_in
def page(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    return render(request, "draftline/overview/page.html", live_context(request, viewer))


def live_context(request: HttpRequest, viewer: Viewer) -> dict[str, object]:
    organisation, now = viewer.organisation, timezone.now()
    filters = ChartFilters(request, organisation)
    key, model = filters.cleaned_data.get("key"), filters.cleaned_data.get("model", "")
    matching = search.matching(organisation, search.Search(key=key, model=model))
    receipts = list(matching.prefetch_related("key").order_by("-pk")[:LATEST_REQUESTS])
    period, edges = filters.stretch(receipts[0].settled_at if receipts else None)
    next_midnight = ranges.midnights(filters.today, filters.today, filters.zone)[1]
    report = over_time.between(organisation, edges, over_time.Group(key, model or None), over_time.Group._fields)
    groups = [(group, sums) for group, sums in report.groups.items() if sums.completion_tokens][:BUSIEST_GROUPS]
    key_names = dict(organisation.keys.filter(pk__in=[group.key for group, _ in groups]).values_list("pk", "name"))
    return {
        "filters": filters,
        "until": mark(min(each for each in (edges[-1], next_midnight) if each > now)),
        "total": report.total,
        "series": json.dumps(charts.series(report, period, filters.zone)),
        "chart_names": list(charts.LINES),
        "speeds": [(key_names[group.key], group, sums) for group, sums in groups if group.key],
        "receipts": receipts,
        **_pace(viewer, filters.zone, now),
        **_first_steps(viewer),
    }


def mark(moment: datetime) -> str:
    """For the moment at which an open page's charts or its day move on. These sort as the moments do."""
    return f"{moment.astimezone(UTC):%Y%m%d%H%M}"


def _pace(viewer: Viewer, zone: ZoneInfo, now: datetime) -> dict[str, object]:
    today = now.astimezone(zone).date()
    first, *_, midnight, next_midnight = ranges.midnights(today - timedelta(days=RATE_DAYS - 1), today, zone)
    week = over_time.between(viewer.organisation, [first, midnight, next_midnight])
    # Its first minutes are no guide to a whole day.
    days = max(1, (now - max(first, viewer.organisation.created_at)) / timedelta(days=1))
    nanos_a_day = week.total.cost_nanos / days
    return {
        "today": list(week.buckets.values())[-1],
        "nanos_a_day": round(nanos_a_day),
        "days_left": viewer.wallet.days_left(nanos_a_day, now) if nanos_a_day else None,
    }


def _first_steps(viewer: Viewer) -> dict[str, object]:
    was_used = Exists(Receipt.objects.filter(key=OuterRef("pk")))
    kinds_used = set(viewer.organisation.keys.filter(was_used).values_list("is_playground", flat=True).distinct())
    has_key = credentials.usable().filter(organisation=viewer.organisation, is_playground=False).exists()
    return {"has_tried": True in kinds_used, "has_called": False in kinds_used, "has_key": has_key}
