"""The first release stored a key's allowed models as a list of names."""

from importlib import import_module
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.db import connection

from draftline.accounts.models import ApiKey
from draftline.catalogue import offers

pytestmark = pytest.mark.postgres


def test_a_list_of_names_becomes_their_ids(owner):
    tiny, _ = offers.offer_model("tiny", "main", None, input_price_nanos=1, output_price_nanos=1, context_length=9)
    stored = {"any": [], "some": ["Tiny", "gone"], "converted": {"old": 7}}
    for name, allowed in stored.items():
        owner.organisation.keys.create(name=name, secret_hash=name, allowed_models=allowed)
    if connection.vendor == "sqlite":  # on PostgreSQL, the migration's trigger has done it
        migration = import_module("draftline.accounts.migrations.0009_no_lists_of_allowed_models")
        migration.convert(apps, SimpleNamespace(connection=connection))
    assert dict(ApiKey.objects.filter(name__in=stored).values_list("name", "allowed_models")) == {
        "any": {},
        "some": {"Tiny": tiny.pk, "gone": 0},
        "converted": {"old": 7},
    }
