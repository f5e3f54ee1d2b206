"""Records of users, organisations, keys, tiers and the audit log."""

from django.contrib import admin
from django.contrib.auth.admin import Group  # type: ignore[attr-defined]  # importing this registers it
from django.db.models import QuerySet
from django.http import HttpRequest

from draftline.accounts import tiers
from draftline.accounts.models import ApiKey, AuditEvent, Membership, Organisation, Tier, User
from draftline.accounts.rates import Rates
from draftline.site.models import Acceptance
from draftline_billing.money import format_usd
from draftline_web.admin.base import ReadOnlyAdmin, TabularInline, usd_column


class Memberships(TabularInline):
    model = Membership
    fields = readonly_fields = ("user", "organisation", "role")
    can_delete = False
    max_num = 0

    def get_queryset(self, request: HttpRequest) -> QuerySet[Membership]:
        return super().get_queryset(request).select_related("user", "organisation")


@admin.register(User)
class UserAdmin(ReadOnlyAdmin):
    list_display = ["email", "is_active", "is_staff", "created_at", "last_login"]
    list_filter = ["is_staff", "is_active"]
    search_fields = ["email"]
    fields = ["email", "is_active", "is_staff", "is_superuser", "groups", "created_at", "last_login"]
    inlines = [Memberships]


admin.site.unregister(Group)


@admin.register(Group)
class GroupAdmin(ReadOnlyAdmin):
    fields = ["name", "permissions"]
    search_fields = ["name"]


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
        rate_limits = tiers.summary_for(organisation)
        return f"{rate_limits.rates} (tier: {rate_limits.tier or 'none'}; paid: {format_usd(rate_limits.paid_nanos)})"


@admin.register(Tier)
class TierAdmin(ReadOnlyAdmin):
    list_display = fields = ("name", "reached", *Rates._fields)

    @admin.display(ordering="from_paid_nanos")
    def reached(self, tier: Tier) -> str:
        return "By hand" if tier.from_paid_nanos is None else f"From {format_usd(tier.from_paid_nanos)} paid"


@admin.register(ApiKey)
class ApiKeyAdmin(ReadOnlyAdmin):
    list_display = ["name", "hint", "organisation", "created_at", "revoked_at"]
    list_select_related = ["organisation"]
    search_fields = ["name", "hint", "organisation__slug"]
    fields = ["name", "hint", "organisation", "created_by", "created_at", "revoked_at", *Rates._fields]


@admin.register(AuditEvent)
class AuditEventAdmin(ReadOnlyAdmin):
    list_display = fields = ("created_at", "actor", "action", "organisation", "details")
    list_select_related = ["organisation"]
    search_fields = ["actor", "action", "organisation__slug"]


@admin.register(Acceptance)
class AcceptanceAdmin(ReadOnlyAdmin):
    list_display = fields = ("user", "policy", "accepted_at")
    list_select_related = ["user", "policy"]
    search_fields = ["user__email"]
