from datetime import timedelta

import pytest
from django.utils import timezone

from draftline_billing.errors import BillingError
from draftline_billing.ledger import charges, grants, purchases, wallets
from tests.support.people import has_paid

pytestmark = pytest.mark.postgres


def charge_and_refund(purse, nanos):
    purse.take("request", nanos)
    purse.settle("request", nanos)
    return charges.refund(purse.id, "request", description="Sorry")


def test_each_part_of_a_refund_lives_as_long_as_the_credit_that_paid_it(purse):
    next_month = timezone.now() + timedelta(days=30)
    purse.add(30, "promo", expires_at=next_month)
    purse.add(100, "purchase")
    given = charge_and_refund(purse, 50)
    assert [(each.amount_nanos, each.source, each.expires_at) for each in given] == [
        (30, "promo", next_month),
        (20, "purchase", None),
    ]
    with pytest.raises(BillingError, match="already been refunded"):
        charges.refund(purse.id, "request", description="Again")
    assert purse.read() == (130, 0)


def test_credit_that_is_about_to_expire_comes_back_for_a_week(purse):
    purse.add(50, "promo", expires_at=timezone.now() + timedelta(hours=1))
    [grant] = charge_and_refund(purse, 50)
    assert round((grant.expires_at - grant.created_at) / timedelta(days=1)) == 7


def test_a_refund_is_no_payment(purse):
    purse.add(30, "promo")
    charge_and_refund(purse, 10)
    assert not has_paid(purse.id)


def test_a_refund_of_paid_credit_is_not_paid_for_twice_and_goes_with_its_purchase(purse):
    purse.add(30, "promo")
    bought = purse.add(100, "purchase")
    assert [(each.source, each.amount_nanos) for each in charge_and_refund(purse, 50)] == [
        ("promo", 30),
        ("purchase", 20),
    ]
    assert purchases.paid_nanos(purse.id) == 100
    grants.take_back(bought, refunded_nanos=100, disputed_nanos=0)
    assert [(each.source, each.remaining_nanos) for each in wallets.read(purse.id).grants] == [("promo", 30)]
    assert not has_paid(purse.id)


def test_a_free_request_has_nothing_to_refund(purse):
    purse.add(50)
    with pytest.raises(BillingError, match="was free"):
        charges.refund(purse.id, "never charged", description="Sorry")


def test_a_refunded_purchase_takes_credit_from_staff_before_promo_credit(purse):
    bought = purse.add(20, "purchase")
    purse.take("request", 20)
    purse.settle("request", 20)
    purse.add(5, "promo")
    purse.add(10, "admin")
    grants.take_back(bought, refunded_nanos=12, disputed_nanos=0)
    assert [(each.source, each.remaining_nanos) for each in wallets.read(purse.id).grants] == [("promo", 3)]
