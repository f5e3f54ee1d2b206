"""Django's app for billing's tables."""

from django.apps import AppConfig


class BillingConfig(AppConfig):
    name = "draftline_billing"
    label = "billing"
    verbose_name = "Billing"
    default_auto_field = "django.db.models.BigAutoField"
