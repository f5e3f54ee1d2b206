"""Charging a saved card while nobody is there.

The PaymentIntent is made first and confirmed only once its id is in our row. So whatever is lost in a crash, even
after Stripe has forgotten the idempotency key, is at most an intent that can never be charged.
"""

from contextlib import suppress
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from django.conf import settings
from django.utils import timezone

from draftline_billing.payments import auto_top_up, checkout, customers, stripe_api, sync
from draftline_billing.payments.models import Payment

if TYPE_CHECKING:
    from stripe.params import PaymentIntentCreateParams

WALLETS_A_TICK = 50
GIVE_UP_AFTER = timedelta(hours=1)  # then a new attempt starts, with new keys


def top_up_due_wallets(now: datetime | None = None) -> None:
    now = now or timezone.now()
    for customer_id in list(auto_top_up.due(now).values_list("customer", flat=True)[:WALLETS_A_TICK]):
        if payment := auto_top_up.begin(customer_id, now):
            with suppress(stripe_api.Unavailable, stripe_api.Refused):  # logged; the sweep carries it on
                advance(payment, now)


def advance(payment: Payment, now: datetime) -> None:
    """Take an auto top-up's payment as far as it can go, from wherever it was left."""
    if payment.intent_id:
        payment = sync.reconcile(payment, now)  # it may have been confirmed, and the answer lost
    if payment.status != Payment.Status.OPEN:
        return
    if not payment.intent_id and not payment.failure and now - payment.created_at < GIVE_UP_AFTER:
        _create_intent(payment)
    if payment.intent_id:
        wanted = not payment.failure and now - payment.created_at < GIVE_UP_AFTER and auto_top_up.still_allows(payment)
        if not (wanted and _confirm(payment)):
            with suppress(stripe_api.Refused), stripe_api.calling() as stripe:  # refused if it has been paid
                stripe.v1.payment_intents.cancel(payment.intent_id)
    sync.reconcile(payment, now)


def _create_intent(payment: Payment) -> None:
    params: PaymentIntentCreateParams = {
        "amount": payment.credit_cents,
        "currency": "usd",
        "customer": payment.customer.stripe_id,
        "payment_method": payment.card_id,
        "allowed_payment_method_types": ["card"],
        "description": f"{checkout.PRODUCT} (auto top-up)",
        "receipt_email": payment.customer.email,
        "metadata": {stripe_api.REFERENCE: str(payment.reference)},
    }
    stripe_api.require_usable_key()
    try:
        with customers.at_stripe(payment.customer), stripe_api.calling() as stripe:
            if settings.STRIPE_TAX:
                taxed = stripe.v1.tax.calculations.create(
                    {
                        "currency": "usd",
                        "customer": payment.customer.stripe_id,
                        "line_items": [
                            {"amount": payment.credit_cents, "reference": "credit", "tax_behavior": "exclusive"}
                        ],
                    },
                    {"idempotency_key": f"tax:{payment.reference}"},
                )
                params["amount"] = taxed.amount_total
                params["hooks"] = {"inputs": {"tax": {"calculation": str(taxed.id)}}}
            intent = stripe.v1.payment_intents.create(params, {"idempotency_key": f"intent:{payment.reference}"})
    except stripe_api.Refused as refusal:
        _note_refusal(payment, refusal)
    else:
        with customers.locked(payment.customer_id):
            Payment.objects.filter(pk=payment.pk, intent_id="").update(intent_id=intent.id)
        payment.refresh_from_db()


def _confirm(payment: Payment) -> bool:
    """Confirm the intent, and return whether the bank was asked. Its answer, even a decline, is on the intent."""
    try:
        with stripe_api.calling() as stripe:
            stripe.v1.payment_intents.confirm(
                payment.intent_id, {"off_session": True}, {"idempotency_key": f"confirm:{payment.reference}"}
            )
    except stripe_api.Refused as refusal:
        if refusal.card_message is None:
            _note_refusal(payment, refusal)
            return False
    return True


def _note_refusal(payment: Payment, refusal: stripe_api.Refused) -> None:
    payment.failure = (refusal.card_message or "Stripe could not use the saved card or billing address.")[:300]
    with customers.locked(payment.customer_id):
        Payment.objects.filter(pk=payment.pk, status=Payment.Status.OPEN).update(failure=payment.failure)
