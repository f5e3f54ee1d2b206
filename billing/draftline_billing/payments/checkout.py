"""Stripe's hosted pages: opening Checkout to pay or to save a card, cancelling it, and links to invoices."""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar
from uuid import UUID

from django.conf import settings
from django.db.models import QuerySet
from django.utils import timezone
from stripe import Charge, Invoice

from draftline_billing import stripe_mode
from draftline_billing.errors import BillingError
from draftline_billing.money import format_usd
from draftline_billing.payments import amounts, customers, stripe_api, sync
from draftline_billing.payments.models import AutoTopUp, CardSetup, Customer, Payment

if TYPE_CHECKING:
    from stripe.params.checkout import SessionCreateParams

ORDERS_AN_HOUR = 20  # of each kind, so that an account is of little use for trying stolen cards
FIRST_CHECK = timedelta(seconds=30)
PRODUCT = "API credit"  # Stripe shows the seller's name beside it

AnOrder = TypeVar("AnOrder", Payment, CardSetup)
ReturnUrl = Callable[[UUID], str]  # from an order's reference


def buy(customer: Customer, credit_nanos: int, *, once: str, return_url: ReturnUrl, cancel_url: str) -> Payment:
    """Create a payment and its Checkout page. The same `once` and amount give the same payment."""
    amounts.check_top_up(credit_nanos)
    payments = Payment.objects.filter(kind=Payment.Kind.CHECKOUT)
    payment = _order(
        payments, customer, f"{once}:{credit_nanos}", kind=Payment.Kind.CHECKOUT, credit_nanos=credit_nanos
    )
    if payment.session_id or payment.status != Payment.Status.OPEN:
        return payment
    params: SessionCreateParams = {
        "mode": "payment",
        "line_items": [
            {
                "quantity": 1,
                "price_data": {
                    "currency": "usd",
                    "unit_amount": payment.credit_cents,
                    "tax_behavior": "exclusive",
                    "product_data": {"name": PRODUCT},
                },
            }
        ],
        "adaptive_pricing": {"enabled": False},
        "invoice_creation": {"enabled": settings.STRIPE_INVOICES},
        "payment_intent_data": {"description": PRODUCT, "metadata": {stripe_api.REFERENCE: str(payment.reference)}},
    }
    if settings.STRIPE_TAX:
        params["automatic_tax"] = {"enabled": True}
        params["tax_id_collection"] = {"enabled": True}
        params["customer_update"] = {"address": "auto", "name": "auto"}
    _open_session(payment, customer, params, return_url, cancel_url)
    return payment


def save_card(
    customer: Customer, *, person: int, is_for_promo: bool, once: str, return_url: ReturnUrl, cancel_url: str
) -> CardSetup:
    """Open a Checkout page that saves a card and charges nothing: for a promo code, or else for auto top-up."""
    if is_for_promo:
        once = f"promo:{once}"
        consent = "This card is saved only so that you can redeem a promo code. It will not be charged."
    else:
        consent = _auto_top_up_consent(customer)
    setup = _order(CardSetup.objects.all(), customer, f"{once}:{person}", person=person, is_for_promo=is_for_promo)
    if setup.session_id:
        return setup
    params: SessionCreateParams = {
        "mode": "setup",
        "currency": "usd",
        "allowed_payment_method_types": ["card"],
        "custom_text": {"submit": {"message": consent}},
    }
    if settings.STRIPE_TAX:  # the tax on a top-up that nobody attends follows the customer's stored address
        params["billing_address_collection"] = "required"
        params["customer_update"] = {"address": "auto"}
    _open_session(setup, customer, params, return_url, cancel_url)
    return setup


def expire(session_id: str) -> None:
    """Shut a Checkout page, unless it has already ended."""
    with suppress(stripe_api.Refused), stripe_api.calling() as stripe:
        stripe.v1.checkout.sessions.expire(session_id)


def invoice_url(payment: Payment) -> str:
    """A fresh link to a payment's invoice, or to its receipt if it has none. Stripe's links expire."""
    if payment.status == Payment.Status.PAID:
        with stripe_api.calling() as stripe:
            if payment.session_id:
                invoice = stripe.v1.checkout.sessions.retrieve(payment.session_id, {"expand": ["invoice"]}).invoice
                if isinstance(invoice, Invoice) and invoice.hosted_invoice_url:
                    return invoice.hosted_invoice_url
            charge = stripe.v1.payment_intents.retrieve(payment.intent_id, {"expand": ["latest_charge"]}).latest_charge
            if isinstance(charge, Charge) and charge.receipt_url:
                return charge.receipt_url
    raise BillingError("no_invoice", "This payment has no invoice or receipt, as it has not been paid.")


def payments_under_way(wallet_id: int) -> QuerySet[Payment]:
    """The payments that can still be credited. One made with the other mode's key cannot."""
    theirs = Payment.objects.filter(customer__wallet=wallet_id, customer__livemode=stripe_mode.is_live())
    sent = theirs.filter(status__in=Payment.IN_FLIGHT).exclude(session_id="", intent_id="")
    return sent if stripe_api.is_on() else sent.none()


def cancel_open(wallet_id: int) -> list[Payment]:
    """Expire a wallet's open Checkout pages, and return the payments that turn out to have been paid."""
    ended = []
    for payment in payments_under_way(wallet_id).filter(status=Payment.Status.OPEN).exclude(session_id=""):
        expire(payment.session_id)
        ended.append(sync.reconcile(payment))
    return [payment for payment in ended if payment.status == Payment.Status.PAID]


def _auto_top_up_consent(customer: Customer) -> str:
    terms = AutoTopUp.objects.filter(customer=customer).exclude(state__in=["off", "stopped"]).first()
    if terms is None:
        raise BillingError("auto_top_up_off", "A card is saved only for auto top-up. Turn that on first.")
    return (
        f"This card will be charged {format_usd(terms.amount_nanos)} whenever your balance is below "
        f"{format_usd(terms.threshold_nanos)}, up to {format_usd(terms.monthly_ceiling_nanos)} a month, plus any tax. "
        "If that is too little to get back there, the one charge is for as many times that amount as it takes. "
        "You can change this or turn it off at any time."
    )


def _order(orders: QuerySet[AnOrder], customer: Customer, once: str, **fields: Any) -> AnOrder:
    now = timezone.now()
    theirs = orders.filter(customer=customer)
    with customers.locked(customer.pk):
        if earlier := theirs.filter(once=once).first():
            return earlier
        # An order with no session counts only while it may be about to get one.
        recent = theirs.filter(created_at__gt=now - timedelta(hours=1))
        if recent.exclude(session_id="", created_at__lt=now - timedelta(minutes=1)).count() >= ORDERS_AN_HOUR:
            raise BillingError(
                "rate_limit_exceeded", f"You have opened Checkout {ORDERS_AN_HOUR} times in an hour. Try again later."
            )
        return orders.create(customer=customer, once=once, check_at=now + FIRST_CHECK, **fields)


def _open_session(
    order: Payment | CardSetup,
    customer: Customer,
    params: "SessionCreateParams",
    return_url: ReturnUrl,
    cancel_url: str,
) -> None:
    stripe_api.require_usable_key()
    with customers.at_stripe(customer) as customer_id, stripe_api.calling() as stripe:
        params["customer"] = customer_id
        # Some accounts have it on by default. Stripe would then be the seller, add tax, and ask for a tax code.
        params["managed_payments"] = {"enabled": False}
        params["metadata"] = {stripe_api.REFERENCE: str(order.reference)}
        params["success_url"], params["cancel_url"] = return_url(order.reference), cancel_url
        session = stripe.v1.checkout.sessions.create(params, {"idempotency_key": f"session:{order.reference}"})
    order.session_id, order.checkout_url = session.id, session.url or ""
    order.check_at = timezone.now() + FIRST_CHECK
    order.save(update_fields=["session_id", "checkout_url", "check_at"])
