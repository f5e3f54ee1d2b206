from datetime import date

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param
from rest_framework.views import APIView

from draftline.api.authentication import organisation_of
from draftline.api.fields import Shape, Usd, in_data, validated
from draftline.api.paging import NewestFirst
from draftline.errors import DraftlineError
from draftline_billing import statements


class StatementSummary(Shape):
    month = serializers.SerializerMethodField(help_text="A UTC month, as in 2027-01.")
    open = serializers.BooleanField(source="is_open", help_text="The month has not ended, so its figures can change.")
    opening_balance = Usd(source="opening_nanos")
    closing_balance = Usd(source="closing_nanos")

    def get_month(self, summary: statements.Summary) -> str:
        return f"{summary.month:%Y-%m}"


class Statement(StatementSummary):
    """The opening balance plus every amount is the closing balance. What took credit is negative."""

    credits = serializers.DictField(source="credits_by_source", child=Usd(), help_text="By the grants' source.")
    charges = Usd(source="others_by_kind.charge")
    expired = Usd(source="others_by_kind.expiry")
    revoked = Usd(source="others_by_kind.revocation")
    refunds = Usd(source="others_by_kind.refund")
    disputes = Usd(source="others_by_kind.dispute")


class StatementPage(Shape):
    data = StatementSummary(many=True)  # type: ignore[assignment]
    next = serializers.URLField(allow_null=True)
    previous = serializers.URLField(allow_null=True)


class StatementQuery(Shape):
    cursor = serializers.CharField(required=False)
    limit = serializers.IntegerField(default=NewestFirst.page_size, min_value=1)


class StatementsView(APIView):
    @extend_schema(parameters=[StatementQuery], responses=StatementPage, operation_id="api_v1_statements_list")
    def get(self, request: Request) -> Response:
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


class StatementView(APIView):
    @extend_schema(responses=in_data(Statement))
    def get(self, request: Request, month: str) -> Response:
        wallet_id, first_day = organisation_of(request).wallet_id, statements.parse_month(month)
        if first_day is None or first_day not in statements.months(wallet_id):
            message = "There is no statement for that month. GET /api/v1/statements lists them, named as in 2027-01."
            raise DraftlineError(message, status=404, code="not_found")
        return Response({"data": Statement(statements.read(wallet_id, first_day)).data})


def _link(request: Request, first_month: date) -> str:
    return replace_query_param(request.build_absolute_uri(), "cursor", f"{first_month:%Y-%m}")
