from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_http_methods

from draftline.accounts import roles, tiers
from draftline.credit import limits
from draftline.outbox import sending
from draftline_web.editing import editing
from draftline_web.forms import sent
from draftline_web.limit_forms import OrganisationLimitsForm
from draftline_web.paging import page_of
from draftline_web.viewer import Viewer, signed_in


@require_http_methods(["GET", "HEAD", "POST"])
@signed_in
def page(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    organisation = viewer.organisation
    with editing(request, organisation):
        cap, threshold_nanos = limits.cap_of(organisation), limits.threshold_of(organisation)
        current = {"monthly_cap": cap.budget and cap.budget.limit_nanos, "low_balance_threshold": threshold_nanos}
        form = OrganisationLimitsForm(sent(request), initial=current)
        if form.is_bound:
            roles.require(viewer.member, roles.Ability.PAY)
        if form.is_valid():
            limits.set_cap(organisation, form.cleaned_data["monthly_cap"], viewer.user)
            limits.set_threshold(organisation, form.cleaned_data["low_balance_threshold"], viewer.user)
            messages.success(request, "Your limits are saved.")
            return redirect("limits")
    context = {
        "form": form,
        "standing": tiers.summary_for(organisation),
        "cap": cap,
        "threshold_nanos": threshold_nanos,
        "addresses": sending.addresses_of(organisation.pk),
        "notices": page_of(organisation.notices.all(), request),
    }
    return render(request, "draftline/limits/page.html", context)
