"""Staff's routes for pool checks."""

from typing import Any

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request

from draftline.accounts.permissions import user_of
from draftline.core.rest.access import Staff
from draftline.core.rest.routes import route
from draftline.core.rest.shapes import Names, Shape, Usd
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


@route("GET /api/v1/pools/<int:pk>/checks", Staff("fleet.view_pool"), lists=CheckOut)
def list_checks(request: Request, pk: int) -> QuerySet[PoolCheck]:
    """Staff: a pool's checks, newest first."""
    return get_object_or_404(Pool, pk=pk).checks.all()


@route("POST /api/v1/pools/<int:pk>/checks", Staff(runs.PERMISSION), body=CheckPlan, shows=CheckOut, status=202)
def start_check(request: Request, pk: int) -> PoolCheck:
    """Staff: have the jobs check a pool. It loads one worker fully, for a few minutes."""
    return runs.create(get_object_or_404(Pool, pk=pk), user_of(request), dict(request.data))
