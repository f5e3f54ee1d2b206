"""Ending the payments that are under way, so that none can land in a wallet that is about to close."""

from django.db.models import QuerySet

from draftline_billing.payments import checkout, stripe_api, sync
from draftline_billing.payments.models import Payment


def under_way(wallet_id: int) -> QuerySet[Payment]:
    """Those that can still be credited: one made with the other mode's key cannot."""
    theirs = Payment.objects.filter(customer__wallet=wallet_id, customer__livemode=stripe_api.is_live())
    sent = theirs.filter(status__in=Payment.IN_FLIGHT).exclude(session_id="", intent_id="")
    return sent if stripe_api.is_on() else sent.none()


def cancel_checkouts(wallet_id: int) -> list[Payment]:
    """Returns those that turned out to have been paid."""
    ended = []
    for payment in under_way(wallet_id).filter(status=Payment.Status.OPEN).exclude(session_id=""):
        checkout.expire(payment.session_id)
        ended.append(sync.match(payment))
    return [payment for payment in ended if payment.status == Payment.Status.PAID]
