"""Staff: tiers, and each organisation's rate limits."""

from typing import Any

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.generics import GenericAPIView, ListAPIView
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from draftline.accounts import organisations, rate_limits, tiers
from draftline.accounts.models import Organisation, Tier
from draftline.accounts.organisations import SET_LIMITS
from draftline.accounts.permissions import user_of
from draftline.accounts.rates import MAX_RATE
from draftline.accounts.tiers import ADD_TIER, CHANGE_TIER
from draftline.core.rest.fields import Shape, Usd, in_data
from draftline.core.rest.staff import StaffOnly, perform, shape_of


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


class TierOut(RatesOut):
    id = serializers.IntegerField()
    name = serializers.CharField()
    from_paid = Usd(source="from_paid_nanos", allow_null=True, help_text="null: only staff assign it.")


class OrganisationLimits(Shape):
    organisation = serializers.CharField(help_text="Its slug.")
    overrides = shape_of(SET_LIMITS)(source="organisation")
    in_force = RateLimits()


class _Tiers(GenericAPIView[Tier]):
    permission_classes = [StaffOnly]
    serializer_class = TierOut
    queryset = Tier.objects.all()


class TiersView(_Tiers, ListAPIView[Tier]):
    """Staff: every tier, newest first."""

    needs = {"GET": "accounts.view_tier", "POST": ADD_TIER.permission}

    @extend_schema(request=shape_of(ADD_TIER), responses={201: in_data(TierOut)})
    def post(self, request: Request) -> Response:
        """Staff: create a tier. A limit that is left out is none."""
        perform(ADD_TIER, request, tier := Tier())
        return Response({"data": TierOut(tier).data}, status.HTTP_201_CREATED)


class OneTierView(_Tiers):
    needs = {"GET": "accounts.view_tier", "PATCH": CHANGE_TIER.permission, "DELETE": "accounts.delete_tier"}

    @extend_schema(responses=in_data(TierOut))
    def get(self, request: Request, pk: int) -> Response:
        return Response({"data": TierOut(self.get_object()).data})

    @extend_schema(request=shape_of(CHANGE_TIER), responses=in_data(TierOut))
    def patch(self, request: Request, pk: int) -> Response:
        """Staff: change the terms that are given, and keep the others."""
        perform(CHANGE_TIER, request, tier := self.get_object())
        return Response({"data": TierOut(tier).data})

    def delete(self, request: Request, pk: int) -> Response:
        """Staff: delete a tier. Its organisations go to the highest other tier that they have paid for."""
        tiers.delete(self.get_object(), user_of(request))
        return Response(status=status.HTTP_204_NO_CONTENT)


class OrganisationLimitsView(APIView):
    permission_classes = [StaffOnly]
    needs = {"GET": "accounts.view_organisation", "PATCH": SET_LIMITS.permission}

    @extend_schema(responses=in_data(OrganisationLimits))
    def get(self, request: Request, reference: str) -> Response:
        """Staff: the rate limits of an organisation, named by its slug, its name or a member's address."""
        return _limits_of(organisations.find(reference))

    @extend_schema(request=shape_of(SET_LIMITS), responses=in_data(OrganisationLimits))
    def patch(self, request: Request, reference: str) -> Response:
        """Staff: change the overrides that are given, and keep the others."""
        perform(SET_LIMITS, request, organisation := organisations.find(reference))
        return _limits_of(organisation)


def _limits_of(organisation: Organisation) -> Response:
    limits = {"organisation": organisation, "in_force": rate_limits.standing(organisation)}
    return Response({"data": OrganisationLimits(limits).data})


urlpatterns = [
    path("api/v1/tiers", TiersView.as_view()),
    path("api/v1/tiers/<int:pk>", OneTierView.as_view()),
    path("api/v1/organisations/<str:reference>/limits", OrganisationLimitsView.as_view()),
]
