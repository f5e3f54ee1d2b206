"""Staff: qualifying a pool."""

from typing import Any

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from django.urls import path
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers, status
from rest_framework.generics import ListAPIView
from rest_framework.request import Request
from rest_framework.response import Response

from draftline.accounts.permissions import user_of
from draftline.core.rest.fields import Names, Shape, Usd, in_data
from draftline.core.rest.staff import StaffOnly
from draftline.fleet.models import Pool, PoolCheck
from draftline.ops.pool_check import runs


class CheckPlan(Shape):
    """The options of `draftline pool check`, with the same defaults."""

    worker = serializers.CharField(required=False)
    concurrency = serializers.ListField(child=serializers.IntegerField(), required=False)
    rounds = serializers.IntegerField(required=False)
    max_tokens = serializers.IntegerField(required=False)
    tool_calls = serializers.IntegerField(required=False)
    min_valid = serializers.FloatField(required=False)
    min_speed = serializers.FloatField(required=False)
    max_first_token = serializers.FloatField(required=False)


class CallsOut(Shape):
    tool_choice = serializers.CharField()
    asked = serializers.IntegerField()
    valid = serializers.IntegerField()
    share = serializers.FloatField()
    faults = serializers.DictField(child=serializers.IntegerField())


class LevelOut(Shape):
    concurrency = serializers.IntegerField()
    requests = serializers.IntegerField()
    errors = serializers.IntegerField()  # type: ignore[assignment]
    first_token_ms = serializers.FloatField(allow_null=True)
    slow_first_token_ms = serializers.FloatField(allow_null=True)
    tokens_per_second = serializers.FloatField(allow_null=True, help_text="Of the median request.")
    all_tokens_per_second = serializers.FloatField()
    acceptance_length = serializers.FloatField(allow_null=True)
    cost_per_million = Usd(source="cost_per_million_nanos", allow_null=True, help_text="Of output tokens.")
    objection = serializers.CharField()


class ReportOut(Shape):
    worker = serializers.CharField()
    calls = CallsOut(many=True)
    levels = LevelOut(many=True)
    recommended = LevelOut(allow_null=True)
    faults = Names(help_text="With none, it has passed.")
    notes = Names()


class CheckOut(Shape):
    id = serializers.IntegerField()
    state = serializers.CharField(help_text="One of: queued, running, done, failed.")
    plan = CheckPlan()
    ended_at = serializers.DateTimeField(allow_null=True)
    failure = serializers.CharField(help_text="Why it has no report.")
    report = serializers.SerializerMethodField()

    @extend_schema_field(ReportOut(allow_null=True))
    def get_report(self, check: PoolCheck) -> dict[str, Any] | None:
        return ReportOut(report).data if (report := runs.report_of(check)) else None


class ChecksView(ListAPIView[PoolCheck]):
    """Staff: a pool's checks, newest first."""

    permission_classes = [StaffOnly]
    needs = {"GET": "fleet.view_pool", "POST": "fleet.change_pool"}
    serializer_class = CheckOut
    queryset = PoolCheck.objects.none()  # for the schema

    def get_queryset(self) -> QuerySet[PoolCheck]:
        return get_object_or_404(Pool, pk=self.kwargs["pk"]).checks.all()

    @extend_schema(request=CheckPlan, responses={202: in_data(CheckOut)})
    def post(self, request: Request, pk: int) -> Response:
        """Staff: have the jobs check a pool. It loads one worker fully, for a few minutes."""
        check = runs.ask(get_object_or_404(Pool, pk=pk), user_of(request), dict(request.data))
        return Response({"data": CheckOut(check).data}, status.HTTP_202_ACCEPTED)


urlpatterns = [
    path("api/v1/pools/<int:pk>/checks", ChecksView.as_view()),
]
