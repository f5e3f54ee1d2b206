"""Making promo campaigns, and following what they bring."""

from django.contrib import messages
from django.db.models import Count, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils import timezone

from draftline.accounts.models import User
from draftline.core import links
from draftline.promos import campaigns, sign_up_codes
from draftline.promos.campaigns import ADD_CAMPAIGN
from draftline_billing import campaign_results, promos
from draftline_billing.models import Campaign, PromoCode
from draftline_web.console.access import ACT, FORM, READ, staff_who
from draftline_web.console.forms import OnceActionForm
from draftline_web.forms import form_page
from draftline_web.paging import page_of


class CampaignForm(OnceActionForm):
    beside = "code"
    field_by_code = {"invalid_window": "ends_at"}


@staff_who("billing.view_campaign", READ)
def page(request: HttpRequest, staff: User) -> HttpResponse:
    listed = page_of(_with_codes_left(), request)
    results = campaign_results.of([each.pk for each in listed.rows])
    rows = [(each, results[each.pk], _state(each)) for each in listed.rows]
    return render(request, "draftline/console/campaigns.html", {"listed": listed, "rows": rows})


@staff_who(ADD_CAMPAIGN.permission, FORM)
def create(request: HttpRequest, staff: User) -> HttpResponse:
    form, back = CampaignForm(ADD_CAMPAIGN, request), reverse("console:campaigns")
    form.fields["code"].initial = promos.random_code("PROMO")
    if form.save(staff):
        return redirect("console:campaign", form.result.pk) if form.result else redirect(back)
    return form_page(request, form, title="New campaign", button="Create campaign", back=back)


@staff_who("billing.view_campaign", READ)
def one(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    campaign = get_object_or_404(_with_codes_left(), pk=pk)
    shows_code = not campaign.single_use and staff.has_perm("billing.view_promocode")
    code = campaign.codes.get().code if shows_code else None
    context = {
        "campaign": campaign,
        "state": _state(campaign),
        "results": campaign_results.of([pk])[pk],
        "link": code and f"{links.site(request)}/signup?{sign_up_codes.PARAMETER}={code}",
        "redemptions": page_of(campaign.redemptions.select_related("wallet__organisation", "grant"), request),
    }
    return render(request, "draftline/console/campaign.html", context)


@staff_who("billing.change_campaign", ACT)
def switch(request: HttpRequest, staff: User, pk: int, enabled: bool) -> HttpResponse:
    campaigns.switch(get_object_or_404(Campaign, pk=pk), staff, enabled=enabled)
    return redirect("console:campaign", pk)


@staff_who("billing.change_promocode", ACT)
def switch_code(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    code, enabled = promos.normalise(request.POST.get("code", "")), "on" in request.POST
    if promo := code.isprintable() and PromoCode.objects.filter(campaign=pk, code=code).first():
        campaigns.switch(promo, staff, enabled=enabled)
        messages.success(request, f"The code {promo} is switched {'on' if enabled else 'off'}.")
    else:
        messages.error(request, "This campaign has no such code.")
    return redirect("console:campaign", pk)


def _with_codes_left() -> QuerySet[Campaign]:
    usable = Q(codes__enabled=True) & (Q(single_use=False) | Q(codes__redeemed=0))
    return Campaign.objects.annotate(codes_made=Count("codes"), codes_left=Count("codes", filter=usable))


def _state(campaign: Campaign) -> str:
    """“On” only while it can be redeemed. The campaign comes from `_with_codes_left`."""
    now, counts = timezone.now(), vars(campaign)
    if not campaign.enabled:
        return "Off"
    if campaign.redeemed in (campaign.max_redemptions, counts["codes_made"] if campaign.single_use else None):
        return "Used up"
    if campaign.ends_at and campaign.ends_at <= now:
        return "Ended"
    if not counts["codes_left"]:
        return "No code is on"
    return "Not started" if campaign.starts_at and now < campaign.starts_at else "On"
