"""The page of an organisation's rented pools."""

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render

from draftline.accounts.roles import Ability
from draftline.fleet.rent import report
from draftline_billing.ledger import statements
from draftline_billing.prices import MS_PER_HOUR
from draftline_web.common.routes import READ, member_page
from draftline_web.common.viewer import Viewer


@member_page("rent/", "rent", Ability.SEE, READ)
@member_page("rent/<str:month>/", "rent", Ability.SEE, READ)
def page(request: HttpRequest, viewer: Viewer, month: str | None = None) -> HttpResponse:
    organisation = viewer.organisation
    first_at = organisation.rented_hours.order_by("pk").values_list("starts_at", flat=True).first()
    months = statements.months_since(first_at)
    if (shown := months[0] if month is None else statements.parse_month(month)) is None:
        raise Http404
    days = report.by_day(organisation, shown)
    slot_ms = sum(day.slot_ms for day in days)
    context = {
        "month": shown,
        "months": months,
        "pools": report.pools_of(organisation),
        "days": days,
        "gpu_hours": sum(day.gpu_ms for day in days) / MS_PER_HOUR,
        "cost_nanos": sum(day.cost_nanos for day in days),
        "use": sum(day.busy_slot_ms for day in days) / slot_ms if slot_ms else None,
    }
    return render(request, "draftline/rent/page.html", context)
