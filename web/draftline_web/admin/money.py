"""Records of grants, the ledger, holds, payments, receipts and campaigns."""

from django.contrib import admin
from django.contrib.admin.views.main import ChangeList
from django.db.models import QuerySet
from django.http import HttpRequest

from draftline.usage import receipts
from draftline.usage.models import Receipt
from draftline_billing.ledger import charges
from draftline_billing.ledger.holds import CHARGE_KEY_PREFIX
from draftline_billing.models import Campaign, Grant, Hold, LedgerEntry, PromoCode
from draftline_billing.money import format_usd
from draftline_billing.payments.models import Event, Payment
from draftline_billing.promos import outcomes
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


@admin.register(Payment)
class PaymentAdmin(ReadOnlyAdmin):
    credit = staticmethod(usd_column("credit_nanos", "credit"))
    paid = staticmethod(usd_column("paid_nanos", "paid"))
    refunded = staticmethod(usd_column("refunded_nanos", "refunded"))
    disputed = staticmethod(usd_column("disputed_nanos", "disputed"))

    list_display = ("created_at", "organisation", "kind", "status", "credit", "paid", "refunded", "dispute_status")
    list_filter = ["status", "kind", "customer__livemode"]
    list_select_related = ["customer__wallet__organisation"]
    search_fields = ["customer__wallet__organisation__slug", "customer__stripe_id", "intent_id", "session_id"]
    fields = (*list_display, "disputed", "failure", "grant", "customer", "intent_id", "session_id", "check_at")

    @admin.display(ordering="customer__wallet__organisation__slug")
    def organisation(self, payment: Payment) -> str:
        return str(getattr(payment.customer.wallet, "organisation", payment.customer.wallet))


@admin.register(Event)
class EventAdmin(ReadOnlyAdmin):
    list_display = fields = ("received_at", "type", "stripe_id", "payment", "card_setup", "processed_at")
    list_filter = ["type", ("processed_at", admin.EmptyFieldListFilter)]
    list_select_related = ["payment", "card_setup"]
    search_fields = ["stripe_id", "payment__intent_id"]


@admin.register(Receipt)
class ReceiptAdmin(ReadOnlyAdmin):
    cost = staticmethod(usd_column("cost_nanos", "cost"))
    written_off = staticmethod(usd_column("written_off_nanos", "written off"))
    input_price = staticmethod(usd_column("input_price_nanos", "input price"))
    cached_input_price = staticmethod(usd_column("cached_input_price_nanos", "cached input price"))
    output_price = staticmethod(usd_column("output_price_nanos", "output price"))

    list_display = ["settled_at", "organisation", "model", "outcome", "prompt_tokens", "completion_tokens", "cost"]
    list_filter = ["outcome"]
    list_select_related = ["organisation"]
    search_fields = ["request_id"]
    search_help_text = "A request's or a response's id, or an organisation's slug."
    fieldsets = [
        (
            None,
            {"fields": ["request_id", "response_id", "organisation", "key", "model", "pool", "streamed", "sampling"]},
        ),
        ("Outcome", {"fields": ["outcome", "finish_reason", "stopped_by", "error_code", "admitted_at", "settled_at"]}),
        (
            "Charge",
            {
                "fields": [
                    "prompt_tokens",
                    "cached_tokens",
                    "completion_tokens",
                    "estimated",
                    "cost",
                    "refunded",
                    "written_off",
                ]
            },
        ),
        ("Prices, per million tokens", {"fields": ["input_price", "cached_input_price", "output_price"]}),
        ("Speed", {"fields": ["queue_ms", "first_token_ms", "tokens_per_second"]}),
        (
            "Speculation",
            {"fields": ["speculation_mode", "drafter", "steps", "drafted", "accepted", "acceptance_length"]},
        ),
    ]

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Receipt], search_term: str
    ) -> tuple[QuerySet[Receipt], bool]:
        """Only what an index can find, as there are millions."""
        if request_id := receipts.request_id_in(search_term):
            return queryset.filter(request_id=request_id), False
        return of_organisation_named(queryset, "organisation", search_term), False

    def refunded(self, receipt: Receipt) -> str:
        return format_usd(receipt.cost_nanos if charges.refunded([receipt.request_id]) else 0)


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
    results = outcomes.by_campaign([campaign.pk for campaign in shown])
    for campaign in shown:
        vars(campaign)["results"] = results[campaign.pk]


def _results(campaign: Campaign) -> outcomes.CampaignOutcome:
    if "results" not in vars(campaign):
        _attach_results([campaign])
    results: outcomes.CampaignOutcome = vars(campaign)["results"]
    return results
