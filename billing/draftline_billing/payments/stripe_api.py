"""The Stripe client, the errors that its failures become, and the check that its key may take payments."""

import functools
import hashlib
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import stripe
from django.conf import settings
from django.core.cache import cache
from django.db import connection
from stripe import PermissionError as Forbidden

from draftline_billing import stripe_mode
from draftline_billing.errors import BillingError
from draftline_billing.payments.models import Payment

API_VERSION = "2026-12-16.endive"
CONNECT_SECONDS, READ_SECONDS = 3, 15
RETRIES = 1
# Half of the requests that a process gives Django at once, so that a slow Stripe cannot stall the site.
CALLS_AT_ONCE, TURN_SECONDS = 8, 0.5
REFERENCE = "draftline_reference"  # the metadata key that holds `Order.reference`

log = logging.getLogger(__name__)
_calls = threading.BoundedSemaphore(CALLS_AT_ONCE)
KEY_TRUSTED_SECONDS = 600  # a check takes seven or eight of the reads that Stripe allows


class Unavailable(BillingError):
    """Stripe gave no usable answer. What was asked may or may not have been done."""

    def __init__(self, status: int | None) -> None:
        message = "We cannot reach Stripe, which takes our payments. Try again shortly."
        if status in (401, 403):
            message = "This site's Stripe key is not set up to take payments. Tell an admin of this site."
        super().__init__("stripe_unavailable", message)
        self.status = status


class Refused(BillingError):
    """Stripe understood the request, and refused it."""

    def __init__(self, error: stripe.CardError | stripe.InvalidRequestError) -> None:
        super().__init__("stripe_refused", "Stripe refused the request. Try again, or tell an admin of this site.")
        self.missing = error.param if error.code == "resource_missing" else None
        # Only a card's error is written for its holder. The others can describe the operator's account.
        self.card_message = error.user_message if isinstance(error, stripe.CardError) else None


def is_on() -> bool:
    return bool(settings.STRIPE_SECRET_KEY)


def require_on() -> None:
    if not is_on():
        raise BillingError("payments_off", "Buying credit is off on this site. Redeem a code, or ask an admin.")


@contextmanager
def calling() -> Iterator[stripe.StripeClient]:
    """Yield the client. Calls are limited in number, and their failures become `Refused` or `Unavailable`."""
    require_on()
    if connection.in_atomic_block:
        raise RuntimeError("Stripe was called in a transaction, whose locks would make requests wait for it.")
    if not _calls.acquire(timeout=TURN_SECONDS):
        log.warning("Stripe is slow: %d calls are already waiting for it.", CALLS_AT_ONCE)
        raise Unavailable(None)
    try:
        yield _client(settings.STRIPE_SECRET_KEY, settings.STRIPE_API_URL)
    except (stripe.CardError, stripe.InvalidRequestError) as error:
        log.warning("Stripe refused a request: %s", error)
        raise Refused(error) from error
    except stripe.StripeError as error:
        log.warning("Stripe could not be used: %s", error)
        raise Unavailable(error.http_status) from error
    finally:
        _calls.release()


def require_usable_key() -> None:
    """Refuse to take a payment with a key that could not then see that it was paid.

    A missing permission to write needs no check, as it stops the payment itself.
    """
    if is_test_key_on_a_live_site():
        log.error("Nobody can pay, as this site has taken real payments and its Stripe key is a test key.")
        raise Unavailable(403)
    name = f"stripe-rights:{hashlib.sha256(settings.STRIPE_SECRET_KEY.encode()).hexdigest()}"
    if cache.get(name):
        return
    if missing := missing_permissions():
        log.error("Nobody can pay, as the Stripe key may not read %s.", ", ".join(missing))
        raise Unavailable(403)
    cache.set(name, True, KEY_TRUSTED_SECONDS)


def is_test_key_on_a_live_site() -> bool:
    """Whether a site that has taken real payments now has a test key, with which anyone could buy credit."""
    return not stripe_mode.is_live() and Payment.objects.filter(customer__livemode=True).exclude(grant=None).exists()


def missing_permissions() -> list[str]:
    """The kinds of object that the key may not read."""
    with calling() as stripe:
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


@functools.cache
def _client(key: str, url: str) -> stripe.StripeClient:
    return stripe.StripeClient(
        key,
        stripe_version=API_VERSION,
        base_addresses={"api": url} if url else None,
        max_network_retries=RETRIES,
        http_client=stripe.RequestsClient(timeout=(CONNECT_SECONDS, READ_SECONDS)),
    )
