from django.db import transaction
from django.db.models import QuerySet
from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.generics import ListAPIView
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from draftline.accounts import rate_limits
from draftline.accounts.api.tiers import RateLimits
from draftline.accounts.api.views import KeyView
from draftline.accounts.permissions import FOR_BILLING, organisation_of, user_of
from draftline.accounts.roles import Ability
from draftline.accounts.tokens import Scope
from draftline.core import rows
from draftline.core.rest.fields import Shape, StrictShape, TypedUsd, Usd, in_data, validated
from draftline.credit import low_balance, monthly_cap
from draftline.outbox.models import Notice
from draftline_billing import wallets
from draftline_billing.models import Grant, LedgerEntry


class GrantOut(serializers.ModelSerializer[Grant]):
    amount = Usd(source="amount_nanos")
    remaining = Usd(source="remaining_nanos")

    class Meta:
        model = Grant
        fields = ["id", "source", "description", "amount", "remaining", "created_at", "expires_at"]


class Credits(Shape):
    balance = Usd(source="balance_nanos")
    reserved = Usd(source="reserved_nanos", help_text="The part of the balance that running requests hold.")
    total_credits = Usd(source="credited_nanos", help_text="All credit received, less what expired or was taken back.")
    total_usage = Usd(source="spent_nanos")
    grants = GrantOut(many=True, help_text="The grants that have credit left, in spending order.")


class Entry(serializers.ModelSerializer[LedgerEntry]):
    amount = Usd(source="amount_nanos")
    balance_after = Usd(source="balance_after_nanos")
    reference = serializers.CharField(source="idempotency_key")

    class Meta:
        model = LedgerEntry
        fields = ["id", "kind", "amount", "balance_after", "description", "reference", "created_at"]


class CreditsView(KeyView):
    @extend_schema(responses=in_data(Credits))
    def get(self, request: Request) -> Response:
        """The balance now. Every request whose last event has been sent is already in it."""
        return Response({"data": Credits(wallets.read(self.key.organisation.wallet_id)).data})


class BalanceView(APIView):
    scopes = FOR_BILLING

    @extend_schema(responses=in_data(Credits))
    def get(self, request: Request) -> Response:
        """The organisation's balance now."""
        return Response({"data": Credits(wallets.read(organisation_of(request).wallet_id)).data})


class LedgerView(ListAPIView[LedgerEntry]):
    """Every movement of the balance, newest first."""

    scopes = FOR_BILLING
    serializer_class = Entry
    queryset = LedgerEntry.objects.none()  # for the schema

    def get_queryset(self) -> QuerySet[LedgerEntry]:
        return LedgerEntry.objects.filter(wallet=organisation_of(self.request).wallet_id)


class Limits(Shape):
    rate_limits = RateLimits()
    monthly_cap = Usd(source="cap.budget.limit_nanos", allow_null=True)
    cap_remaining = Usd(source="cap.remaining_nanos", allow_null=True)
    cap_resets_at = serializers.DateTimeField(source="cap.resets_at", allow_null=True)
    spent_this_month = Usd(source="cap.nanos_by_period.monthly")
    low_balance_threshold = Usd(source="threshold_nanos", allow_null=True)


class LimitChanges(StrictShape):
    monthly_cap = TypedUsd(required=False, allow_null=True, help_text="null removes it.")
    low_balance_threshold = TypedUsd(required=False, allow_null=True, help_text="null removes it.")


class NoticeOut(serializers.ModelSerializer[Notice]):
    class Meta:
        model = Notice
        fields = ["id", "subject", "body", "delivery", "created_at", "sent_at"]


class LimitsView(APIView):
    to_change = Ability.PAY
    scopes = {"GET": (Scope.BILLING_READ, Scope.LIMITS_WRITE), "PATCH": (Scope.LIMITS_WRITE,)}

    @extend_schema(responses=in_data(Limits))
    def get(self, request: Request) -> Response:
        """The organisation's rate limits, its monthly cap and its low-balance threshold."""
        organisation = organisation_of(request)
        limits = {
            "rate_limits": rate_limits.standing(organisation),
            "cap": monthly_cap.read(organisation),
            "threshold_nanos": low_balance.threshold_of(organisation),
        }
        return Response({"data": Limits(limits).data})

    @extend_schema(request=LimitChanges, responses=in_data(Limits))
    def patch(self, request: Request) -> Response:
        """Change the limits that are given, and keep the others."""
        organisation, changes = organisation_of(request), validated(LimitChanges, request.data)
        with transaction.atomic():
            rows.lock(organisation)
            if "monthly_cap" in changes:
                monthly_cap.set_cap(organisation, changes["monthly_cap"], user_of(request))
            if "low_balance_threshold" in changes:
                low_balance.set_threshold(organisation, changes["low_balance_threshold"], user_of(request))
        return self.get(request)


class NoticesView(ListAPIView[Notice]):
    """What the organisation has been told about its money, newest first."""

    scopes = FOR_BILLING
    serializer_class = NoticeOut
    queryset = Notice.objects.none()  # for the schema

    def get_queryset(self) -> QuerySet[Notice]:
        return organisation_of(self.request).notices.all()


urlpatterns = [
    path("v1/credits", CreditsView.as_view()),
    path("api/v1/credits", BalanceView.as_view()),
    path("api/v1/ledger", LedgerView.as_view()),
    path("api/v1/limits", LimitsView.as_view()),
    path("api/v1/notices", NoticesView.as_view()),
]
