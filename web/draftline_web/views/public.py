"""The pages that need no account."""

from datetime import timedelta

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.views.decorators.http import require_safe

from draftline.catalogue import access, listing
from draftline.catalogue.listing import Listed
from draftline.core import links
from draftline.reports import status
from draftline.site.models import Incident
from draftline_web import reference, snippets
from draftline_web.paging import page_of
from draftline_web.viewer import viewer_of

LANDING_MODELS = 6


def landing(request: HttpRequest) -> HttpResponse:
    listed = offered_to(request)[:LANDING_MODELS]
    example = snippets.first_calls(links.site(request) + "/v1", listed[0].model.name if listed else "MODEL", None)[1]
    return render(request, "draftline/public/landing.html", {"models": _with_records(listed), "snippet": example})


@require_safe
def models(request: HttpRequest) -> HttpResponse:
    context = {"models": _with_records(offered_to(request)), "speed_days": status.SPEED_DAYS}
    return render(request, "draftline/public/models.html", context)


@require_safe
def quickstart(request: HttpRequest) -> HttpResponse:
    site, offered = links.site(request), [each.model for each in offered_to(request)]
    model = next((each for each in offered if each.name == request.GET.get("model")), offered[0] if offered else None)
    name, context_length = (model.name, model.context_length) if model else ("MODEL", 131_072)
    context = {
        "offered": offered,
        "model": model,
        "site": site,
        "key_variable": snippets.KEY_VARIABLE,
        "calls": snippets.first_calls(f"{site}/v1", name, None),
        "agents": snippets.agents(site, name, context_length),
    }
    return render(request, "draftline/public/quickstart.html", context)


@require_safe
def api_reference(request: HttpRequest) -> HttpResponse:
    is_staff = request.user.is_staff
    sections = [each for each in reference.sections() if is_staff or not each.is_for_staff]
    return render(request, "draftline/public/reference.html", {"sections": sections, "site": links.site(request)})


@require_safe
def model_status(request: HttpRequest) -> HttpResponse:
    listed, today = offered_to(request), timezone.now().date()
    states, days = status.states(listed), [today - timedelta(days=n) for n in reversed(range(status.HISTORY_DAYS))]
    rows = [
        (each.model, states[each.model.name], record, [(day, record.served.get(day)) for day in days])
        for each, record in _with_records(listed)
    ]
    unwell = sum(state in ("degraded", "down") for state in states.values())
    context = {"rows": rows, "unwell": unwell, "days": len(days), "past": page_of(Incident.objects.all(), request)}
    return render(request, "draftline/public/status.html", context)


def offered_to(request: HttpRequest) -> list[Listed]:
    viewer = viewer_of(request)
    return listing.for_caller(access.scope_in(viewer.organisation.pk) if viewer else listing.A_VISITOR)


def _with_records(listed: list[Listed]) -> list[tuple[Listed, status.Record]]:
    records = status.records()
    return [(each, records.get(each.model.pk, status.Record())) for each in listed]
