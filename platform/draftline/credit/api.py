"""The routes for the balance, the ledger and spending limits, and staff's for grants and refunds."""

import hashlib
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from drf_spectacular.utils import OpenApiParameter
from rest_framework import serializers
from rest_framework.request import Request

from draftline.accounts import organisations, tiers
from draftline.accounts.api import OrganisationFilter, RateLimits
from draftline.accounts.organisations import ORGANISATION
from draftline.accounts.permissions import READS_BILLING, WITH_KEY, MemberAccess, key_of, organisation_of, user_of
from draftline.accounts.roles import Ability
from draftline.accounts.tokens import Scope
from draftline.core import rows
from draftline.core.rest.access import Staff
from draftline.core.rest.routes import route
from draftline.core.rest.shapes import Shape, StrictShape, TypedUsd, Usd, perform, shape_of, validated
from draftline.core.staff_actions import Field, Kind
from draftline.credit import adjustments, limits
from draftline.credit.adjustments import GRANT, REFUND, REVOKE
from draftline.outbox.models import Notice
from draftline_billing.ledger import wallets
from draftline_billing.models import Grant, LedgerEntry

IDEMPOTENCY_KEY = OpenApiParameter(
    "Idempotency-Key", str, OpenApiParameter.HEADER, description="Calls with the same key make one grant."
)
_GRANT = GRANT.plus(ORGANISATION)
_REFUND = REFUND.plus(
    ORGANISATION, Field("request", Kind.TEXT, "Request", "A response's `id`, or its `x-request-id`.", required=True)
)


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
    total_usage = Usd(source="spent_nanos", help_text="On requests and rent.")
    credit_line = Usd(source="credit_line_nanos", help_text="How far below zero requests may take the balance.")
    grants = GrantOut(many=True, help_text="The grants that have credit left, in spending order.")


class Entry(serializers.ModelSerializer[LedgerEntry]):
    amount = Usd(source="amount_nanos")
    balance_after = Usd(source="balance_after_nanos")
    reference = serializers.CharField(source="idempotency_key")

    class Meta:
        model = LedgerEntry
        fields = ["id", "kind", "amount", "balance_after", "description", "reference", "created_at"]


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


class StaffGrant(GrantOut):
    organisation = serializers.CharField(source="wallet.organisation", help_text="Its slug.")

    class Meta(GrantOut.Meta):
        fields = [*GrantOut.Meta.fields, "revoked_at", "organisation"]


class RequestRefund(Shape):
    request_id = serializers.CharField()
    amount = Usd(source="amount_nanos")
    grants = StaffGrant(many=True)


@route("GET /v1/credits", WITH_KEY, shows=Credits)
def get_credits(request: Request) -> Any:
    """The balance now. Every request whose last event has been sent is already in it."""
    return wallets.read(key_of(request).organisation.wallet_id)


@route("GET /api/v1/credits", READS_BILLING, shows=Credits)
def get_balance(request: Request) -> Any:
    """The organisation's balance now."""
    return wallets.read(organisation_of(request).wallet_id)


@route("GET /api/v1/ledger", READS_BILLING, lists=Entry)
def list_entries(request: Request) -> QuerySet[LedgerEntry]:
    """Every movement of the balance, newest first."""
    return LedgerEntry.objects.filter(wallet=organisation_of(request).wallet_id)


@route("GET /api/v1/limits", MemberAccess(Ability.SEE, (Scope.BILLING_READ, Scope.LIMITS_WRITE)), shows=Limits)
def get_limits(request: Request) -> dict[str, Any]:
    """The organisation's rate limits, its monthly cap and its low-balance threshold."""
    organisation = organisation_of(request)
    return {
        "rate_limits": tiers.summary_for(organisation),
        "cap": limits.cap_of(organisation),
        "threshold_nanos": limits.threshold_of(organisation),
    }


@route("PATCH /api/v1/limits", MemberAccess(Ability.PAY, (Scope.LIMITS_WRITE,)), body=LimitChanges, shows=Limits)
def change_limits(request: Request) -> Any:
    """Change the limits that are given, and keep the others."""
    organisation, changes = organisation_of(request), validated(LimitChanges, request.data)
    with transaction.atomic():
        rows.lock(organisation)
        if "monthly_cap" in changes:
            limits.set_cap(organisation, changes["monthly_cap"], user_of(request))
        if "low_balance_threshold" in changes:
            limits.set_threshold(organisation, changes["low_balance_threshold"], user_of(request))
    return get_limits(request)


@route("GET /api/v1/notices", READS_BILLING, lists=NoticeOut)
def list_notices(request: Request) -> QuerySet[Notice]:
    """What the organisation has been told about its money, newest first."""
    return organisation_of(request).notices.all()


@route("GET /api/v1/grants", Staff("billing.view_grant"), query=OrganisationFilter, lists=StaffGrant)
def list_grants(request: Request) -> QuerySet[Grant]:
    """Staff: every organisation's grants, newest first."""
    grants = Grant.objects.select_related("wallet__organisation")
    reference = validated(OrganisationFilter, request.query_params).get("organisation")
    return grants.filter(wallet=organisations.find(reference).wallet_id) if reference else grants


@route("POST /api/v1/grants", _GRANT, shows=StaffGrant, status=201, parameters=[IDEMPOTENCY_KEY])
def grant(request: Request) -> Any:
    """Staff: give an organisation credit. It sees the reason in its ledger."""
    key = request.headers.get(IDEMPOTENCY_KEY.name)
    # Hashed, so that any text fits the ledger and none shows in the organisation's view of it.
    return perform(_GRANT, request, key=hashlib.sha256(key.encode()).hexdigest() if key else None)


@route("POST /api/v1/grants/<int:pk>/revoke", REVOKE, shows=StaffGrant)
def revoke(request: Request, pk: int) -> Grant:
    """Staff: take back what is left of a grant, and on an invoiced account any debt that it paid."""
    perform(REVOKE, request, revoked := adjustments.find_grant(pk))
    return revoked


@route("POST /api/v1/refunds", _REFUND, shows=RequestRefund, status=201)
def refund(request: Request) -> dict[str, Any]:
    """Staff: give back what a request cost, once."""
    given = validated(shape_of(_REFUND), request.data)
    receipt = adjustments.find_receipt(organisations.find(given["organisation"]), given["request"])
    grants = REFUND.run(user_of(request), receipt, reason=given["reason"])
    return {"request_id": receipt.request_id, "amount_nanos": receipt.cost_nanos, "grants": grants}
