"""Promo campaigns, what they bring, and clusters of related sign-ups."""

from django.db.models import Count, Q, QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils import timezone

from draftline.accounts.models import User
from draftline.core import links
from draftline.credit import adjustments
from draftline.credit.adjustments import REVOKE
from draftline.promos import campaigns, sign_up_codes
from draftline.promos.campaigns import ADD_CAMPAIGN
from draftline_billing.models import Campaign, PromoCode
from draftline_billing.money import format_usd
from draftline_billing.promos import clusters, outcomes, promo_codes
from draftline_web.common.forms import failed, form_page, refusals_beside, succeeded
from draftline_web.common.paging import page_of
from draftline_web.common.routes import ACT, FORM, READ, staff_page
from draftline_web.console.forms import ActionForm, OnceActionForm
from draftline_web.console.organisations import owners_at


class CampaignForm(OnceActionForm):
    beside = "code"
    field_by_code = {"invalid_window": "ends_at"}


@staff_page("campaigns/", "campaigns", "billing.view_campaign", READ)
def page(request: HttpRequest, staff: User) -> HttpResponse:
    listed = page_of(_with_codes_left(), request)
    rows = [(each, _state(each)) for each in outcomes.attach(listed.rows)]
    return render(request, "draftline/console/campaigns.html", {"listed": listed, "rows": rows})


@staff_page("campaigns/new/", "new_campaign", ADD_CAMPAIGN.permission, FORM)
def create(request: HttpRequest, staff: User) -> HttpResponse:
    form, back = CampaignForm(ADD_CAMPAIGN, request), reverse("console:campaigns")
    form.fields["code"].initial = promo_codes.random_code("PROMO")
    if form.save(staff):
        return redirect("console:campaign", form.result.pk) if form.result else redirect(back)
    return form_page(request, form, title="New campaign", button="Create campaign", back=back)


@staff_page("campaigns/<int:pk>/", "campaign", "billing.view_campaign", READ)
def one(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    [campaign] = outcomes.attach([get_object_or_404(_with_codes_left(), pk=pk)])
    shows_code = not campaign.single_use and staff.has_perm("billing.view_promocode")
    code = campaign.codes.get().code if shows_code else None
    context = {
        "campaign": campaign,
        "state": _state(campaign),
        "link": code and f"{links.site(request)}/signup?{sign_up_codes.PARAMETER}={code}",
        "redemptions": page_of(campaign.redemptions.select_related("wallet__organisation", "grant"), request),
    }
    return render(request, "draftline/console/campaign.html", context)


@staff_page("campaigns/<int:pk>/on/", "campaign_on", "billing.change_campaign", ACT, enabled=True)
@staff_page("campaigns/<int:pk>/off/", "campaign_off", "billing.change_campaign", ACT, enabled=False)
def switch(request: HttpRequest, staff: User, pk: int, enabled: bool) -> HttpResponse:
    campaigns.switch(get_object_or_404(Campaign, pk=pk), staff, enabled=enabled)
    return redirect("console:campaign", pk)


@staff_page("campaigns/<int:pk>/code/", "switch_code", "billing.change_promocode", ACT)
def switch_code(request: HttpRequest, staff: User, pk: int) -> HttpResponse:
    code, enabled = promo_codes.normalise(request.POST.get("code", "")), "on" in request.POST
    if not (promo := code.isprintable() and PromoCode.objects.filter(campaign=pk, code=code).first()):
        return failed(request, "This campaign has no such code.", "console:campaign", pk)
    campaigns.switch(promo, staff, enabled=enabled)
    return succeeded(request, f"The code {promo} is switched {'on' if enabled else 'off'}.", "console:campaign", pk)


def _with_codes_left() -> QuerySet[Campaign]:
    usable = Q(codes__enabled=True) & (Q(single_use=False) | Q(codes__redeemed=0))
    return Campaign.objects.annotate(codes_made=Count("codes"), codes_left=Count("codes", filter=usable))


def _state(campaign: Campaign) -> str:
    """The state of a campaign from `_with_codes_left`, in words. It is “On” only while it can be redeemed."""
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


@staff_page("campaigns/clusters/", "clusters", "billing.view_campaign", READ)
def list_clusters(request: HttpRequest, staff: User) -> HttpResponse:
    context = {"clusters": clusters.largest(), "least": clusters.LEAST_WALLETS, "days": clusters.LOOKS_BACK.days}
    return render(request, "draftline/console/clusters.html", context)


@staff_page("campaigns/clusters/revoke/", "revoke_cluster", REVOKE.permission, FORM)
def revoke_cluster(request: HttpRequest, staff: User) -> HttpResponse:
    """Preview a cluster's grants, and revoke those that were listed and left ticked."""
    trait, value, form = request.GET.get("trait", ""), request.GET.get("value", ""), ActionForm(REVOKE, request)
    if trait not in clusters.TRAITS or not value.isprintable():
        raise Http404
    unspent = clusters.unspent_grants(trait, value).select_related("wallet__organisation")
    listed = list(unspent.prefetch_related(owners_at("wallet__organisation__"))[: adjustments.MOST_REVOKED_AT_ONCE])
    sent_ids = set(request.POST.getlist("grants"))
    ticked = [each for each in listed if (str(each.pk) in sent_ids if form.is_bound else not vars(each)["has_paid"])]
    if form.is_valid():
        with refusals_beside(form):
            done = adjustments.revoke_promos([each.pk for each in ticked], staff, **form.changes())
            message = f"Revoked {format_usd(done.nanos)}, from {done.grants:,} of the grants."
            return succeeded(request, message, "console:clusters")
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
