"""What keeps customers, the Stripe account and the rest of the site safe when something goes on too long."""

import threading
import uuid

import pytest
from django.db import transaction

from draftline.credit import adjustments
from draftline.payments import buying
from draftline.usage import audit
from draftline_billing.errors import BillingError
from draftline_billing.models import Grant
from draftline_billing.payments import checkout, stripe_api, sweep
from draftline_billing.payments.models import AutoTopUp, Customer, Payment
from tests.platform.payments.shopping import at_once
from tests.support.stripe_stand_in.account import DECLINED_LATER


def test_purchased_credit_is_taken_back_only_through_its_payment(shop):
    session = shop.buy("20")
    shop.hear()
    with pytest.raises(BillingError, match="Refund its payment"):
        adjustments.revoke(Grant.objects.get(), None, reason="To be refunded")
    shop.refund(session, 2000)
    shop.hear()
    assert shop.balance() == "$0.00"


def test_a_declined_card_is_tried_three_times_a_day_however_often_it_is_turned_on(shop):
    shop.set_up_auto_top_up(DECLINED_LATER)
    for _ in range(5):
        shop.agree()
        shop.tick()
    assert (shop.statuses(), shop.state()) == (["failed"] * 3, "paused")


@pytest.mark.parametrize("change", ["the balance rose", "the ceiling fell"])
def test_a_top_up_that_was_held_up_is_dropped_if_it_is_no_longer_due(shop, change):
    shop.set_up_auto_top_up()
    shop.stand_in.down = True
    shop.tick()
    shop.stand_in.down = False
    shop.owner.give("500") if change == "the balance rose" else AutoTopUp.objects.update(monthly_ceiling_nanos=1)
    shop.sweep()
    assert (shop.statuses(), Grant.objects.filter(source="purchase").count()) == (["abandoned"], 0)


def test_orders_made_at_once_stay_within_the_hourly_limit(shop, monkeypatch):
    def order():
        try:
            links = {"return_url": lambda reference: "http://localhost/back", "cancel_url": "http://localhost/"}
            checkout.buy(Customer.objects.get(), 5 * 10**9, once=uuid.uuid4().hex, **links)
        except BillingError as refusal:
            assert refusal.code == "rate_limit_exceeded"

    monkeypatch.setattr(checkout, "ORDERS_AN_HOUR", 2)
    shop.ask_to_buy()
    at_once(*[order] * 6)
    assert Payment.objects.count() == 2


def test_a_payment_that_stripe_fails_on_holds_up_no_other(shop, monkeypatch):
    def check(payment, now):
        if payment == Payment.objects.earliest("pk"):
            raise stripe_api.Unavailable(500)
        real(payment, now)

    real = sweep._check_payment
    monkeypatch.setattr(sweep, "_check_payment", check)
    shop.buy("20")
    shop.buy("30")
    shop.sweep()
    assert shop.balance() == "$30.00"


def test_calls_beyond_the_limit_fail_instead_of_waiting_for_a_slow_stripe(shop, monkeypatch):
    monkeypatch.setattr(stripe_api, "_calls", threading.BoundedSemaphore(1))
    with stripe_api.calling(), pytest.raises(stripe_api.Unavailable), stripe_api.calling():
        pass
    assert shop.buy("20")


def test_reloading_the_return_page_does_not_ask_stripe_without_end(shop, monkeypatch):
    monkeypatch.setattr(buying, "STRIPE_CALLS_A_MINUTE", 2)
    shop.ask_to_buy()
    for _ in range(10):
        shop.browser.get(f"/credits/payments/{Payment.objects.get().reference}/")
    assert Payment.objects.get().fetches_applied in (2, 3, 4)  # a minute may turn


@pytest.mark.parametrize("corruption", [{"grant": None}, {"status": "failed"}, {"refunded_nanos": 10**9}])
def test_the_audit_catches_a_payment_that_disagrees_with_its_credit(shop, corruption):
    shop.buy("20")
    shop.hear()
    with transaction.atomic():
        Payment.objects.update(**corruption)
        [fault] = audit.check_books().faults
        transaction.set_rollback(True)
    assert "does not agree" in fault
