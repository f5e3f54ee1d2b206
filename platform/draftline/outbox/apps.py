"""Django's app for the outbox."""

from django.apps import AppConfig


class OutboxConfig(AppConfig):
    name = "draftline.outbox"
    label = "notices"  # which its tables, migrations and permissions carry
