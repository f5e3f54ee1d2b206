from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection
from django.utils import timezone

from draftline_billing import campaigns, promos
from draftline_billing.errors import BillingError
from draftline_billing.models import Campaign, Grant, Wallet


def create(code, nanos, batch=None, **terms):
    return campaigns.create(code, campaigns.Terms(nanos, **terms), batch=batch)


def refusal(wallet_id, code):
    with pytest.raises(BillingError) as refused:
        promos.redeem(wallet_id, code)
    return refused.value.code


@pytest.mark.parametrize("typed", ["launch-5", "  Launch-5\n", "LAUNCH - 5", "\u200blaunch\u20135\u00a0"])
def test_a_code_works_however_it_is_typed_or_pasted(purse, typed):
    create("Launch-5", 500)
    assert (promos.redeem(purse.id, typed).source, purse.read()) == ("promo", (500, 0))


def test_wrong_used_and_expired_codes_are_told_apart(purse):
    create("ONCE", 500, max_redemptions=1)
    create("OLD", 500)
    Campaign.objects.filter(name="OLD").update(ends_at=timezone.now())
    promos.redeem(purse.id, "ONCE")
    assert {refusal(purse.id, code) for code in ["WRONG", "", "ON\0CE", "X" * 999]} == {"promo_not_found"}
    assert refusal(purse.id, "ONCE") == "promo_already_redeemed"
    assert refusal(Wallet.objects.create().pk, "ONCE") == "promo_used_up"
    assert refusal(purse.id, "OLD") == "promo_expired"
    assert purse.read() == (500, 0)


@pytest.mark.parametrize(("code", "cause"), [("taken", "already exists"), ("a/b", "letters"), (" ", "letters")])
def test_a_code_that_could_not_be_told_from_another_or_typed_is_refused(db, code, cause):
    create("TAKEN", 500)
    with pytest.raises(BillingError, match=cause):
        create(code, 500)


def test_racing_redemptions_stop_exactly_at_the_limit(transactional_db):
    def redeem(wallet_id):
        try:
            return promos.redeem(wallet_id, "RUSH").source
        except BillingError as error:
            return error.code
        finally:
            connection.close()

    create("RUSH", 500, max_redemptions=10)
    with ThreadPoolExecutor(50) as threads:
        results = list(threads.map(redeem, [Wallet.objects.create().pk for _ in range(100)]))
    assert (results.count("promo"), results.count("promo_used_up"), Grant.objects.count()) == (10, 90, 10)
