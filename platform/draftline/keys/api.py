from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.generics import GenericAPIView, ListAPIView
from rest_framework.request import Request
from rest_framework.response import Response

from draftline.accounts import rate_limits, roles
from draftline.accounts.api.tiers import TierInForce, rate
from draftline.accounts.api.views import KeyView
from draftline.accounts.models import ApiKey
from draftline.accounts.permissions import member_of, organisation_of, user_of
from draftline.accounts.rates import Rates
from draftline.accounts.roles import Ability
from draftline.accounts.tokens import Scope
from draftline.core.rest.fields import Names, Shape, StrictShape, TypedUsd, Usd, in_data, validated
from draftline.keys import api_keys, key_limits
from draftline_billing.models import Budget

_HOUR = timedelta(hours=1)


class KeySpend(Shape):
    """What the key has spent in this UTC day, in this UTC month, and ever."""

    daily = Usd()
    monthly = Usd()
    total = Usd()


class Key(Shape):
    id = serializers.IntegerField(source="key.pk")
    name = serializers.CharField(source="key.name")
    hint = serializers.CharField(source="key.hint")
    owner = serializers.CharField(
        source="key.created_by.email", allow_null=True, help_text="Who made or last rotated it."
    )
    created_at = serializers.DateTimeField(source="key.created_at")
    revoked_at = serializers.DateTimeField(source="key.revoked_at", allow_null=True)
    last_used_at = serializers.DateTimeField(allow_null=True)
    expires_at = serializers.DateTimeField(source="key.expires_at", allow_null=True)
    allowed_models = Names(help_text="Empty allows every model.")
    requests_per_minute = rate(source="key.requests_per_minute")
    tokens_per_minute = rate(source="key.tokens_per_minute")
    concurrent_requests = rate(source="key.concurrent_requests")
    budget = Usd(source="spending.budget.limit_nanos", allow_null=True)
    budget_period = serializers.ChoiceField(Budget.Period.values, source="spending.budget.period", allow_null=True)
    budget_remaining = Usd(source="spending.remaining_nanos", allow_null=True)
    budget_resets_at = serializers.DateTimeField(source="spending.resets_at", allow_null=True)
    spent = KeySpend(source="spending.nanos_by_period")


class ThisKey(Key):
    organisation_limits = TierInForce()


class NewKey(Key):
    secret = serializers.CharField(help_text="Shown this once. Only its hash is stored.")


class KeyLimits(StrictShape):
    budget = TypedUsd(source="budget_nanos", required=False, allow_null=True, help_text="null removes it.")
    budget_period = serializers.ChoiceField(Budget.Period.values, required=False, help_text="At first, monthly.")
    expires_at = serializers.DateTimeField(required=False, allow_null=True, help_text="UTC, unless it names a zone.")
    allowed_models = Names(required=False, help_text="Empty allows every model.")
    requests_per_minute = rate(required=False, allow_null=True)
    tokens_per_minute = rate(required=False, allow_null=True)
    concurrent_requests = rate(required=False, allow_null=True)

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        """null removes a rate limit, as it does a budget."""
        return attrs | {name: attrs[name] or 0 for name in Rates._fields if name in attrs}


class KeyToCreate(KeyLimits):
    name = serializers.CharField()


class Rotation(StrictShape):
    overlap_hours = serializers.IntegerField(
        default=0,
        min_value=0,
        max_value=api_keys.MAX_OVERLAP // _HOUR,
        help_text="For how long the old secret still works.",
    )


def _shown(key: ApiKey) -> dict[str, Any]:
    return Key(key_limits.with_spending(key.organisation, [key])[0]).data


class _OwnKeys(GenericAPIView[ApiKey]):
    to_change = Ability.USE
    scopes = {"GET": (Scope.KEYS_READ, Scope.KEYS_WRITE)} | dict.fromkeys(
        ["POST", "PATCH", "DELETE"], (Scope.KEYS_WRITE,)
    )
    serializer_class = Key
    queryset = ApiKey.objects.none()  # for the schema

    def get_queryset(self) -> QuerySet[ApiKey]:
        return api_keys.listed(organisation_of(self.request)).select_related("created_by")


class KeysView(_OwnKeys, ListAPIView[ApiKey]):
    """The organisation's API keys."""

    def list(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        page = self.paginate_queryset(self.get_queryset()) or []
        shown = Key(key_limits.with_spending(organisation_of(request), page), many=True)
        return self.get_paginated_response(shown.data)

    @extend_schema(request=KeyToCreate, responses={201: in_data(NewKey)})
    def post(self, request: Request) -> Response:
        """Make a key."""
        asked = validated(KeyToCreate, request.data)
        with transaction.atomic():
            member = roles.locked(member_of(request), Ability.USE)  # a removal either comes first or revokes this key
            key, secret = key_limits.create_key(member.organisation, user=member.user, **asked)
        created = {"data": {**_shown(key), "secret": secret}}
        return Response(created, status.HTTP_201_CREATED, headers={"cache-control": "no-store"})


class OneKeyView(_OwnKeys):
    @extend_schema(responses=in_data(Key))
    def get(self, request: Request, pk: int) -> Response:
        return Response({"data": _shown(self.get_object())})

    @extend_schema(request=KeyLimits, responses=in_data(Key))
    def patch(self, request: Request, pk: int) -> Response:
        """Change the limits that are given, and keep the others."""
        key = self.get_object()
        key_limits.change(key, user_of(request), **validated(KeyLimits, request.data))
        return Response({"data": _shown(key)})

    def delete(self, request: Request, pk: int) -> Response:
        """Revoke a key, at once. Its record and its usage stay."""
        api_keys.revoke(self.get_object(), user_of(request))
        return Response(status=status.HTTP_204_NO_CONTENT)


class RotateView(_OwnKeys):
    @extend_schema(request=Rotation, responses=in_data(NewKey))
    def post(self, request: Request, pk: int) -> Response:
        """Give a key a new secret. Its limits and its spend stay."""
        key, overlap = self.get_object(), validated(Rotation, request.data)["overlap_hours"] * _HOUR
        with transaction.atomic():
            secret = api_keys.rotate(key, roles.locked(member_of(request), Ability.USE).user, overlap)
        return Response({"data": {**_shown(key), "secret": secret}}, headers={"cache-control": "no-store"})


class ThisKeyView(KeyView):
    @extend_schema(responses=in_data(ThisKey))
    def get(self, request: Request) -> Response:
        """The limits and the spend of the key that asks, and its organisation's rate limits."""
        shared = TierInForce(rate_limits.standing(self.key.organisation)).data
        return Response({"data": {**_shown(self.key), "organisation_limits": shared}})


urlpatterns = [
    path("v1/key", ThisKeyView.as_view()),
    path("api/v1/keys", KeysView.as_view()),
    path("api/v1/keys/<int:pk>", OneKeyView.as_view()),
    path("api/v1/keys/<int:pk>/rotate", RotateView.as_view()),
]
