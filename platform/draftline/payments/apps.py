from django.apps import AppConfig


class BuyingConfig(AppConfig):
    name = "draftline.payments"
    label = "buying"  # `payments` is billing's app, which has the tables
