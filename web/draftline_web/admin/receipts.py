from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from draftline.usage import receipts
from draftline.usage.models import Receipt
from draftline_billing import request_refunds
from draftline_billing.money import format_usd
from draftline_web.admin.base import ReadOnlyAdmin, of_organisation_named, usd_column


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
        return format_usd(receipt.cost_nanos if request_refunds.refunded([receipt.request_id]) else 0)
