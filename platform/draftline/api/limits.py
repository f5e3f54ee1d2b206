from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.generics import ListAPIView
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from draftline.accounts import monthly_cap, rate_limits
from draftline.accounts.rates import MAX_RATE
from draftline.accounts.roles import Ability
from draftline.accounts.tokens import Scope
from draftline.api.authentication import organisation_of, user_of
from draftline.api.fields import Shape, StrictShape, TypedUsd, Usd, in_data, validated
from draftline.api.permissions import FOR_BILLING
from draftline.core import rows
from draftline.notices import low_balance
from draftline.notices.models import Notice


def rate(**options: Any) -> serializers.IntegerField:
    return serializers.IntegerField(min_value=0, max_value=MAX_RATE, help_text="0 means no limit.", **options)


class RatesOut(Shape):
    requests_per_minute = rate(source="rates.requests_per_minute")
    tokens_per_minute = rate(source="rates.tokens_per_minute")
    concurrent_requests = rate(source="rates.concurrent_requests")


class TierInForce(RatesOut):
    """The rate limits that all of an organisation's keys share."""

    tier = serializers.CharField(allow_null=True)


class NextTier(RatesOut):
    """The limits that would be in force after buying `to_pay` more credit."""

    name = serializers.CharField()
    to_pay = Usd(source="to_pay_nanos")


class RateLimits(TierInForce):
    pinned = serializers.BooleanField(source="is_pinned", help_text="Staff chose the tier, so paying changes nothing.")
    paid = Usd(source="paid_nanos", help_text="Purchased credit, less refunds and disputes.")
    next_tier = NextTier(allow_null=True)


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
