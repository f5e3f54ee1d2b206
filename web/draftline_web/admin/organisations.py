from django.contrib import admin

from draftline.accounts import tiers
from draftline.accounts.models import Organisation, Tier
from draftline.accounts.rates import Rates
from draftline_billing.money import format_usd
from draftline_web.admin.base import ReadOnlyAdmin, usd_column
from draftline_web.admin.users import Memberships


@admin.register(Organisation)
class OrganisationAdmin(ReadOnlyAdmin):
    balance = staticmethod(usd_column("wallet.balance_nanos", "balance"))
    reserved = staticmethod(usd_column("wallet.reserved_nanos", "reserved"))
    spent = staticmethod(usd_column("wallet.spent_nanos", "spent"))

    change_form_template = "admin/organisation.html"
    list_display = ["name", "slug", "balance", "reserved", "spent", "created_at"]
    list_select_related = ["wallet"]
    search_fields = ["name", "slug", "memberships__user__email"]
    fieldsets = [
        (None, {"fields": ["name", "slug", "created_at"]}),
        ("Wallet", {"fields": ["balance", "reserved", "spent"]}),
        ("Rate limits", {"fields": ["in_force", "pinned_tier", *Rates._fields]}),
    ]
    inlines = [Memberships]

    def in_force(self, organisation: Organisation) -> str:
        standing = tiers.summary_for(organisation)
        return f"{standing.rates} (tier: {standing.tier or 'none'}; paid: {format_usd(standing.paid_nanos)})"


@admin.register(Tier)
class TierAdmin(ReadOnlyAdmin):
    list_display = fields = ("name", "reached", *Rates._fields)

    @admin.display(ordering="from_paid_nanos")
    def reached(self, tier: Tier) -> str:
        return "By hand" if tier.from_paid_nanos is None else f"From {format_usd(tier.from_paid_nanos)} paid"
