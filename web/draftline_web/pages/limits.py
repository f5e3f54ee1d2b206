"""The Limits page: rate limits, the monthly cap and the low-balance threshold."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from draftline.accounts import tiers
from draftline.accounts.roles import Ability
from draftline.credit import limits
from draftline.outbox import notices
from draftline_web.common.editing import EditForm, editing
from draftline_web.common.forms import UsdField, sent, succeeded
from draftline_web.common.paging import page_of
from draftline_web.common.routes import FORM, member_page
from draftline_web.common.viewer import Viewer


class OrganisationLimitsForm(EditForm):
    monthly_cap = UsdField(
        required=False,
        label="Monthly cap",
        placeholder="No cap",
        help_text="The most that all your keys may spend in a UTC month. You get a notice at 80% and at 100%.",
    )
    low_balance_threshold = UsdField(
        required=False,
        label="Low-balance threshold",
        placeholder="No threshold",
        help_text="You get a notice each time that your balance falls below this.",
    )


@member_page("limits/", "limits", Ability.SEE, FORM, to_send=Ability.PAY)
def page(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    organisation = viewer.organisation
    with editing(request, organisation):
        cap, threshold_nanos = limits.cap_of(organisation), limits.threshold_of(organisation)
        current = {"monthly_cap": cap.budget and cap.budget.limit_nanos, "low_balance_threshold": threshold_nanos}
        form = OrganisationLimitsForm(sent(request), initial=current)
        if form.is_valid():
            limits.set_cap(organisation, form.cleaned_data["monthly_cap"], viewer.user)
            limits.set_threshold(organisation, form.cleaned_data["low_balance_threshold"], viewer.user)
            return succeeded(request, "Your limits are saved.", "limits")
    context = {
        "form": form,
        "rate_limits": tiers.summary_for(organisation),
        "cap": cap,
        "threshold_nanos": threshold_nanos,
        "addresses": notices.addresses_of(organisation.pk),
        "notices": page_of(organisation.notices.all(), request),
    }
    return render(request, "draftline/limits/page.html", context)
