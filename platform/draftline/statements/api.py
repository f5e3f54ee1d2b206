"""The routes for statements and billing details."""

from datetime import date

from django.http import HttpResponse
from drf_spectacular.types import OpenApiTypes
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from draftline.accounts.permissions import PAYER, MemberAccess, member_of, organisation_of
from draftline.accounts.roles import Ability
from draftline.accounts.tokens import Scope
from draftline.core.errors import DraftlineError, not_found
from draftline.core.rest.routes import NewestFirst, route
from draftline.core.rest.shapes import Names, PostalIdentity, Shape, Usd, validated
from draftline.fleet.rent import report
from draftline.fleet.rent.api import RentLine
from draftline.statements import details, issuing, lines
from draftline.statements.models import Details
from draftline_billing.ledger import statements
from draftline_billing.money import to_usd

_READS = MemberAccess(Ability.PAY, (Scope.BILLING_READ,))
_FILE = {(200, "application/octet-stream"): OpenApiTypes.BINARY}


class StatementSummary(Shape):
    month = serializers.SerializerMethodField(help_text="A UTC month, as in 2027-01.")
    open = serializers.BooleanField(source="is_open", help_text="The month has not ended, so its figures can change.")
    opening_balance = Usd(source="opening_nanos")
    closing_balance = Usd(source="closing_nanos")

    def get_month(self, summary: statements.MonthBalances) -> str:
        return f"{summary.month:%Y-%m}"


class Statement(StatementSummary):
    """The opening balance plus every amount is the closing balance. What took credit is negative."""

    credits = serializers.DictField(source="credits_by_source", child=Usd(), help_text="By the grants' source.")
    charges = Usd(source="others_by_kind.charge")
    expired = Usd(source="others_by_kind.expiry")
    revoked = Usd(source="others_by_kind.revocation")
    refunds = Usd(source="others_by_kind.refund")
    disputes = Usd(source="others_by_kind.dispute")
    rent = Usd(source="others_by_kind.rent")
    invoice_rounding = Usd(source="others_by_kind.rounding", help_text="Of an invoice that was made in this month.")


class StatementLine(Shape):
    """It has tokens and their price, or else a description."""

    key = serializers.IntegerField(allow_null=True)
    key_name = serializers.CharField()
    model = serializers.CharField()
    kind = serializers.CharField(help_text=f"One of: {', '.join(lines.KINDS)}.")
    tokens = serializers.IntegerField(allow_null=True)
    price = Usd(source="price_nanos", allow_null=True, help_text="For a million tokens, after any discount.")
    service_tier = serializers.CharField(help_text=f"One of: {', '.join(lines.TIERS)}.")
    discount_percent = serializers.IntegerField(allow_null=True)
    description = serializers.CharField()
    amount = Usd(source="nanos")
    rounded = Usd(source="rounded_nanos", help_text="To the cent.")


class Itemised(Statement):
    lines = StatementLine(many=True, help_text="Their amounts add up to the charges, exactly.")
    rent_lines = RentLine(many=True, help_text="Their amounts add up to the rent, exactly.")
    rounding = Usd(help_text="What the rounded lines lack of their rounded total.")


class BillingDetails(PostalIdentity):
    contacts = Names(required=False, help_text="Addresses that get statements, beside the members who pay.")


class StatementPage(Shape):
    data = StatementSummary(many=True)  # type: ignore[assignment]
    next = serializers.URLField(allow_null=True)
    previous = serializers.URLField(allow_null=True)


class StatementQuery(Shape):
    cursor = serializers.CharField(required=False)
    limit = serializers.IntegerField(default=NewestFirst.page_size, min_value=1)


@route(
    "GET /api/v1/statements",
    _READS,
    query=StatementQuery,
    responses=StatementPage,
    operation_id="api_v1_statements_list",
)
def list_statements(request: Request) -> Response:
    """Each month's opening and closing balance, newest first."""
    wallet_id, query = organisation_of(request).wallet_id, validated(StatementQuery, request.query_params)
    months, limit = statements.months(wallet_id), min(query["limit"], NewestFirst.max_page_size)
    first = statements.parse_month(query["cursor"]) if "cursor" in query else months[0]
    if first is None or first not in months:
        raise DraftlineError("That cursor is not one of ours. Follow the `next` link of a page.", param="cursor")
    start = months.index(first)
    page = {
        "data": statements.summaries(wallet_id, months[start : start + limit]),
        "next": _link(request, months[start + limit]) if start + limit < len(months) else None,
        "previous": _link(request, months[max(0, start - limit)]) if start else None,
    }
    return Response(StatementPage(page).data)


# Before the next route, whose month could end in anything.
@route("GET /api/v1/statements/<str:month>.pdf", _READS, responses=_FILE)
@route("GET /api/v1/statements/<str:month>.csv", _READS, responses=_FILE)
def download_statement(request: Request, month: str) -> HttpResponse:
    """The statement as it was issued, once its month has ended."""
    return issuing.download(organisation_of(request), _month(request, month), request.path.rpartition(".")[2])


@route("GET /api/v1/statements/<str:month>", _READS, shows=Itemised)
def get_statement(request: Request, month: str) -> Response:
    """One month's movements, and its charges by key, model, service tier, kind of token and price."""
    organisation, first_day = organisation_of(request), _month(request, month)
    _, found = issuing.shown(organisation, first_day)
    rent = RentLine(report.charged_in(organisation, first_day), many=True).data
    itemised = {"lines": StatementLine(found.lines, many=True).data, "rounding": to_usd(found.rounding_nanos)}
    return Response({"data": {**Statement(found.statement).data, **itemised, "rent_lines": rent}})


@route("GET /api/v1/billing-details", _READS, shows=BillingDetails)
def get_details(request: Request) -> Details:
    """The organisation as its statements name it."""
    return details.of(organisation_of(request))


@route("PATCH /api/v1/billing-details", PAYER, body=BillingDetails, shows=BillingDetails)
def change_details(request: Request) -> Details:
    """Change the fields that are given, for statements that are not yet issued."""
    details.change(member_of(request), **validated(BillingDetails, request.data))
    return get_details(request)


def _month(request: Request, typed: str) -> date:
    first_day = statements.parse_month(typed)
    if first_day is None or first_day not in statements.months(organisation_of(request).wallet_id):
        raise not_found("There is no statement for that month. GET /api/v1/statements lists them, named as in 2027-01.")
    return first_day


def _link(request: Request, first_month: date) -> str:
    return replace_query_param(request.build_absolute_uri(), "cursor", f"{first_month:%Y-%m}")
