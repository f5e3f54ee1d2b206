"""The routes for tiers, an organisation's rate limits and suspension, the audit log, and management tokens."""

from typing import Any

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from draftline.accounts import organisations, suspension, tiers, tokens
from draftline.accounts.models import AuditEvent, ManagementToken, Tier
from draftline.accounts.organisations import SET_LIMITS
from draftline.accounts.permissions import MEMBER, member_of, user_of
from draftline.accounts.rates import MAX_RATE
from draftline.accounts.suspension import SUSPEND
from draftline.accounts.tiers import ADD_TIER, CHANGE_TIER
from draftline.core.rest.access import Staff
from draftline.core.rest.routes import route
from draftline.core.rest.shapes import Names, Shape, StrictShape, Usd, perform, shape_of, validated

_ORGANISATION = "/api/v1/organisations/<str:reference>"


_SCOPES = f"Any of {', '.join(f'`{scope}`' for scope in tokens.Scope)}."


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
    paid = Usd(source="paid_nanos", help_text="Purchased credit, less refunds and disputes, plus any credit line.")
    next_tier = NextTier(allow_null=True)


class TierOut(RatesOut):
    id = serializers.IntegerField()
    name = serializers.CharField()
    from_paid = Usd(source="from_paid_nanos", allow_null=True, help_text="null: only staff assign it.")


class OrganisationLimits(Shape):
    organisation = serializers.CharField(help_text="Its slug.")
    overrides = shape_of(SET_LIMITS)(source="organisation")
    in_force = RateLimits()


class OrganisationFilter(Shape):
    organisation = serializers.CharField(required=False, help_text="Its slug, its name or a member's address.")


class AuditEventOut(serializers.ModelSerializer[AuditEvent]):
    organisation = serializers.CharField(allow_null=True, help_text="Its slug.")

    class Meta:
        model = AuditEvent
        fields = ["id", "created_at", "actor", "action", "organisation", "details"]


class AuditFilter(OrganisationFilter):
    action = serializers.CharField(required=False, help_text="Such as `credit.revoked`.")


class Token(Shape):
    id = serializers.IntegerField()
    name = serializers.CharField()
    hint = serializers.CharField()
    scopes = Names(help_text=_SCOPES)
    created_by = serializers.CharField(source="created_by.email")
    created_at = serializers.DateTimeField()
    expires_at = serializers.DateTimeField(allow_null=True)
    last_used_at = serializers.DateTimeField(allow_null=True)


class NewToken(Token):
    secret = serializers.CharField(help_text="Shown this once. Only its hash is stored.")


class TokenToCreate(StrictShape):
    name = serializers.CharField()
    scopes = Names(help_text=_SCOPES)
    expires_at = serializers.DateTimeField(default=None, allow_null=True)


@route("GET /api/v1/tiers", Staff("accounts.view_tier"), lists=TierOut)
def list_tiers(request: Request) -> QuerySet[Tier]:
    """Staff: every tier, newest first."""
    return Tier.objects.all()


@route("POST /api/v1/tiers", ADD_TIER, shows=TierOut, status=201)
def add_tier(request: Request) -> Tier:
    """Staff: create a tier. A limit that is left out is none."""
    perform(ADD_TIER, request, tier := Tier())
    return tier


@route("GET /api/v1/tiers/<int:pk>", Staff("accounts.view_tier"), shows=TierOut)
def get_tier(request: Request, pk: int) -> Tier:
    """Staff: one tier."""
    return get_object_or_404(Tier, pk=pk)


@route("PATCH /api/v1/tiers/<int:pk>", CHANGE_TIER, shows=TierOut)
def change_tier(request: Request, pk: int) -> Tier:
    """Staff: change the terms that are given, and keep the others."""
    perform(CHANGE_TIER, request, tier := get_tier(request, pk))
    return tier


@route("DELETE /api/v1/tiers/<int:pk>", Staff("accounts.delete_tier"))
def delete_tier(request: Request, pk: int) -> None:
    """Staff: delete a tier. Its organisations go to the highest other tier that they have paid for."""
    tiers.delete(get_tier(request, pk), user_of(request))


@route(f"GET {_ORGANISATION}/limits", Staff("accounts.view_organisation"), shows=OrganisationLimits)
def get_limits(request: Request, reference: str) -> dict[str, Any]:
    """Staff: the rate limits of an organisation, named by its slug, its name or a member's address."""
    organisation = organisations.find(reference)
    return {"organisation": organisation, "in_force": tiers.summary_for(organisation)}


@route(f"PATCH {_ORGANISATION}/limits", SET_LIMITS, shows=OrganisationLimits)
def set_limits(request: Request, reference: str) -> Any:
    """Staff: change the overrides that are given, and keep the others."""
    perform(SET_LIMITS, request, organisations.find(reference))
    return get_limits(request, reference)


@route(f"PUT {_ORGANISATION}/suspension", SUSPEND)
def suspend(request: Request, reference: str) -> None:
    """Staff: refuse an organisation's keys from now on."""
    perform(SUSPEND, request, organisations.find(reference))


@route(f"DELETE {_ORGANISATION}/suspension", Staff(SUSPEND.permission))
def lift_suspension(request: Request, reference: str) -> None:
    """Staff: lift a suspension."""
    suspension.lift(organisations.find(reference), user_of(request))


@route("GET /api/v1/audit-log", Staff("accounts.view_auditevent"), query=AuditFilter, lists=AuditEventOut)
def list_events(request: Request) -> QuerySet[AuditEvent]:
    """Staff: who did what, newest first."""
    wanted = validated(AuditFilter, request.query_params)
    if "organisation" in wanted:
        wanted["organisation"] = organisations.find(wanted["organisation"])
    return AuditEvent.objects.filter(**wanted).select_related("organisation")


# These three name no scope, so no token can make another.
@route("GET /api/v1/tokens", MEMBER, lists=Token)
def list_tokens(request: Request) -> QuerySet[ManagementToken]:
    """Your management tokens. An owner sees everyone's."""
    return tokens.listed_for(member_of(request))


@route("POST /api/v1/tokens", MEMBER, body=TokenToCreate, shows=NewToken, status=201)
def create_token(request: Request) -> Response:
    """Make a management token, with scopes that your role has."""
    token, secret = tokens.create(member_of(request), **validated(TokenToCreate, request.data))
    return Response({"data": {**Token(token).data, "secret": secret}}, 201)


@route("DELETE /api/v1/tokens/<int:pk>", MEMBER)
def revoke_token(request: Request, pk: int) -> None:
    """Revoke a management token, at once."""
    tokens.revoke(get_object_or_404(list_tokens(request), pk=pk), member_of(request))
