"""Django's app for billing's tables."""

from django.apps import AppConfig


class BillingConfig(AppConfig):
    name = "draftline_billing"
    label = "billing"
