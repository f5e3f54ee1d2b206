"""A wallet's customer at Stripe, and the portal where they see their cards and invoices."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from django.db import transaction
from django.db.models import QuerySet

from draftline_billing import stripe_mode
from draftline_billing.payments import stripe_api
from draftline_billing.payments.models import Customer


def of_wallet(wallet_id: int, *, name: str, person: int | None, email: str) -> Customer:
    stripe_api.require_on()
    details = {"name": name, "person": person, "email": email}
    return Customer.objects.get_or_create(wallet_id=wallet_id, livemode=stripe_mode.is_live(), defaults=details)[0]


def redirect_receipts(theirs: QuerySet[Customer], person: int, email: str) -> None:
    """Send these customers' receipts to this person, at this address."""
    theirs.exclude(person=person, email=email).update(person=person, email=email, email_has_changed=True)


def rename(customer: Customer, name: str) -> None:
    Customer.objects.filter(pk=customer.pk).exclude(name=name).update(name=name, email_has_changed=True)


@contextmanager
def locked(customer_id: int) -> Iterator[Customer]:
    with transaction.atomic():
        yield Customer.objects.select_for_update(no_key=True).get(pk=customer_id)


@contextmanager
def at_stripe(customer: Customer) -> Iterator[str]:
    """Yield the customer's id at Stripe, making it if need be. One that staff deleted there is remade next time."""
    this = Customer.objects.filter(pk=customer.pk)
    if not customer.stripe_id:
        _create(customer)
    try:
        if customer.email_has_changed:
            with stripe_api.calling() as stripe:
                stripe.v1.customers.update(customer.stripe_id, {"email": customer.email, "name": customer.name})
            this.filter(email=customer.email, name=customer.name).update(email_has_changed=False)
        yield customer.stripe_id
    except stripe_api.Refused as refusal:
        if refusal.missing == "customer":
            this.filter(stripe_id=customer.stripe_id).update(stripe_id="", reference=uuid.uuid4())
        raise


def portal_url(customer: Customer, *, return_url: str) -> str:
    with at_stripe(customer) as stripe_id, stripe_api.calling() as stripe:
        return stripe.v1.billing_portal.sessions.create({"customer": stripe_id, "return_url": return_url}).url


def _create(customer: Customer) -> None:
    unmade = Customer.objects.filter(pk=customer.pk, stripe_id="")
    try:
        with stripe_api.calling() as stripe:
            made = stripe.v1.customers.create(
                {
                    "name": customer.name,
                    "email": customer.email,
                    "metadata": {stripe_api.REFERENCE: str(customer.reference)},
                },
                {"idempotency_key": f"customer:{customer.reference}"},
            )
    except stripe_api.Unavailable as failure:
        if failure.status == 500:  # Stripe would replay it under this key for a day. A spare customer is harmless.
            unmade.update(reference=uuid.uuid4())
        raise
    unmade.update(stripe_id=made.id)
    customer.refresh_from_db()
