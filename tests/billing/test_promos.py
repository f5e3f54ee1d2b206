from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db import IntegrityError, connection, transaction
from django.utils import timezone

from draftline_billing.errors import BillingError
from draftline_billing.ledger import charges, grants
from draftline_billing.models import Campaign, Grant, Redemption, Wallet, WrongGuess
from draftline_billing.promos import campaigns, outcomes, promo_codes

pytestmark = pytest.mark.postgres


def create(code, nanos, batch=None, **terms):
    return campaigns.create(code, amount_nanos=nanos, batch=batch, **terms)


def refusal(wallet_id, code):
    with pytest.raises(BillingError) as refused:
        promo_codes.redeem(wallet_id, code)
    return refused.value.code


@pytest.mark.parametrize("typed", ["launch-5", "  Launch-5\n", "LAUNCH - 5", "\u200blaunch\u20135\u00a0"])
def test_a_code_works_however_it_is_typed_or_pasted(purse, typed):
    create("Launch-5", 500)
    assert (promo_codes.redeem(purse.id, typed).source, purse.read()) == ("promo", (500, 0))


def test_wrong_used_and_expired_codes_are_told_apart(purse):
    create("ONCE", 500, max_redemptions=1)
    create("OLD", 500)
    Campaign.objects.filter(name="OLD").update(ends_at=timezone.now())
    promo_codes.redeem(purse.id, "ONCE")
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


def race(attempts, redeem=promo_codes.redeem):
    """Counts how the attempts ended."""

    def attempt(arguments):
        try:
            return redeem(*arguments).source
        except BillingError as error:
            return error.code
        finally:
            connection.close()

    with ThreadPoolExecutor(50) as threads:  # PostgreSQL takes 100 connections, some of them reserved
        return Counter(threads.map(attempt, attempts))


def test_racing_redemptions_stop_exactly_at_the_limit(transactional_db):
    create("RUSH", 500, max_redemptions=10)
    assert race([(Wallet.objects.create().pk, "RUSH") for _ in range(100)]) == {"promo": 10, "promo_used_up": 90}
    assert Grant.objects.count() == 10


def test_racing_for_one_single_use_code_or_as_one_person_gives_one_grant(transactional_db):
    codes = [promo.code for promo in create("BATCH", 500, batch=9).codes.all()]
    same_code = race([(Wallet.objects.create().pk, codes[0]) for _ in range(8)])
    same_person = race([(Wallet.objects.create().pk, code, promo_codes.Redeemer("a", "m")) for code in codes[1:]])
    assert same_code == {"promo": 1, "promo_used_up": 7}
    assert same_person == {"promo": 1, "promo_already_redeemed": 7}


def test_a_code_that_is_not_open_yet_or_is_switched_off_says_so(purse):
    create("SOON", 500, starts_at=timezone.now() + timedelta(hours=1))
    create("CODE-OFF", 500).codes.update(enabled=False)
    Campaign.objects.filter(pk=create("ALL-OFF", 500).pk).update(enabled=False)
    refusals = [refusal(purse.id, code) for code in ("SOON", "CODE-OFF", "ALL-OFF")]
    assert refusals == ["promo_not_open", "promo_switched_off", "promo_switched_off"]


def test_a_second_code_of_a_batch_earns_nothing_and_stays_good(purse):
    first, second = (promo.code for promo in create("BATCH", 500, batch=2).codes.all())
    promo_codes.redeem(purse.id, first)
    assert refusal(purse.id, second) == "promo_already_redeemed"
    assert promo_codes.redeem(Wallet.objects.create().pk, second).amount_nanos == 500


@pytest.mark.parametrize("shared", ["wallet_id", "promo_id", "account_hash", "mailbox_hash"])
def test_the_database_itself_refuses_a_second_redemption(purse, shared):
    for number, promo in enumerate(create("BATCH", 500, batch=2).codes.all()):
        promo_codes.redeem(Wallet.objects.create().pk, promo.code, promo_codes.Redeemer(f"a{number}", f"m{number}"))
    first, second = Redemption.objects.all()
    setattr(second, shared, getattr(first, shared))
    with pytest.raises(IntegrityError), transaction.atomic():
        second.save()


def test_new_means_never_had_credit_and_the_credit_has_its_lifetime(purse):
    create("NEW", 500, new_organisations_only=True, credit_days=30)
    grants.revoke(purse.add(1))
    assert refusal(purse.id, "NEW") == "promo_not_new"
    grant = promo_codes.redeem(Wallet.objects.create().pk, "NEW")
    assert round((grant.expires_at - grant.created_at) / timedelta(days=1)) == 30


def test_results_count_charges_and_later_purchases_only(purse):
    campaign, untouched = create("GO", 500), create("IDLE", 500)
    purse.add(1000, "purchase")
    grant = promo_codes.redeem(purse.id, "GO")
    purse.take("request", 120)
    purse.settle("request", 120)
    purse.expire(grant)
    assert purse.read() == (1000, 0)
    buyer = Wallet.objects.create().pk
    promo_codes.redeem(buyer, "GO")
    for key in "ab":
        grants.add(buyer, 1000, "purchase", key=key)
    assert outcomes.by_campaign([campaign.pk, untouched.pk]) == {
        campaign.pk: outcomes.CampaignOutcome(redeemed=2, spent_nanos=120, went_on_to_pay=1),
        untouched.pk: outcomes.CampaignOutcome(),
    }


def test_a_refunded_request_is_not_spent_until_its_credit_is_used_again(purse):
    campaign = create("GO", 500)
    promo_codes.redeem(purse.id, "GO")
    for request, nanos in (("first", 500), ("second", 120)):
        purse.take(request, nanos)
        purse.settle(request, nanos)
        assert outcomes.by_campaign([campaign.pk])[campaign.pk].spent_nanos == nanos
        charges.refund(purse.id, request, description="Sorry")
        assert outcomes.by_campaign([campaign.pk])[campaign.pk].spent_nanos == 0


def guess(wallet_id, code, network):
    with promo_codes.limit_guesses(wallet_id, network):
        return promo_codes.redeem(wallet_id, code)


def test_racing_guesses_stop_exactly_at_each_limit(transactional_db):
    wallet_id = Wallet.objects.create().pk
    one_wallet = race([(wallet_id, "WRONG", f"network {number}") for number in range(25)], guess)
    one_network = race([(Wallet.objects.create().pk, "WRONG", "office") for _ in range(40)], guess)
    assert one_wallet == {"promo_not_found": 10, "rate_limit_exceeded": 15}
    assert one_network == {"promo_not_found": 30, "rate_limit_exceeded": 10}


def test_old_guesses_stop_counting_and_are_deleted(purse):
    WrongGuess.objects.bulk_create(
        WrongGuess(guesser=f"wallet:{purse.id}", expires_at=timezone.now()) for _ in range(10)
    )
    with pytest.raises(BillingError, match="no such"):
        guess(purse.id, "WRONG", None)
    assert WrongGuess.objects.count() == 1
