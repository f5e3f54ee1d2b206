"""The app's label, which differs from its folder's name."""

from django.apps import AppConfig


class TuningConfig(AppConfig):
    name = "draftline.tuning"
    label = "traffic"  # which its tables, migrations and permissions carry
