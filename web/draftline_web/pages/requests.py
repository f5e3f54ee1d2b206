"""The request log, each request's receipt, and their export."""

import json
from urllib.parse import urlencode

from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render

from draftline.accounts import current_organisation
from draftline.accounts.roles import Ability
from draftline.protocol.formats.retrieval import kind_of
from draftline.protocol.types import GENERATION
from draftline.reports import exports, search
from draftline.usage import receipts, refusals
from draftline.usage.models import Receipt
from draftline_billing.ledger import charges
from draftline_web.common.paging import page_of
from draftline_web.common.routes import DOWNLOAD, READ, member_page
from draftline_web.common.viewer import Viewer
from draftline_web.pages.filters import ZONE, LogFilters

LATEST_REFUSALS = 3
_WHY_FAILED = {
    "worker_failed": "a worker broke off or could not be reached",
    "overloaded": "no worker had room, or the service was unavailable",
    "hold_lost": "the gateway that was serving it stopped",
}
_WHY_DEFERRED = {
    "gave_way": "gave way to a live request",
    "resource_unavailable": "found no spare slot",
    "insufficient_quota": "had to wait, as your credit or a budget ran out",
}


@member_page("requests/", "requests", Ability.SEE, READ)
def page(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    return render(request, "draftline/requests/page.html", live_context(request, viewer))


def live_context(request: HttpRequest, viewer: Viewer) -> dict[str, object]:
    filters = LogFilters(request, viewer.organisation)
    found = search.matching(viewer.organisation, wanted := filters.search()).prefetch_related("key")
    is_about_refusals = bool(wanted.text) or wanted.outcome == Receipt.Outcome.REFUSED
    most = 0 if request.GET.get("before") else refusals.KEPT if is_about_refusals else LATEST_REFUSALS
    refused = list(
        search.matching_refusals(viewer.organisation, wanted).select_related("key").order_by("-pk")[: most + 1]
    )
    kept = {name: value for name in (*filters.fields, ZONE) if (value := request.GET.get(name))}
    return {
        "filters": filters,
        "exports": {"Export CSV": "requests_csv", "Export JSON": "requests_json"},
        "log": page_of(found, request),
        "is_filtered": wanted != search.Search(),
        "refusals": refused[:most],
        "refusals_kept": refusals.KEPT,
        "has_more_refusals": len(refused) > most,
        "all_refusals": urlencode(kept | {"outcome": Receipt.Outcome.REFUSED}),
    }


@member_page("requests/export.csv", "requests_csv", Ability.SEE, DOWNLOAD, form="csv")
@member_page("requests/export.json", "requests_json", Ability.SEE, DOWNLOAD, form="json")
def export(request: HttpRequest, viewer: Viewer, form: str) -> HttpResponseBase:
    filters = LogFilters(request, viewer.organisation)
    if filters.errors:  # a file could not say that a filter was left out
        return render(request, "draftline/requests/page.html", live_context(request, viewer), status=400)
    return exports.download(request, viewer.organisation, search.matching(viewer.organisation, filters.search()), form)


@member_page("requests/<str:any_id>/", "receipt", Ability.SEE, READ)
def one(request: HttpRequest, viewer: Viewer, any_id: str) -> HttpResponse:
    if (receipt := receipts.find(viewer.organisation, any_id)) is None:
        if refusal := refusals.find(viewer.organisation, any_id):
            return render(request, "draftline/requests/refusal.html", {"refusal": refusal})
        for other in (each.organisation for each in viewer.memberships):
            if receipts.find(other, any_id) or refusals.find(other, any_id):
                return redirect(f"{request.path}?{current_organisation.FIELD}={other.slug}")
        raise Http404
    price, tokens = receipt.price, receipt.tokens
    generates = kind_of(receipt) == GENERATION
    lines = [
        ("Input", tokens.prompt - tokens.cached, price.input_nanos),
        *([("Cached input", tokens.cached, price.cached_input_nanos)] if tokens.cached else []),
        *([("Output", tokens.completion, price.output_nanos)] if generates else []),
    ]
    settings = receipt.sampling | ({"stream": receipt.streamed} if generates else {})
    first_token_ms = receipt.first_token_ms
    context = {
        "receipt": receipt,
        "lines": lines,
        "generates": generates,
        "settings": {name: json.dumps(value) for name, value in settings.items()},
        "total_ms": (receipt.settled_at - receipt.admitted_at).total_seconds() * 1000,
        "payers": charges.paid_from(viewer.organisation.wallet_id, receipt.request_id),
        "was_refunded": bool(charges.refunded([receipt.request_id])),
        "why_free": "" if receipt.cost_nanos else _why_free(receipt),
        "reading_ms": None if first_token_ms is None else max(0, first_token_ms - (receipt.queue_ms or 0)),
    }
    return render(request, "draftline/requests/receipt.html", context)


def _why_free(receipt: Receipt) -> str:
    if receipt.is_deferred:
        why = _WHY_DEFERRED.get(receipt.error_code, "was put back to wait")
        return f"This batch line {why}. That is not an error: it runs again with a new receipt, unless its batch ends."
    if receipt.outcome == Receipt.Outcome.FAILED:
        return f"We failed it: {_WHY_FAILED.get(receipt.error_code, 'something went wrong on our side')}."
    if receipt.outcome == Receipt.Outcome.REFUSED:
        return f"It was refused ({receipt.error_code or 'invalid_request'}), so it was not charged."
    if not (receipt.prompt_tokens or receipt.completion_tokens):
        return "The client left before a worker had begun on it."
    if receipt.written_off_nanos:
        return "The credit that was held for it was taken back while it ran, so we wrote it off."
    if receipt.price_basis == Receipt.PriceBasis.RENT:
        return "It ran on a pool that you rent by the GPU-hour."
    if receipt.discount_percent == 100:
        return "Its discount was the whole price."
    return "At this model's prices its tokens cost less than a billionth of a dollar."
