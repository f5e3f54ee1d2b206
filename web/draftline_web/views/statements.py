from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from draftline_billing import statements
from draftline_billing.models import Grant, LedgerEntry
from draftline_web.viewer import Viewer, signed_in

LINE_NAMES: dict[str, str] = {
    Grant.Source.PURCHASE: "Credit bought",
    Grant.Source.PROMO: "Credit from promo codes",
    Grant.Source.ADMIN: "Credit from an admin",
    LedgerEntry.Kind.CHARGE: "Charges for requests",
    LedgerEntry.Kind.EXPIRY: "Credit that expired",
    LedgerEntry.Kind.REVOCATION: "Credit revoked",
    LedgerEntry.Kind.REFUND: "Refunds of purchases",
    LedgerEntry.Kind.DISPUTE: "Disputes",
}


@require_safe
@signed_in
def page(request: HttpRequest, viewer: Viewer, month: str | None = None) -> HttpResponse:
    wallet_id = viewer.organisation.wallet_id
    months = statements.months(wallet_id)
    shown = months[0] if month is None else statements.parse_month(month)
    if shown is None or shown not in months:
        raise Http404
    statement = statements.read(wallet_id, shown)
    amounts = [*statement.credits_by_source.items(), *statement.others_by_kind.items()]
    context = {
        "statement": statement,
        "lines": [(LINE_NAMES.get(name, name.capitalize()), nanos) for name, nanos in amounts],
        "summaries": statements.summaries(wallet_id, months),
    }
    return render(request, "draftline/statements/page.html", context)
