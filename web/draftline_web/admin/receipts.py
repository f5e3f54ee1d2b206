from django.contrib import admin

from draftline.usage.models import Receipt
from draftline_web.admin.base import ReadOnlyAdmin, usd_column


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
    search_fields = ["request_id", "response_id", "organisation__slug"]
    fieldsets = [
        (
            None,
            {"fields": ["request_id", "response_id", "organisation", "key", "model", "pool", "streamed", "sampling"]},
        ),
        ("Outcome", {"fields": ["outcome", "finish_reason", "stopped_by", "error_code", "admitted_at", "settled_at"]}),
        (
            "Charge",
            {"fields": ["prompt_tokens", "cached_tokens", "completion_tokens", "estimated", "cost", "written_off"]},
        ),
        ("Prices, per million tokens", {"fields": ["input_price", "cached_input_price", "output_price"]}),
        ("Speed", {"fields": ["queue_ms", "first_token_ms", "tokens_per_second"]}),
        ("Speculation", {"fields": ["speculation_mode", "steps", "drafted", "accepted", "acceptance_length"]}),
    ]
