from datetime import timedelta

import pytest
from django.utils import timezone

from draftline_billing import request_refunds
from draftline_billing.errors import BillingError


def charge_and_refund(purse, nanos):
    purse.take("request", nanos)
    purse.settle("request", nanos)
    return request_refunds.refund(purse.id, "request", description="Sorry")


def test_each_part_of_a_refund_lives_as_long_as_the_credit_that_paid_it(purse):
    next_month = timezone.now() + timedelta(days=30)
    purse.add(30, "promo", expires_at=next_month)
    purse.add(100, "purchase")
    given = charge_and_refund(purse, 50)
    assert [(grant.amount_nanos, grant.expires_at) for grant in given] == [(30, next_month), (20, None)]
    with pytest.raises(BillingError, match="already been refunded"):
        request_refunds.refund(purse.id, "request", description="Again")
    assert purse.read() == (130, 0)


def test_credit_that_is_about_to_expire_comes_back_for_a_week(purse):
    purse.add(50, "promo", expires_at=timezone.now() + timedelta(hours=1))
    [grant] = charge_and_refund(purse, 50)
    assert round((grant.expires_at - grant.created_at) / timedelta(days=1)) == 7


def test_a_free_request_has_nothing_to_refund(purse):
    purse.add(50)
    with pytest.raises(BillingError, match="was free"):
        request_refunds.refund(purse.id, "never charged", description="Sorry")
