"""Whether the key is fit to take payments. A restricted one could take a payment, and not see that it was paid."""

import hashlib
import logging
from typing import Any

from django.conf import settings
from django.core.cache import cache
from stripe import PermissionError as Forbidden

from draftline_billing.payments import stripe_api
from draftline_billing.payments.models import Payment

TRUSTED_SECONDS = 600  # a check takes seven or eight of the reads that Stripe allows

log = logging.getLogger(__name__)


def require() -> None:
    """Call it before anyone can pay. A missing right to write needs no check, as it stops the payment itself."""
    if is_test_key_on_a_live_site():
        log.error("Nobody can pay, as this site has taken real payments and its Stripe key is a test key.")
        raise stripe_api.Unavailable(403)
    name = f"stripe-rights:{hashlib.sha256(settings.STRIPE_SECRET_KEY.encode()).hexdigest()}"
    if cache.get(name):
        return
    if missing := lacking():
        log.error("Nobody can pay, as the Stripe key may not read %s.", ", ".join(missing))
        raise stripe_api.Unavailable(403)
    cache.set(name, True, TRUSTED_SECONDS)


def is_test_key_on_a_live_site() -> bool:
    """Anyone could then buy credit with a test card."""
    return not stripe_api.is_live() and Payment.objects.filter(customer__livemode=True).exclude(grant=None).exists()


def lacking() -> list[str]:
    """The kinds of object that the key may not read."""
    with stripe_api.calling() as stripe:
        needed: dict[str, Any] = {
            "Checkout Sessions": stripe.v1.checkout.sessions,
            "PaymentIntents": stripe.v1.payment_intents,
            "Charges": stripe.v1.charges,
            "Refunds": stripe.v1.refunds,
            "Disputes": stripe.v1.disputes,
            "SetupIntents": stripe.v1.setup_intents,
            "PaymentMethods": stripe.v1.payment_methods,
        }
        if settings.STRIPE_INVOICES:
            needed["Invoices"] = stripe.v1.invoices
        missing = []
        for kind, service in needed.items():
            try:
                service.list({"limit": 1})
            except Forbidden:
                missing.append(kind)
    return missing
