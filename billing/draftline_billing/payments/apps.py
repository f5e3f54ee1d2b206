"""Django's app for the tables of payments."""

from django.apps import AppConfig


class PaymentsConfig(AppConfig):
    name = "draftline_billing.payments"
    label = "payments"
    default_auto_field = "django.db.models.BigAutoField"
