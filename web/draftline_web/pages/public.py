"""The pages that need no account: the landing page, models, quickstart, reference, status and legal pages."""

from datetime import timedelta

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.templatetags.static import static
from django.urls import reverse
from django.utils import timezone
from django.utils.safestring import mark_safe
from markdown_it import MarkdownIt

from draftline.accounts.models import User
from draftline.catalogue import access, listing
from draftline.catalogue.listing import ListedModel
from draftline.core import links
from draftline.promos import sign_up_codes
from draftline.protocol.types import GENERATION, KINDS
from draftline.reports import status
from draftline.site import logo
from draftline.site.models import Acceptance, Incident, Policy
from draftline_web.common.paging import page_of
from draftline_web.common.routes import READ, public_page
from draftline_web.common.viewer import viewer_of
from draftline_web.pages import reference, snippets

LANDING_MODELS = 6
_MARKDOWN = MarkdownIt("js-default").disable("image")  # this preset takes no HTML


def landing(request: HttpRequest) -> HttpResponse:
    listed = offered_to(request)[:LANDING_MODELS]
    name, kind = (listed[0].model.name, listed[0].traits.kind) if listed else ("MODEL", GENERATION)
    example = snippets.first_calls(links.site(request) + "/v1", name, None, kind)[1]
    context = {"models": _with_records(listed), "snippet": example, "generates": kind == GENERATION}
    return render(request, "draftline/public/landing.html", context)


@public_page("models/", "models", READ)
def models(request: HttpRequest) -> HttpResponse:
    context = {"models": _with_records(offered_to(request)), "speed_days": status.SPEED_DAYS}
    return render(request, "draftline/public/models.html", context)


@public_page("quickstart/", "quickstart", READ)
def quickstart(request: HttpRequest) -> HttpResponse:
    site, offered, asked = links.site(request), offered_to(request), request.GET.get("model")
    chosen = next((each for each in offered if each.model.name == asked), offered[0] if offered else None)
    model, kind = (chosen.model, chosen.traits.kind) if chosen else (None, GENERATION)
    name, context_length = (model.name, model.context_length) if model else ("MODEL", 131_072)
    context = {
        "offered": offered,
        "model": model,
        "kind": kind,
        "site": site,
        "key_variable": snippets.KEY_VARIABLE,
        "calls": snippets.first_calls(f"{site}/v1", name, None, kind),
        "agents": snippets.agents(site, name, context_length) if kind == GENERATION else [],
    }
    return render(request, "draftline/public/quickstart.html", context)


@public_page("reference/", "reference", READ)
def api_reference(request: HttpRequest) -> HttpResponse:
    is_staff = request.user.is_staff
    sections = [each for each in reference.sections() if is_staff or not each.is_for_staff]
    return render(request, "draftline/public/reference.html", {"sections": sections, "site": links.site(request)})


@public_page("status/", "status", READ)
def model_status(request: HttpRequest) -> HttpResponse:
    listed, today = offered_to(request), timezone.now().date()
    states, days = status.states(listed), [today - timedelta(days=n) for n in reversed(range(status.HISTORY_DAYS))]
    rows = [
        (each, states[each.model.name], record, [(day, record.served.get(day)) for day in days])
        for each, record in _with_records(listed)
    ]
    unwell = sum(state in ("degraded", "down") for state in states.values())
    context = {"rows": rows, "unwell": unwell, "days": len(days), "past": page_of(Incident.objects.all(), request)}
    return render(request, "draftline/public/status.html", context)


def offered_to(request: HttpRequest) -> list[ListedModel]:
    """The viewer's models by kind, those that generate first. One with no pool has no kind yet, and comes last."""
    viewer = viewer_of(request)
    listed = listing.for_caller(access.scope_in(viewer.organisation.pk) if viewer else access.VISITOR)
    return sorted(listed, key=lambda each: (not each.pools, KINDS.index(each.traits.kind)))


def _with_records(listed: list[ListedModel]) -> list[tuple[ListedModel, status.ModelHistory]]:
    records = status.histories()
    return [(each, records.get(each.model.pk, status.ModelHistory())) for each in listed]


@public_page("favicon.ico", "favicon", READ)
def favicon(request: HttpRequest) -> HttpResponse:
    """Redirect to the icon. Browsers ask for it here beside answers that cannot name one, such as JSON."""
    return redirect(static("draftline/favicon.svg"))


def sign_up_link(request: HttpRequest) -> HttpResponse:
    """Redirect `/signup` to the sign-up form, keeping any promo code.

    Someone who is signed in takes the code to the Credits page, as following a link must not redeem it.
    """
    has_code = request.user.is_authenticated and sign_up_codes.PARAMETER in request.GET
    query = request.GET.urlencode(safe="/")
    return redirect(reverse("credits" if has_code else "account_signup") + (f"?{query}" if query else ""))


@public_page("logo.png", "logo", READ)
def logo_file(request: HttpRequest) -> HttpResponse:
    if not (png := logo.read()):
        raise Http404
    return HttpResponse(png, content_type="image/png", headers={"cache-control": "public, max-age=86400"})


@public_page("legal/<str:kind>/", "policy", READ)
@public_page("legal/<str:kind>/<int:version>/", "policy", READ)
def policy(request: HttpRequest, kind: str, version: int | None = None) -> HttpResponse:
    every = Policy.objects.filter(kind=kind if kind in Policy.Kind.values else "").order_by("-version")
    if not (versions := list(every.defer("text"))):
        raise Http404
    shown = get_object_or_404(every, version=versions[0].version if version is None else version)
    user = request.user if isinstance(request.user, User) else None
    context = {
        "policy": shown,
        "html": mark_safe(_MARKDOWN.render(shown.text)),
        "versions": versions,
        "acceptance": user and Acceptance.objects.filter(user=user, policy__kind=kind).select_related("policy").last(),
    }
    return render(request, "draftline/public/policy.html", context)
