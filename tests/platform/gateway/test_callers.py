import asyncio
import threading
from datetime import timedelta

import pytest
from django.utils import timezone

from draftline.accounts import credentials
from draftline.accounts.models import ApiKey, TemporarySecret
from draftline.catalogue import pins
from draftline.gateway import callers
from draftline.gateway.lookups import Lookups
from draftline.keys import api_keys

pytestmark = pytest.mark.postgres


def test_any_number_of_keys_right_or_wrong_is_one_statement(owner, stranger, django_assert_num_queries):
    owner.give("2")
    wrong = [credentials.hash_secret(f"dl-{number}") for number in range(200)]
    with django_assert_num_queries(1):
        found = callers.load([owner.key.secret_hash, *wrong, stranger.key.secret_hash])
    assert [found[each] for each in wrong] == [credentials.NO_SUCH_KEY] * 200
    right = [found[person.key.secret_hash] for person in (owner, stranger)]
    assert [(each.key_id, each.wallet_id, each.balance_nanos) for each in right] == [
        (owner.key.pk, owner.organisation.wallet_id, 2 * 10**9),
        (stranger.key.pk, stranger.organisation.wallet_id, 0),
    ]
    assert right[0].cache_salt != right[1].cache_salt


def test_each_key_in_a_batch_has_its_own_pins_or_its_own_reason(worker, owner, stranger, django_assert_num_queries):
    pinned, revoked, expired = (api_keys.create(owner.organisation, name, None)[0] for name in "abc")
    pins.add(owner.organisation, worker.row.pool, None, key=pinned.pk)
    api_keys.revoke(revoked, owner.user)
    now, hour = timezone.now(), timedelta(hours=1)
    ApiKey.objects.filter(pk=expired.pk).update(expires_at=now)
    for name, key, expires_at in (("lasts", pinned, now + hour), ("ended", pinned, now), ("void", revoked, now + hour)):
        TemporarySecret.objects.create(key=key, secret_hash=name, expires_at=expires_at)
    keys = [key.secret_hash for key in (pinned, owner.key, stranger.key, revoked, expired)]
    with django_assert_num_queries(4):
        found = callers.load([*keys, "lasts", "ended", "void"])
    assert [found[each].scope.key_pins for each in keys[:3]] == [{worker.row.pool_id}, set(), set()]
    assert found["lasts"] == found[pinned.secret_hash]
    for name, cause in ((keys[3], "revoked on"), (keys[4], "expired on"), ("ended", "rotated"), ("void", "revoked on")):
        assert cause in found[name]


def test_keys_that_wait_together_are_looked_up_together(transactional_db, monkeypatch):
    batches, go_on, load = [], threading.Event(), callers.load
    monkeypatch.setattr(callers, "load", lambda hashes: go_on.wait(20) and (batches.append(hashes) or load(hashes)))

    async def flood():
        lookups = Lookups(queries=None)
        answers = asyncio.gather(*(lookups.caller(str(number)) for number in range(500)), return_exceptions=True)
        await asyncio.sleep(0)  # after which all are queued
        go_on.set()
        try:
            return [error.status for error in await answers], len(lookups._recent)
        finally:
            await lookups.close()

    assert asyncio.run(flood()) == ([401] * 500, 0)
    assert len(batches) <= 3
