"""The home page: the balance, charts of usage, and the latest requests."""

import json
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from django.db.models import Exists, OuterRef
from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import render
from django.utils import timezone

from draftline.accounts import credentials
from draftline.accounts.roles import Ability
from draftline.fleet.rent import report
from draftline.reports import over_time, search
from draftline.reports.over_time import UsageReport
from draftline.usage.models import Receipt
from draftline.usage.totals import Totals
from draftline_billing.money import NANOS_PER_USD
from draftline_web.common.routes import READ, as_member, public_page
from draftline_web.common.viewer import Viewer
from draftline_web.pages import public, ranges
from draftline_web.pages.filters import ChartFilters

LATEST_REQUESTS = 6
BUSIEST_GROUPS = 12
RATE_DAYS = 7
CHART_LINES: dict[str, dict[str, Callable[[Totals], float | None]]] = {
    "spend": {"Spend": lambda sums: sums.cost_nanos / NANOS_PER_USD},
    "tokens": {"Output": lambda sums: sums.completion_tokens, "Input": lambda sums: sums.prompt_tokens},
    "speed": {
        "Median": lambda sums: sums.median_tokens_per_second,
        "Slowest tenth": lambda sums: sums.slow_tokens_per_second,
    },
    "first-token": {
        "Median": lambda sums: sums.median_first_token_ms,
        "Slowest tenth": lambda sums: sums.slow_first_token_ms,
    },
    "acceptance": {"Acceptance length": lambda sums: sums.acceptance_length},
    "errors": {"Errors": lambda sums: sums.errors},
}


@public_page("", "home", READ)
def home(request: HttpRequest) -> HttpResponseBase:
    if not request.user.is_authenticated:
        return public.landing(request)
    template = "draftline/overview/page.html"
    return as_member(request, Ability.SEE, lambda viewer: render(request, template, live_context(request, viewer)))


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
        "series": json.dumps(_series(report, period, filters.zone)),
        "chart_names": list(CHART_LINES),
        "speeds": [(key_names[group.key], group, sums) for group, sums in groups if group.key],
        "receipts": receipts,
        **_pace(viewer, filters.zone, now),
        **_first_steps(viewer),
    }


def mark(moment: datetime) -> str:
    """A moment as text that sorts by time. An open page sends one back, to say when its charts or its day move on."""
    return f"{moment.astimezone(UTC):%Y%m%d%H%M}"


def _pace(viewer: Viewer, zone: ZoneInfo, now: datetime) -> dict[str, object]:
    today = now.astimezone(zone).date()
    first, *_, midnight, next_midnight = ranges.midnights(today - timedelta(days=RATE_DAYS - 1), today, zone)
    week = over_time.between(viewer.organisation, [first, midnight, next_midnight])
    # Its first minutes are no guide to a whole day.
    days = max(1, (now - max(first, viewer.organisation.created_at)) / timedelta(days=1))
    rent_nanos = report.charged_since(viewer.organisation, first) if viewer.wallet.is_invoiced else 0
    nanos_a_day = (week.total.cost_nanos + rent_nanos) / days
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


def _series(report: UsageReport, period: str, zone: ZoneInfo) -> dict[str, Any]:
    return {
        "period": period,
        "zone": zone.key,
        "times": [int(start.timestamp()) for start in report.buckets],
        "charts": {
            chart: {label: list(map(read, report.buckets.values())) for label, read in lines.items()}
            for chart, lines in CHART_LINES.items()
        },
    }
