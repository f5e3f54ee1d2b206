"""What Stripe says of a payment now. Nothing here writes."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from stripe import Charge, Dispute, PaymentIntent, StripeClient

from draftline_billing.money import NANOS_PER_CENT
from draftline_billing.payments import stripe_api
from draftline_billing.payments.models import Payment

Status = Payment.Status

# An order that has no id from Stripe cannot be paid: nobody was sent to it, and it was never confirmed.
UNSENT_LIFETIME = timedelta(hours=2)
CLOSED_DISPUTES = ("won", "lost", "prevented", "warning_closed")
_FUNDS_WITHDRAWN = ("needs_response", "under_review", "appeal_needs_response", "appeal_under_review", "lost")


@dataclass(frozen=True, slots=True)
class Facts:
    """Each field is the `Payment`'s of the same name."""

    status: Status
    intent_id: str = ""
    paid_nanos: int = 0
    refunded_nanos: int = 0
    disputed_nanos: int = 0
    dispute_status: str = ""
    failure: str = ""
    receipt_url: str = ""


def fetch(payment: Payment, now: datetime) -> Facts:
    with stripe_api.calling() as stripe:
        if payment.session_id:
            return _of_checkout(stripe, payment.session_id)
        if payment.intent_id:
            facts = _of_intent(stripe, payment.intent_id)
        else:
            facts = Facts(Status.ABANDONED if now - payment.created_at > UNSENT_LIFETIME else Status.OPEN)
    # A request that Stripe refused outright leaves no error there. `charging` has noted it on the row.
    if payment.failure and (facts.status == Status.ABANDONED or not payment.intent_id):
        return replace(facts, status=Status.FAILED, failure=payment.failure)
    return facts


def _of_checkout(stripe: StripeClient, session_id: str) -> Facts:
    session = stripe.v1.checkout.sessions.retrieve(session_id)
    if session.status != "complete":  # after a decline the buyer can still try another card
        return Facts(Status.ABANDONED if session.status == "expired" else Status.OPEN)
    facts = _of_intent(stripe, str(session.payment_intent), attended=True)
    return replace(facts, status=Status.FAILED) if facts.status == Status.ABANDONED else facts


def _of_intent(stripe: StripeClient, intent_id: str, *, attended: bool = False) -> Facts:
    intent = stripe.v1.payment_intents.retrieve(intent_id, {"expand": ["latest_charge"]})
    match intent.status:
        case "succeeded":
            return _of_paid(stripe, intent)
        case "requires_confirmation":
            return Facts(Status.OPEN, intent_id)
        case "canceled":
            return Facts(Status.ABANDONED, intent_id)
        case "requires_action" if not attended:  # a buyer can still act, as by sending a bank transfer
            return Facts(Status.FAILED, intent_id, failure="Your bank wants you to approve the payment.")
        case "requires_payment_method":
            message = getattr(intent.last_payment_error, "message", None) or "The payment was declined."
            return Facts(Status.FAILED, intent_id, failure=message[:300])
    return Facts(Status.PROCESSING, intent_id)


def _of_paid(stripe: StripeClient, intent: PaymentIntent) -> Facts:
    refunds = stripe.v1.refunds.list({"payment_intent": intent.id, "limit": 100}).auto_paging_iter()
    refunded_cents = sum(refund.amount for refund in refunds if refund.status not in ("failed", "canceled"))
    disputes = list(stripe.v1.disputes.list({"payment_intent": intent.id, "limit": 100}).auto_paging_iter())
    disputes.sort(key=lambda dispute: dispute.status in CLOSED_DISPUTES)  # an open one is the one to show
    charge = intent.latest_charge
    return Facts(
        Status.PAID,
        intent.id,
        paid_nanos=intent.amount_received * NANOS_PER_CENT,
        refunded_nanos=refunded_cents * NANOS_PER_CENT,
        disputed_nanos=sum(dispute.amount for dispute in disputes if _took_money(dispute)) * NANOS_PER_CENT,
        dispute_status=disputes[0].status if disputes else "",
        receipt_url=(charge.receipt_url if isinstance(charge, Charge) else None) or "",
    )


def _took_money(dispute: Dispute) -> bool:
    if dispute.status == "won" or dispute.status.startswith("warning_"):
        return False
    # The name `prevented` does not say whether the holder was paid off. Nor would a status that is new to us.
    return dispute.status in _FUNDS_WITHDRAWN or sum(each.amount for each in dispute.balance_transactions) < 0
