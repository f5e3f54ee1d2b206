"""Campaigns and their codes."""

from django.contrib import admin
from django.contrib.admin.views.main import ChangeList
from django.http import HttpRequest

from draftline_billing import campaign_results
from draftline_billing.models import Campaign, PromoCode
from draftline_billing.money import format_usd
from draftline_web.admin.base import ReadOnlyAdmin, usd_column


@admin.register(Campaign)
class CampaignAdmin(ReadOnlyAdmin):
    amount = staticmethod(usd_column("amount_nanos", "amount"))

    change_form_template = "admin/campaign.html"
    list_display = ["name", "amount", "enabled", "redeemed", "spent", "went_on_to_pay", "ends_at"]
    list_filter = ["enabled"]
    search_fields = ["name", "=codes__code"]
    fieldsets = [
        (None, {"fields": ["name", "codes_made", "enabled", "created_at"]}),
        ("Results", {"fields": ["redeemed", "spent", "went_on_to_pay"]}),
        (
            "Terms",
            {"fields": ["amount", "starts_at", "ends_at", "max_redemptions", "credit_days", "new_organisations_only"]},
        ),
        ("Against farming", {"fields": ["max_per_network", "max_per_domain", "needs_card", "needs_github"]}),
    ]

    @admin.display(description="codes")
    def codes_made(self, campaign: Campaign) -> str:
        return f"{campaign.codes.count():,} single-use" if campaign.single_use else campaign.codes.get().code

    def spent(self, campaign: Campaign) -> str:
        return format_usd(_results(campaign).spent_nanos)

    def went_on_to_pay(self, campaign: Campaign) -> int:
        return _results(campaign).went_on_to_pay

    def get_changelist_instance(self, request: HttpRequest) -> ChangeList:
        listing = super().get_changelist_instance(request)
        _attach_results(list(listing.result_list))
        return listing


@admin.register(PromoCode)
class PromoCodeAdmin(ReadOnlyAdmin):
    list_display = fields = ("code", "campaign", "enabled", "redeemed", "created_at")
    list_select_related = ["campaign"]
    list_filter = ["enabled"]
    search_fields = ["code", "campaign__name"]


def _attach_results(shown: list[Campaign]) -> None:
    """Work out a whole page's results at once."""
    results = campaign_results.of([campaign.pk for campaign in shown])
    for campaign in shown:
        vars(campaign)["results"] = results[campaign.pk]


def _results(campaign: Campaign) -> campaign_results.Results:
    if "results" not in vars(campaign):
        _attach_results([campaign])
    results: campaign_results.Results = vars(campaign)["results"]
    return results
