"""Django's app for buying credit. It keeps Stripe's receipts going to a user's current address."""

from typing import Any

from django.apps import AppConfig
from django.conf import settings
from django.db.models.signals import post_save


class BuyingConfig(AppConfig):
    name = "draftline.payments"
    label = "buying"  # `payments` is billing's app, which has the tables

    def ready(self) -> None:
        post_save.connect(_follow_address, settings.AUTH_USER_MODEL)


def _follow_address(instance: Any, created: bool, update_fields: frozenset[str] | None, **_: Any) -> None:
    if not created and (update_fields is None or "email" in update_fields):
        from draftline.payments import payers  # it needs the models, which are not loaded when this file is

        payers.follow_address(instance)
