from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.generics import GenericAPIView, ListAPIView
from rest_framework.request import Request
from rest_framework.response import Response

from draftline.accounts import key_limits, keys
from draftline.accounts.models import ApiKey
from draftline.api.authentication import KeyView, organisation_of, user_of
from draftline.api.fields import Names, Shape, StrictShape, TypedUsd, Usd, in_data, validated
from draftline_billing.models import Budget


class KeySpend(Shape):
    """What the key has spent in this UTC day, in this UTC month, and ever."""

    daily = Usd()
    monthly = Usd()
    total = Usd()


class Key(Shape):
    id = serializers.IntegerField(source="key.pk")
    name = serializers.CharField(source="key.name")
    hint = serializers.CharField(source="key.hint")
    created_at = serializers.DateTimeField(source="key.created_at")
    revoked_at = serializers.DateTimeField(source="key.revoked_at", allow_null=True)
    expires_at = serializers.DateTimeField(source="key.expires_at", allow_null=True)
    allowed_models = Names(source="key.allowed_models", help_text="Empty allows every model.")
    budget = Usd(source="spending.budget.limit_nanos", allow_null=True)
    budget_period = serializers.ChoiceField(Budget.Period.values, source="spending.budget.period", allow_null=True)
    budget_remaining = Usd(source="spending.remaining_nanos", allow_null=True)
    budget_resets_at = serializers.DateTimeField(source="spending.resets_at", allow_null=True)
    spent = KeySpend(source="spending.nanos_by_period")


class NewKey(Key):
    secret = serializers.CharField(help_text="Shown this once. Only its hash is stored.")


class KeyLimits(StrictShape):
    budget = TypedUsd(source="budget_nanos", required=False, allow_null=True, help_text="null removes it.")
    budget_period = serializers.ChoiceField(Budget.Period.values, required=False, help_text="At first, monthly.")
    expires_at = serializers.DateTimeField(required=False, allow_null=True, help_text="UTC, unless it names a zone.")
    allowed_models = Names(required=False, help_text="Empty allows every model.")


class KeyToCreate(KeyLimits):
    name = serializers.CharField()


def _shown(key: ApiKey) -> dict[str, Any]:
    return Key(key_limits.with_spending(key.organisation, [key])[0]).data


class _OwnKeys(GenericAPIView[ApiKey]):
    serializer_class = Key
    queryset = ApiKey.objects.none()  # for the schema

    def get_queryset(self) -> QuerySet[ApiKey]:
        return organisation_of(self.request).keys.all()


class KeysView(_OwnKeys, ListAPIView[ApiKey]):
    """The organisation's API keys."""

    def list(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        page = self.paginate_queryset(self.get_queryset()) or []
        shown = Key(key_limits.with_spending(organisation_of(request), page), many=True)
        return self.get_paginated_response(shown.data)

    @extend_schema(request=KeyToCreate, responses={201: in_data(NewKey)})
    def post(self, request: Request) -> Response:
        asked = validated(KeyToCreate, request.data)
        key, secret = key_limits.create_key(organisation_of(request), user=user_of(request), **asked)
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
        keys.revoke(self.get_object(), user_of(request))
        return Response(status=status.HTTP_204_NO_CONTENT)


class ThisKeyView(KeyView):
    @extend_schema(responses=in_data(Key))
    def get(self, request: Request) -> Response:
        """The limits and the spend of the key that asks."""
        return Response({"data": _shown(self.key)})
