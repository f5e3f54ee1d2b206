"""The routes for usage over time, who spent it, and the pools' margins."""

from datetime import UTC
from typing import Any

from django.http import StreamingHttpResponse
from django.utils import timezone
from drf_spectacular.types import OpenApiTypes
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from draftline.accounts.permissions import READS_USAGE, organisation_of
from draftline.core.rest.access import Staff
from draftline.core.rest.routes import route
from draftline.core.rest.shapes import Shape, Usd, moment, validated
from draftline.reports import attribution, margins, over_time
from draftline.usage.models import Rollup
from draftline.usage.totals import PERIOD_LENGTHS

DEFAULT_BUCKETS = {Rollup.Period.MINUTE: 60, Rollup.Period.HOUR: 24, Rollup.Period.DAY: 30}
NO_DRAFTER = "none"
_GROUP_BY = "Any of key, model and drafter, or of key, model, owner, user and tag, with commas between."


class UsageQuery(Shape):
    is_by_who = False

    period = serializers.ChoiceField(
        Rollup.Period.values, required=False, help_text="By default hour, or day for who spent it."
    )
    start = moment()
    end = moment()
    key = serializers.IntegerField(required=False, min_value=1, max_value=2**63 - 1)
    model = serializers.CharField(required=False)
    drafter = serializers.CharField(required=False, help_text=f"As receipts name it, or `{NO_DRAFTER}`.")
    group_by = serializers.CharField(required=False, help_text=_GROUP_BY)

    def validate_drafter(self, name: str) -> str:
        return "" if name == NO_DRAFTER else name

    def validate_group_by(self, typed: str) -> list[str]:
        names = list(dict.fromkeys(name.strip() for name in typed.split(",")))
        if not any(set(names) <= set(known) for known in (over_time.Group._fields, attribution.GROUPINGS)):
            raise serializers.ValidationError(f"Give {_GROUP_BY[0].lower()}{_GROUP_BY[1:]}")
        return names

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        by_who = self.is_by_who or not set(attrs.get("group_by", ())) <= set(over_time.Group._fields)
        period = Rollup.Period(attrs.get("period") or (Rollup.Period.DAY if by_who else Rollup.Period.HOUR))
        if by_who and (period != Rollup.Period.DAY or "drafter" in [*attrs, *attrs.get("group_by", ())]):
            message = "Who spent it is known by day, and not by drafter. Give period=day, and no drafter."
            raise serializers.ValidationError({"group_by": message})
        end = attrs.get("end") or timezone.now()
        start = attrs.get("start") or end - (DEFAULT_BUCKETS[period] - 1) * PERIOD_LENGTHS[period]
        if end < start:
            raise serializers.ValidationError({"end": "The range ends before it starts. Swap `start` and `end`."})
        return attrs | {"period": period, "start": start, "end": end, "by_who": by_who}


class SpendQuery(UsageQuery):
    is_by_who = True


class UsageSums(Shape):
    requests = serializers.IntegerField()
    prompt_tokens = serializers.IntegerField()
    cached_tokens = serializers.IntegerField()
    completion_tokens = serializers.IntegerField()
    cost = Usd(source="cost_nanos")


class Figures(UsageSums):
    errors = serializers.IntegerField()  # type: ignore[assignment]
    drafted = serializers.IntegerField()
    accepted = serializers.IntegerField()
    acceptance_length = serializers.FloatField(allow_null=True)
    tokens_per_second = serializers.FloatField(allow_null=True)
    median_tokens_per_second = serializers.FloatField(allow_null=True)
    slow_tokens_per_second = serializers.FloatField(
        allow_null=True, help_text="The slowest tenth ran at most this fast."
    )
    median_first_token_ms = serializers.FloatField(allow_null=True)
    slow_first_token_ms = serializers.FloatField(allow_null=True, help_text="The slowest tenth waited at least this.")


class Bucket(Figures):
    starts_at = serializers.DateTimeField()


class UsageGroup(Figures):
    """It has the fields that `group_by` names. With `owner`, `user` or `tag`, it has only requests, tokens and cost."""

    key = serializers.IntegerField(required=False)
    model = serializers.CharField(required=False)
    drafter = serializers.CharField(required=False, allow_null=True)
    owner = serializers.CharField(required=False, allow_null=True)
    user = serializers.CharField(required=False, allow_null=True)
    tag = serializers.CharField(required=False, allow_null=True)

    def get_fields(self) -> dict[str, Any]:
        fields = super().get_fields()
        for name in Figures().fields.keys() - UsageSums().fields.keys():
            fields[name].required = False
        return fields


class Usage(Shape):
    period = serializers.ChoiceField(Rollup.Period.values)
    total = Figures()
    buckets = Bucket(many=True)
    groups = UsageGroup(
        many=True, required=False, help_text="With `group_by`: over the whole range, the largest first."
    )


class MarginsQuery(Shape):
    days = serializers.IntegerField(required=False, help_text=f"With today. By default {margins.DEFAULT_DAYS}.")
    start = serializers.DateField(required=False)
    end = serializers.DateField(required=False, help_text="The last day. By default today.")


class SlotUse(Shape):
    """Shares of the slot time, which add up to 1."""

    live = serializers.FloatField()
    batch = serializers.FloatField(help_text="With flex.")
    idle = serializers.FloatField()


class Margin(Shape):
    revenue = Usd(source="revenue_nanos", help_text="Charges to any kind of credit, less refunded requests.")
    written_off = Usd(source="written_off_nanos")
    gpu_hours = serializers.FloatField()
    cost = Usd(source="gpu_cost_nanos")
    margin = Usd(source="margin_nanos")
    margin_share = serializers.FloatField(allow_null=True, help_text="Of the revenue, where 1 is all of it.")
    tokens = serializers.IntegerField(help_text="In and out.")
    cost_per_million_tokens = Usd(source="cost_per_million_tokens_nanos", allow_null=True)
    batch_revenue = Usd(source="batch_revenue_nanos", help_text="The part of the revenue from batches and flex.")
    batch_cost = Usd(source="batch_cost_nanos", help_text="The part of the cost for workers that only batches needed.")
    batch_margin = Usd(source="batch_margin_nanos", help_text="What batches and flex added to the margin.")
    slot_hours = serializers.FloatField(help_text="What its workers had, on the days for which that was recorded.")
    use = SlotUse(allow_null=True, help_text="On those days. null if there are none.")


class PoolMargin(Margin):
    pool = serializers.CharField(help_text="Empty for requests that reached none.")


class Margins(Shape):
    start = serializers.DateField()
    end = serializers.DateField()
    pools = PoolMargin(many=True)
    total = Margin()


@route("GET /api/v1/usage", READS_USAGE, query=UsageQuery, shows=Usage)
def get_usage(request: Request) -> Response:
    """Usage by UTC minute, hour or day, up to the request that has just finished."""
    query = validated(UsageQuery, request.query_params)
    group_by = query.get("group_by", ())
    edges = over_time.edges_of(query["period"], query["start"], query["end"])
    only = over_time.Group(query.get("key"), query.get("model"), query.get("drafter"))
    report = over_time.between(organisation_of(request), edges, only, () if query["by_who"] else group_by)
    figures = Figures(report.buckets.values(), many=True).data
    buckets = [{"starts_at": starts_at, **each} for starts_at, each in zip(report.buckets, figures, strict=True)]
    data = {"period": query["period"], "total": Figures(report.total).data, "buckets": buckets}
    if query["by_who"]:
        groups = _who_spent_it(request, query)
        figures = UsageSums(groups, many=True).data
    else:
        groups, figures = [it._asdict() for it in report.groups], Figures(report.groups.values(), many=True).data
    if group_by:
        named = ({name: group[name] or None for name in group_by} for group in groups)
        data["groups"] = [names | each for names, each in zip(named, figures, strict=True)]
    return Response({"data": data})


@route("GET /api/v1/usage.csv", READS_USAGE, query=UsageQuery, responses={(200, "text/csv"): OpenApiTypes.STR})
def download_usage(request: Request) -> StreamingHttpResponse:
    """Who spent it, over whole UTC days: a row for each group. By default the groups are keys."""
    query = {"group_by": ["key"], **validated(SpendQuery, request.query_params)}
    return attribution.download(request, _who_spent_it(request, query), query["group_by"])


@route("GET /api/v1/margins", Staff("fleet.view_uptime"), query=MarginsQuery, shows=Margins)
def get_margins(request: Request) -> margins.MarginReport:
    """Staff: what each pool earned and cost over whole UTC days, up to the request that has just finished."""
    return margins.report(**validated(MarginsQuery, request.query_params))


def _who_spent_it(request: Request, query: dict[str, Any]) -> list[attribution.Row]:
    first, last = (query[name].astimezone(UTC).date() for name in ("start", "end"))
    only = {name: query[name] for name in ("key", "model") if name in query}
    return attribution.groups(organisation_of(request), first, last, query["group_by"], **only)
