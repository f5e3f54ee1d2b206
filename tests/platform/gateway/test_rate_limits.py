"""The limits of keys and tiers, as a client meets them."""

import pytest

from draftline.accounts import organisations
from draftline.keys import key_limits
from tests.support.calls import Api, answer
from tests.support.tiers import small_tiers
from tests.support.waiting import wait_until

pytestmark = pytest.mark.postgres


def limited_key(api, owner, **limits):
    return Api(api.url, key_limits.create_key(owner.organisation, "Limited", None, **limits)[1])


def refusal(api):
    response = answer(api.chat())
    assert response.status == 429
    return response.error["message"]


def test_paying_lifts_a_running_gateways_limit(api, owner):
    small_tiers()
    assert api.chat().ok
    assert "Your organisation is at its limit of 1 request a minute" in refusal(api)
    owner.buy("5")
    wait_until(lambda: api.chat().ok, "the higher tier", seconds=20)  # sooner than the old one would refill


def test_a_keys_limit_binds_that_key_and_cannot_widen_its_organisations(api, owner):
    organisations.set_limits(owner.organisation, None, requests_per_minute=3)
    narrow, wide = limited_key(api, owner, tokens_per_minute=5), limited_key(api, owner, requests_per_minute=99)
    assert narrow.chat().ok
    for _ in range(3):  # and these take none of the organisation's requests
        assert "This key is at its limit of 5 tokens a minute" in refusal(narrow)
    assert [wide.chat().ok for _ in range(2)] == [True, True]
    assert "Your organisation is at its limit of 3 requests a minute" in refusal(wide)


def test_a_key_has_slots_of_its_own(api, owner, worker):
    limited = limited_key(api, owner, concurrent_requests=1)
    worker.script.pause_after = 1
    running = [limited.chat(stream=True), api.chat(stream=True)]
    assert "This key is at its limit of 1 request at once" in refusal(limited)
    worker.script.resume.set()
    assert [answer(response).status for response in running] == [200, 200]
    assert limited.chat().ok
