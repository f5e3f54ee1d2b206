"""Grants, the ledger and holds. Only billing's functions write them."""

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from draftline.usage import receipts
from draftline_billing.holds import CHARGE_KEY_PREFIX
from draftline_billing.models import Grant, Hold, LedgerEntry
from draftline_web.admin.base import ReadOnlyAdmin, of_organisation_named, usd_column


class WalletRowAdmin(ReadOnlyAdmin):
    amount = staticmethod(usd_column("amount_nanos", "amount"))

    list_select_related = ["wallet__organisation"]

    @admin.display(ordering="wallet__organisation__slug")
    def organisation(self, row: Grant | Hold | LedgerEntry) -> str:
        return str(getattr(row.wallet, "organisation", row.wallet))


@admin.register(Grant)
class GrantAdmin(WalletRowAdmin):
    remaining = staticmethod(usd_column("remaining_nanos", "remaining"))

    list_display = fields = (
        "id",
        "created_at",
        "organisation",
        "source",
        "description",
        "amount",
        "remaining",
        "expires_at",
        "revoked_at",
    )
    list_display_links = ("id", "created_at")
    list_filter = ["source"]
    search_fields = ["wallet__organisation__slug", "description"]


@admin.register(LedgerEntry)
class LedgerEntryAdmin(WalletRowAdmin):
    balance_after = staticmethod(usd_column("balance_after_nanos", "balance after"))

    list_display = ("created_at", "organisation", "kind", "amount", "balance_after")
    list_filter = ["kind"]
    search_fields = ["idempotency_key"]
    search_help_text = "A request's id, an idempotency key, or an organisation's slug."
    fields = (*list_display, "description", "idempotency_key", "grant_shares")

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[LedgerEntry], search_term: str
    ) -> tuple[QuerySet[LedgerEntry], bool]:
        """Only what an index can find, as there are millions."""
        request_id = receipts.request_id_in(search_term)
        key = CHARGE_KEY_PREFIX + request_id if request_id else search_term.strip()
        if ":" in key and key.isprintable():
            return queryset.filter(idempotency_key=key), False
        return of_organisation_named(queryset, "wallet__organisation", search_term), False


@admin.register(Hold)
class HoldAdmin(WalletRowAdmin):
    used = staticmethod(usd_column("used_nanos", "used"))

    list_display = fields = ("id", "organisation", "amount", "used", "created_at", "lease_ends_at", "lapsed")
    search_fields = ["wallet__organisation__slug", "id"]
    ordering = ["-created_at"]
