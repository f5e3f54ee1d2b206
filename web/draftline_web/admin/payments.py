"""Payments and Stripe's events. Refunds are made in Stripe's Dashboard, and arrive here by themselves."""

from django.contrib import admin

from draftline_billing.payments.models import Event, Payment
from draftline_web.admin.base import ReadOnlyAdmin, usd_column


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
