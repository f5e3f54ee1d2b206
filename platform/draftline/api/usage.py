from datetime import datetime

from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from draftline.api.authentication import organisation_of
from draftline.api.fields import Shape, Usd, in_data, validated
from draftline.usage import reports
from draftline.usage.models import Rollup
from draftline.usage.totals import PERIOD_LENGTHS

DEFAULT_BUCKETS = {Rollup.Period.MINUTE: 60, Rollup.Period.HOUR: 24, Rollup.Period.DAY: 30}


def _plausible(moment: datetime) -> None:
    if not 2000 <= moment.year <= 2200:
        raise serializers.ValidationError("Give a time between the years 2000 and 2200.")


class UsageQuery(Shape):
    period = serializers.ChoiceField(Rollup.Period.values, default=Rollup.Period.HOUR)
    start = serializers.DateTimeField(required=False, validators=[_plausible])
    end = serializers.DateTimeField(required=False, validators=[_plausible])
    key = serializers.IntegerField(required=False, min_value=1, max_value=2**63 - 1)
    model = serializers.CharField(required=False)


class Figures(Shape):
    requests = serializers.IntegerField()
    errors = serializers.IntegerField()  # type: ignore[assignment]
    prompt_tokens = serializers.IntegerField()
    cached_tokens = serializers.IntegerField()
    completion_tokens = serializers.IntegerField()
    cost = Usd(source="cost_nanos")
    drafted = serializers.IntegerField()
    accepted = serializers.IntegerField()
    acceptance_length = serializers.FloatField(allow_null=True)
    tokens_per_second = serializers.FloatField(allow_null=True)
    median_first_token_ms = serializers.FloatField(allow_null=True)


class Bucket(Figures):
    starts_at = serializers.DateTimeField()


class Usage(Shape):
    period = serializers.ChoiceField(Rollup.Period.values)
    total = Figures()
    buckets = Bucket(many=True)


class UsageView(APIView):
    @extend_schema(parameters=[UsageQuery], responses=in_data(Usage))
    def get(self, request: Request) -> Response:
        """Usage by UTC minute, hour or day, up to the request that has just finished."""
        query = validated(UsageQuery, request.query_params)
        period = Rollup.Period(query["period"])
        end = query.get("end") or timezone.now()
        start = query.get("start") or end - (DEFAULT_BUCKETS[period] - 1) * PERIOD_LENGTHS[period]
        report = reports.usage(
            organisation_of(request), period, start, end, key_id=query.get("key"), model=query.get("model")
        )
        figures = Figures(report.buckets.values(), many=True).data
        buckets = [{"starts_at": starts_at, **each} for starts_at, each in zip(report.buckets, figures, strict=True)]
        return Response({"data": {"period": period, "total": Figures(report.total).data, "buckets": buckets}})
