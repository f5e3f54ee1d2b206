"""The routes for API keys."""

from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from draftline.accounts import roles, tiers
from draftline.accounts.api import TierInForce, rate
from draftline.accounts.models import ApiKey
from draftline.accounts.permissions import WITH_KEY, MemberAccess, key_of, member_of, organisation_of, user_of
from draftline.accounts.rates import Rates
from draftline.accounts.roles import Ability
from draftline.accounts.tokens import Scope
from draftline.core.rest.routes import route
from draftline.core.rest.shapes import Names, Shape, StrictShape, TypedUsd, Usd, validated
from draftline.keys import api_keys, key_limits
from draftline_billing.models import Budget

_HOUR = timedelta(hours=1)
_READS_KEYS = MemberAccess(Ability.SEE, (Scope.KEYS_READ, Scope.KEYS_WRITE))
_CHANGES_KEYS = MemberAccess(Ability.USE, (Scope.KEYS_WRITE,))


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


@route("GET /api/v1/keys", _READS_KEYS, lists=Key, each_page=key_limits.with_spending)
def list_keys(request: Request) -> QuerySet[ApiKey]:
    """The organisation's API keys."""
    return api_keys.listed(organisation_of(request)).select_related("created_by")


@route("POST /api/v1/keys", _CHANGES_KEYS, body=KeyToCreate, shows=NewKey, status=201)
def create_key(request: Request) -> Response:
    """Make a key."""
    asked = validated(KeyToCreate, request.data)
    with transaction.atomic():
        member = roles.locked(member_of(request), Ability.USE)  # a removal either comes first or revokes this key
        key, secret = key_limits.create_key(member.organisation, user=member.user, **asked)
    return _shown(key, 201, secret=secret)


@route("GET /api/v1/keys/<int:pk>", _READS_KEYS, shows=Key)
def get_key(request: Request, pk: int) -> Response:
    """One key, with its limits and its spend."""
    return _shown(get_object_or_404(list_keys(request), pk=pk))


@route("PATCH /api/v1/keys/<int:pk>", _CHANGES_KEYS, body=KeyLimits, shows=Key)
def change_key(request: Request, pk: int) -> Response:
    """Change the limits that are given, and keep the others."""
    key = get_object_or_404(list_keys(request), pk=pk)
    key_limits.change(key, user_of(request), **validated(KeyLimits, request.data))
    return _shown(key)


@route("DELETE /api/v1/keys/<int:pk>", _CHANGES_KEYS)
def revoke_key(request: Request, pk: int) -> None:
    """Revoke a key, at once. Its record and its usage stay."""
    api_keys.revoke(get_object_or_404(list_keys(request), pk=pk), user_of(request))


@route("POST /api/v1/keys/<int:pk>/rotate", _CHANGES_KEYS, body=Rotation, shows=NewKey)
def rotate_key(request: Request, pk: int) -> Response:
    """Give a key a new secret. Its limits and its spend stay."""
    key = get_object_or_404(list_keys(request), pk=pk)
    overlap = validated(Rotation, request.data)["overlap_hours"] * _HOUR
    with transaction.atomic():
        secret = api_keys.rotate(key, roles.locked(member_of(request), Ability.USE).user, overlap)
    return _shown(key, secret=secret)


@route("GET /v1/key", WITH_KEY, shows=ThisKey)
def this_key(request: Request) -> Response:
    """The limits and the spend of the key that asks, and its organisation's rate limits."""
    key = key_of(request)
    return _shown(key, organisation_limits=TierInForce(tiers.summary_for(key.organisation)).data)


def _shown(key: ApiKey, status: int = 200, **more: object) -> Response:
    return Response({"data": {**Key(key_limits.with_spending([key])[0]).data, **more}}, status)
