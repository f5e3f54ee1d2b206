"""The routes for buying credit and auto top-up, and Stripe's webhook."""

import uuid
from typing import Any

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from draftline.accounts.permissions import PAYER, MemberAccess, organisation_of, user_of
from draftline.accounts.roles import Ability
from draftline.accounts.tokens import Scope
from draftline.core import links
from draftline.core.errors import not_found
from draftline.core.rest.access import Access
from draftline.core.rest.routes import route
from draftline.core.rest.shapes import Shape, TypedUsd, Usd, validated
from draftline.payments import buying
from draftline_billing.payments import auto_top_up, webhooks
from draftline_billing.payments.models import AutoTopUp, Payment

_READS_PAYMENTS = MemberAccess(Ability.PAY, (Scope.BILLING_READ,))


class PaymentOut(serializers.ModelSerializer[Payment]):
    id = serializers.UUIDField(source="reference")
    kind = serializers.CharField(help_text=f"One of: {', '.join(Payment.Kind.values)}.")
    status = serializers.CharField(help_text=f"One of: {', '.join(Payment.Status.values)}.")
    amount = Usd(source="credit_nanos", help_text="The credit bought, before tax.")
    paid = Usd(source="paid_nanos", help_text="With tax, as are `refunded` and `disputed`.")
    refunded = Usd(source="refunded_nanos")
    disputed = Usd(source="disputed_nanos")

    class Meta:
        model = Payment
        fields = [
            *["id", "kind", "status", "amount", "paid", "refunded", "disputed", "dispute_status", "failure"],
            *["checkout_url", "receipt_url", "created_at"],
        ]


class Repeatable(Shape):
    idempotency_key = serializers.UUIDField(required=False, help_text="A repeat with the same key makes nothing new.")


class Purchase(Repeatable):
    amount = TypedUsd()


class StripePage(Shape):
    url = serializers.URLField(help_text="Open it in a browser.")


class AutoTopUpTerms(Shape):
    threshold = TypedUsd()
    amount = TypedUsd()
    monthly_ceiling = TypedUsd(help_text="For a UTC month, before tax.")
    consent = serializers.BooleanField(help_text="True: the saved card may be charged on these terms.")

    def validate_consent(self, consent: bool) -> bool:
        if not consent:
            raise serializers.ValidationError("It must be true, to let the card be charged while you are away.")
        return consent


class AutoTopUpOut(serializers.ModelSerializer[AutoTopUp]):
    state = serializers.CharField(help_text=f"One of: {', '.join(AutoTopUp.State.values)}.")
    threshold = Usd(source="threshold_nanos")
    amount = Usd(source="amount_nanos")
    monthly_ceiling = Usd(source="monthly_ceiling_nanos")

    class Meta:
        model = AutoTopUp
        fields = ["state", "reason", "threshold", "amount", "monthly_ceiling", "at_ceiling_until", "card"]


@route("GET /api/v1/payments", _READS_PAYMENTS, lists=PaymentOut)
def list_payments(request: Request) -> QuerySet[Payment]:
    """The organisation's payments, newest first."""
    return buying.payments_of(organisation_of(request))


@route("POST /api/v1/payments", PAYER, body=Purchase, shows=PaymentOut, status=201)
def buy(request: Request) -> Payment:
    """Start a top-up. It is paid at its `checkout_url`."""
    purchase = validated(Purchase, request.data)
    return buying.buy(_buyer(request), purchase["amount"], once=_once(purchase))


@route("GET /api/v1/payments/<uuid:reference>", _READS_PAYMENTS, shows=PaymentOut)
def get_payment(request: Request, reference: uuid.UUID) -> Payment:
    """One payment."""
    return get_object_or_404(list_payments(request), reference=reference)


@route("GET /api/v1/payments/<uuid:reference>/invoice", _READS_PAYMENTS, shows=StripePage)
def get_invoice(request: Request, reference: uuid.UUID) -> dict[str, str]:
    """A fresh link to a payment's invoice at Stripe, or to its receipt if it has none."""
    return {"url": buying.invoice_url(organisation_of(request), get_payment(request, reference))}


@route("POST /api/v1/payments/portal", PAYER, shows=StripePage)
def open_portal(request: Request) -> dict[str, str]:
    """A short-lived link to Stripe's customer portal."""
    return {"url": buying.portal_url(_buyer(request))}


@route("GET /api/v1/auto-top-up", PAYER, shows=AutoTopUpOut)
def get_auto_top_up(request: Request) -> AutoTopUp:
    """Auto top-up's terms and its state."""
    if terms := auto_top_up.of_wallet(organisation_of(request).wallet_id):
        return terms
    raise not_found("Auto top-up has never been set up. PUT its terms here.")


@route("PUT /api/v1/auto-top-up", PAYER, body=AutoTopUpTerms, shows=AutoTopUpOut)
def turn_on_auto_top_up(request: Request) -> AutoTopUp:
    """Agree to terms, and turn it on. If its state is then `needs_card`, save one."""
    given = validated(AutoTopUpTerms, request.data)
    amounts = {f"{name}_nanos": given[name] for name in ("threshold", "amount", "monthly_ceiling")}
    return buying.turn_on_auto_top_up(_buyer(request), **amounts)


@route("DELETE /api/v1/auto-top-up", PAYER)
def turn_off_auto_top_up(request: Request) -> None:
    """Turn it off."""
    buying.turn_off_auto_top_up(_buyer(request))


@route("POST /api/v1/auto-top-up/card", PAYER, body=Repeatable, shows=StripePage)
def save_card(request: Request) -> dict[str, str]:
    """A link at which to save the card for auto top-up, or to replace it."""
    return {"url": buying.save_card(_buyer(request), once=_once(validated(Repeatable, request.data))).checkout_url}


@route("DELETE /api/v1/auto-top-up/card", PAYER)
def remove_cards(request: Request) -> None:
    """Remove the saved cards, here and at Stripe: auto top-up's, which goes off, and any for promo codes."""
    for is_for_promo in (False, True):
        buying.remove_card(_buyer(request), is_for_promo=is_for_promo)


@route("POST /api/v1/stripe/webhook", Access(), exclude=True)
def webhook(request: Request) -> Response:
    event = webhooks.receive(request.body, request.headers.get("stripe-signature", ""))
    return Response({"data": {"ignored": event is None}})


def _buyer(request: Request) -> buying.Buyer:
    return buying.Buyer(user_of(request), organisation_of(request), links.site(request))


def _once(given: dict[str, Any]) -> uuid.UUID:
    return given.get("idempotency_key") or uuid.uuid4()
