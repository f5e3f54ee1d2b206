"""Staff: revenue, cost and margin for each pool."""

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from draftline.core.rest.fields import Shape, Usd, in_data, validated
from draftline.core.rest.staff import StaffOnly
from draftline.reports import margins


class MarginsQuery(Shape):
    days = serializers.IntegerField(required=False, help_text=f"With today. By default {margins.DEFAULT_DAYS}.")
    start = serializers.DateField(required=False)
    end = serializers.DateField(required=False, help_text="The last day. By default today.")


class Margin(Shape):
    revenue = Usd(source="revenue_nanos", help_text="Charges to any kind of credit, less refunded requests.")
    written_off = Usd(source="written_off_nanos")
    gpu_hours = serializers.FloatField()
    cost = Usd(source="gpu_cost_nanos")
    margin = Usd(source="margin_nanos")
    margin_share = serializers.FloatField(allow_null=True, help_text="Of the revenue, where 1 is all of it.")
    tokens = serializers.IntegerField(help_text="In and out.")
    cost_per_million_tokens = Usd(source="cost_per_million_tokens_nanos", allow_null=True)


class PoolMargin(Margin):
    pool = serializers.CharField(help_text="Empty for requests that reached none.")


class Margins(Shape):
    start = serializers.DateField()
    end = serializers.DateField()
    pools = PoolMargin(many=True)
    total = Margin()


class MarginsView(APIView):
    permission_classes = [StaffOnly]
    needs = {"GET": "fleet.view_uptime"}

    @extend_schema(parameters=[MarginsQuery], responses=in_data(Margins))
    def get(self, request: Request) -> Response:
        """Staff: what each pool earned and cost over whole UTC days, up to the request that has just finished."""
        return Response({"data": Margins(margins.report(**validated(MarginsQuery, request.query_params))).data})


urlpatterns = [
    path("api/v1/margins", MarginsView.as_view()),
]
