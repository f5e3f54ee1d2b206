from django.apps import AppConfig


class PaymentsConfig(AppConfig):
    name = "draftline_billing.payments"
    label = "payments"
    default_auto_field = "django.db.models.BigAutoField"
