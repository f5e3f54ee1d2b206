"""The first release kept no record of the pools that `draftline up` had started."""

from importlib import import_module

import pytest
from django.apps import apps

from draftline.catalogue import embedded
from draftline.catalogue.models import EmbeddedPool
from draftline.fleet.pools import pools

pytestmark = pytest.mark.postgres


def start_up(name):
    return embedded.register("http://127.0.0.1:9", name, {"id": name, "max_model_len": 64}, 1, is_supervised=True)


def test_after_an_upgrade_up_does_not_offer_again_a_model_that_staff_removed(db):
    for name, served_model in {"local-old": "old", "local-recorded": "m", "local-unused": "", "gpus": "m"}.items():
        pools.add(name, None, served_model=served_model)
    EmbeddedPool.objects.create(name="local-recorded")
    import_module("draftline.fleet.migrations.0015_embedded_pools_of_the_first_release").record_pools(apps, None)
    assert sorted(EmbeddedPool.objects.values_list("name", flat=True)) == ["local-old", "local-recorded"]
    assert start_up("old") is None
    assert start_up("unused").name == "unused"


def test_up_offers_its_model_at_its_first_start_in_a_pool_that_staff_made(db):
    pools.add("local-m", None, served_model="m")
    assert start_up("m").name == "m"
