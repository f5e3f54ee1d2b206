import json

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from draftline.accounts import keys
from draftline.usage import reports
from draftline_web import ranges
from draftline_web.viewer import Viewer, signed_in

LATEST_REQUESTS = 8


@signed_in
def page(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    return render(request, "draftline/overview/page.html", {**live_context(request, viewer), "ranges": ranges.RANGES})


def live_context(request: HttpRequest, viewer: Viewer) -> dict[str, object]:
    organisation, now = viewer.organisation, timezone.now()
    receipts = list(organisation.receipts.select_related("key").order_by("-pk")[:LATEST_REQUESTS])
    shown = ranges.choose(request.GET.get("range"), receipts[0].settled_at if receipts else None, now)
    report = reports.usage(organisation, shown.period, shown.start(now), now)
    throughput = {
        "period": report.period,
        "times": [int(start.timestamp()) for start in report.buckets],
        "speeds": [bucket.tokens_per_second for bucket in report.buckets.values()],
    }
    return {
        "range": shown,
        "total": report.total,
        "throughput": json.dumps(throughput),
        "receipts": receipts,
        "has_key": keys.usable().filter(organisation=organisation).exists(),
    }
