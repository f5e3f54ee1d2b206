import uuid
from typing import Any

from django.db.models import QuerySet
from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.generics import GenericAPIView, ListAPIView
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from draftline.accounts.models import Organisation
from draftline.accounts.permissions import FOR_BILLING, organisation_of, user_of
from draftline.accounts.roles import Ability
from draftline.core.errors import DraftlineError
from draftline.core.rest.fields import Shape, TypedUsd, Usd, in_data, validated
from draftline.payments import buying
from draftline_billing.errors import BillingError
from draftline_billing.payments import auto_top_up, webhooks
from draftline_billing.payments.models import AutoTopUp, Payment

_STATUSES = {"rate_limit_exceeded": 429, "stripe_refused": 502, "stripe_unavailable": 503}
_PARAMS = {"invalid_amount": "amount", "invalid_threshold": "threshold", "invalid_monthly_ceiling": "monthly_ceiling"}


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


class _BuyingView(APIView):
    to_read = to_change = Ability.PAY

    @property
    def organisation(self) -> Organisation:
        return organisation_of(self.request)

    @property
    def buyer(self) -> buying.Buyer:
        return buying.Buyer.at(self.request, user_of(self.request), self.organisation)

    def handle_exception(self, exc: Exception) -> Response:
        if isinstance(exc, BillingError):
            code = exc.code
            exc = DraftlineError(exc.message, status=_STATUSES.get(code, 400), code=code, param=_PARAMS.get(code))
        return super().handle_exception(exc)


class _OwnPayments(_BuyingView, GenericAPIView[Payment]):
    scopes = FOR_BILLING
    serializer_class = PaymentOut
    queryset = Payment.objects.none()  # for the schema
    lookup_field = "reference"

    def get_queryset(self) -> QuerySet[Payment]:
        return buying.payments_of(self.organisation)


class PaymentsView(_OwnPayments, ListAPIView[Payment]):
    """The organisation's payments, newest first."""

    @extend_schema(request=Purchase, responses={201: in_data(PaymentOut)})
    def post(self, request: Request) -> Response:
        """Start a top-up. It is paid at its `checkout_url`."""
        purchase = validated(Purchase, request.data)
        payment = buying.buy(self.buyer, purchase["amount"], once=_once(purchase))
        return Response({"data": PaymentOut(payment).data}, status.HTTP_201_CREATED)


class OnePaymentView(_OwnPayments):
    @extend_schema(responses=in_data(PaymentOut))
    def get(self, request: Request, reference: uuid.UUID) -> Response:
        return Response({"data": PaymentOut(self.get_object()).data})


class InvoiceView(_OwnPayments):
    @extend_schema(responses=in_data(StripePage))
    def get(self, request: Request, reference: uuid.UUID) -> Response:
        """A fresh link to a payment's invoice at Stripe, or to its receipt if it has none."""
        return Response({"data": {"url": buying.invoice_url(self.organisation, self.get_object())}})


class PortalView(_BuyingView):
    @extend_schema(request=None, responses=in_data(StripePage))
    def post(self, request: Request) -> Response:
        """A short-lived link to Stripe's customer portal."""
        return Response({"data": {"url": buying.portal_url(self.buyer)}})


class AutoTopUpView(_BuyingView):
    @extend_schema(responses=in_data(AutoTopUpOut))
    def get(self, request: Request) -> Response:
        terms = auto_top_up.of_wallet(self.organisation.wallet_id)
        if terms is None:
            raise DraftlineError("Auto top-up has never been set up. PUT its terms here.", status=404, code="not_found")
        return Response({"data": AutoTopUpOut(terms).data})

    @extend_schema(request=AutoTopUpTerms, responses=in_data(AutoTopUpOut))
    def put(self, request: Request) -> Response:
        """Agree to terms, and turn it on. If its state is then `needs_card`, save one."""
        given = validated(AutoTopUpTerms, request.data)
        terms = buying.turn_on_auto_top_up(
            self.buyer,
            threshold_nanos=given["threshold"],
            amount_nanos=given["amount"],
            monthly_ceiling_nanos=given["monthly_ceiling"],
        )
        return Response({"data": AutoTopUpOut(terms).data})

    @extend_schema(responses={204: None})
    def delete(self, request: Request) -> Response:
        """Turn it off."""
        buying.turn_off_auto_top_up(self.buyer)
        return Response(status=status.HTTP_204_NO_CONTENT)


class CardView(_BuyingView):
    @extend_schema(request=Repeatable, responses=in_data(StripePage))
    def post(self, request: Request) -> Response:
        """A link at which to save the card for auto top-up, or to replace it."""
        setup = buying.save_card(self.buyer, once=_once(validated(Repeatable, request.data)))
        return Response({"data": {"url": setup.checkout_url}})

    @extend_schema(responses={204: None})
    def delete(self, request: Request) -> Response:
        """Remove the saved cards, here and at Stripe: auto top-up's, which goes off, and any for promo codes."""
        for is_for_promo in (False, True):
            buying.remove_card(self.buyer, is_for_promo=is_for_promo)
        return Response(status=status.HTTP_204_NO_CONTENT)


class WebhookView(APIView):
    authentication_classes = []  # the signature is checked instead
    permission_classes = []

    @extend_schema(exclude=True)
    def post(self, request: Request) -> Response:
        event = webhooks.receive(request.body, request.headers.get("stripe-signature", ""))
        return Response({"data": {"ignored": event is None}})


def _once(given: dict[str, Any]) -> uuid.UUID:
    return given.get("idempotency_key") or uuid.uuid4()


urlpatterns = [
    path("api/v1/payments", PaymentsView.as_view()),
    path("api/v1/payments/<uuid:reference>", OnePaymentView.as_view()),
    path("api/v1/payments/<uuid:reference>/invoice", InvoiceView.as_view()),
    path("api/v1/payments/portal", PortalView.as_view()),
    path("api/v1/auto-top-up", AutoTopUpView.as_view()),
    path("api/v1/auto-top-up/card", CardView.as_view()),
    path("api/v1/stripe/webhook", WebhookView.as_view()),
]
