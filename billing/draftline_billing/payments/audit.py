"""Proof that each payment and the credit that it bought agree."""

from collections.abc import Iterator

from draftline_billing.models import Wallet
from draftline_billing.payments.models import Payment


def check_payments(wallet: Wallet) -> Iterator[str]:
    for payment in Payment.objects.filter(customer__wallet=wallet).select_related("grant").iterator():
        grant, is_paid = payment.grant, payment.status == Payment.Status.PAID
        if (grant.amount_nanos if grant else 0) != (payment.credit_nanos if is_paid else 0):
            yield f"{payment} is {payment.status}, and its credit does not agree"
        elif grant is not None:
            owed_back = payment.credit_for(payment.refunded_nanos) + payment.credit_for(payment.disputed_nanos)
            if grant.refunded_nanos + grant.disputed_nanos != min(owed_back, grant.amount_nanos):
                yield f"what was taken back of {payment} does not agree with its refunds and disputes"
