"""Grants, the ledger and holds. Only billing's functions write them."""

from django.contrib import admin

from draftline_billing.models import Grant, Hold, LedgerEntry
from draftline_web.admin.base import ReadOnlyAdmin, usd_column


class WalletRowAdmin(ReadOnlyAdmin):
    amount = staticmethod(usd_column("amount_nanos", "amount"))

    list_select_related = ["wallet__organisation"]

    @admin.display(ordering="wallet__organisation__slug")
    def organisation(self, row: Grant | Hold | LedgerEntry) -> str:
        return str(getattr(row.wallet, "organisation", row.wallet))


@admin.register(Grant)
class GrantAdmin(WalletRowAdmin):
    remaining = staticmethod(usd_column("remaining_nanos", "remaining"))

    list_display = fields = ("created_at", "organisation", "source", "description", "amount", "remaining", "expires_at")
    list_filter = ["source"]
    search_fields = ["wallet__organisation__slug", "description"]


@admin.register(LedgerEntry)
class LedgerEntryAdmin(WalletRowAdmin):
    balance_after = staticmethod(usd_column("balance_after_nanos", "balance after"))

    list_display = ("created_at", "organisation", "kind", "amount", "balance_after")
    list_filter = ["kind"]
    search_fields = ["wallet__organisation__slug", "idempotency_key"]
    fields = (*list_display, "description", "idempotency_key", "grant_shares")


@admin.register(Hold)
class HoldAdmin(WalletRowAdmin):
    used = staticmethod(usd_column("used_nanos", "used"))

    list_display = fields = ("id", "organisation", "amount", "used", "created_at", "lease_ends_at", "lapsed")
    search_fields = ["wallet__organisation__slug", "id"]
    ordering = ["-created_at"]
