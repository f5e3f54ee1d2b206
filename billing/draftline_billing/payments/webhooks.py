"""Stripe's events: verified, stored, then processed. An event only says which order to look at again."""

from contextlib import suppress
from datetime import datetime, timedelta
from uuid import UUID

import msgspec
import stripe
from django.conf import settings
from django.utils import timezone

from draftline_billing import stripe_mode
from draftline_billing.errors import BillingError
from draftline_billing.payments import cards, invoice_sync, stripe_api, sync
from draftline_billing.payments.models import CardSetup, Event, Invoice, Payment

TOLERANCE_SECONDS = 300
RETRY_AFTER = timedelta(seconds=15)
TYPES = (
    "invoice.paid",
    "invoice.voided",
    "checkout.session.completed",
    "checkout.session.async_payment_succeeded",
    "checkout.session.async_payment_failed",
    "checkout.session.expired",
    "payment_intent.succeeded",
    "payment_intent.payment_failed",
    "payment_intent.requires_action",
    "charge.refunded",
    "refund.created",
    "refund.updated",
    "refund.failed",
    "charge.dispute.created",
    "charge.dispute.funds_withdrawn",
    "charge.dispute.funds_reinstated",
    "charge.dispute.closed",
)


class _Object(msgspec.Struct):
    metadata: dict[str, str] | None = None
    payment_intent: str | None = None


class _Data(msgspec.Struct):
    object: _Object


class _Envelope(msgspec.Struct):
    id: str
    type: str
    livemode: bool = False
    data: msgspec.Raw = msgspec.Raw(b"null")  # its shape is known only for our types


def receive(body: bytes, signature: str) -> Event | None:
    """Verify, store and process an event, or return None if it is not ours. The sweep retries one that fails."""
    stripe_api.require_on()
    _verify(body, signature)
    try:
        envelope = msgspec.json.decode(body, type=_Envelope)
        if envelope.type not in TYPES or envelope.livemode != stripe_mode.is_live():
            return None
        about = msgspec.json.decode(envelope.data, type=_Data).object
    except msgspec.DecodeError:
        raise BillingError("invalid_event", "The body is signed, but it is not a Stripe event.") from None
    order = _order_of(about)
    if order is None:
        return None
    subject = {Payment: "payment", CardSetup: "card_setup", Invoice: "invoice"}[type(order)]
    event, _ = Event.objects.get_or_create(
        stripe_id=envelope.id,
        defaults={"type": envelope.type, subject: order, "check_at": timezone.now() + RETRY_AFTER},
    )
    if event.processed_at is None:
        with suppress(stripe_api.Unavailable, stripe_api.Refused):
            process(event, timezone.now())
    return event


def process(event: Event, now: datetime) -> None:
    if event.payment:
        sync.reconcile(event.payment, now)
    elif event.card_setup:
        cards.reconcile(event.card_setup, now)
    elif event.invoice:
        invoice_sync.reconcile(event.invoice, now)
    event.processed_at, event.check_at = now, None
    event.save(update_fields=["processed_at", "check_at"])


def _verify(body: bytes, signature: str) -> None:
    for secret in settings.STRIPE_WEBHOOK_SECRETS:
        # The SDK lets out a ValueError for a body that is not UTF-8, and can a TypeError for a header not in ASCII.
        with suppress(stripe.SignatureVerificationError, ValueError, TypeError):
            stripe.WebhookSignature.verify_header(body, signature, secret, TOLERANCE_SECONDS)
            return
    raise BillingError(
        "invalid_signature",
        f"The Stripe-Signature header is missing, wrong or over {TOLERANCE_SECONDS} seconds old. "
        "Check DRAFTLINE_STRIPE_WEBHOOK_SECRET and this server's clock.",
    )


def _order_of(about: _Object) -> Payment | CardSetup | Invoice | None:
    # Refunds and disputes carry none of our metadata. One that comes before we know its intent loses nothing by
    # being ignored: its payment is still in flight, and is fetched whole.
    if about.payment_intent and (payment := Payment.objects.filter(intent_id=about.payment_intent).first()):
        return payment
    try:
        reference = UUID((about.metadata or {}).get(stripe_api.REFERENCE, ""))
    except ValueError:
        return None
    return (
        Payment.objects.filter(reference=reference).first()
        or CardSetup.objects.filter(reference=reference).first()
        or Invoice.objects.filter(reference=reference).first()
    )
