"""Related sign-ups, and taking back their promo credit."""

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from draftline.accounts.models import User
from draftline.credit import adjustments
from draftline.credit.adjustments import REVOKE
from draftline_billing import clusters
from draftline_billing.money import format_usd
from draftline_web.console.access import FORM, READ, staff_who
from draftline_web.console.forms import ActionForm
from draftline_web.console.organisations import owners_at
from draftline_web.forms import refusals_beside


@staff_who("billing.view_campaign", READ)
def page(request: HttpRequest, staff: User) -> HttpResponse:
    context = {"clusters": clusters.largest(), "least": clusters.LEAST_WALLETS, "days": clusters.LOOKS_BACK.days}
    return render(request, "draftline/console/clusters.html", context)


@staff_who(REVOKE.permission, FORM)
def revoke(request: HttpRequest, staff: User) -> HttpResponse:
    """Only what the preview listed, and what was left ticked, is revoked."""
    trait, value, form = request.GET.get("trait", ""), request.GET.get("value", ""), ActionForm(REVOKE, request)
    if trait not in clusters.TRAITS or not value.isprintable():
        raise Http404
    unspent = clusters.unspent_grants(trait, value).select_related("wallet__organisation")
    listed = list(unspent.prefetch_related(owners_at("wallet__organisation__"))[: adjustments.MOST_REVOKED_AT_ONCE])
    sent_ids = set(request.POST.getlist("grants"))
    ticked = [each for each in listed if (str(each.pk) in sent_ids if form.is_bound else not vars(each)["has_paid"])]
    if form.is_valid():
        with refusals_beside(form, None):
            done = adjustments.revoke_promos([each.pk for each in ticked], staff, **form.changes())
            messages.success(request, f"Revoked {format_usd(done.nanos)}, from {done.grants:,} of the grants.")
            return redirect("console:clusters")
    context = {
        "form": form,
        "trait": trait,
        "value": value,
        "grants": listed,
        "ticked": {each.pk for each in ticked},
        "ticked_nanos": sum(each.remaining_nanos for each in ticked),
        "count": unspent.count(),
    }
    return render(request, "draftline/console/cluster.html", context)
