"""The routes for an organisation's kept prompts and answers, and staff's for tuning jobs."""

from typing import Any

from django.db.models import QuerySet
from django.http import StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from rest_framework import serializers
from rest_framework.request import Request

from draftline.accounts.permissions import MEMBER, OWNER, organisation_of, user_of
from draftline.core import downloads
from draftline.core.rest.access import Staff
from draftline.core.rest.routes import route
from draftline.core.rest.shapes import Shape, StrictShape, perform, validated
from draftline.fleet.pools.api import PoolFilter
from draftline.fleet.pools.pools import POOL_BY_NAME
from draftline.tuning import consent, exports, jobs, traffic
from draftline.tuning.jobs import START_TUNING
from draftline.tuning.models import MAX_DAYS, Tuning


class TrafficChoice(StrictShape):
    days = serializers.IntegerField(
        min_value=1, max_value=MAX_DAYS, allow_null=True, help_text="null stops keeping, and deletes what is kept."
    )
    shares = serializers.BooleanField(required=False, help_text="Whether it may train drafters that serve others.")


class TrafficOut(Shape):
    days = serializers.IntegerField(allow_null=True)
    shares = serializers.BooleanField()
    requests = serializers.IntegerField(help_text="How many are kept now.")


class ExportQuery(Shape):
    form = serializers.ChoiceField(list(exports.FORMS), default="whole")


class TuningOut(Shape):
    id = serializers.IntegerField()
    pool = serializers.CharField(source="pool.name")
    target = serializers.CharField()
    minutes = serializers.FloatField()
    state = serializers.CharField(help_text=", ".join(Tuning.State.values))
    doing = serializers.CharField()
    share = serializers.FloatField(help_text="Of what it is doing, from 0 to 1.")
    note = serializers.CharField(help_text="The latest figures, or how it ended.")
    version = serializers.IntegerField(source="version.number", default=None, help_text="The drafter that it made.")
    verdict = serializers.CharField(source="version.status", default=None, help_text="offered or rejected.")
    judgement = serializers.DictField(source="version.figures", default=None)
    created_at = serializers.DateTimeField()
    ended_at = serializers.DateTimeField(allow_null=True)


_START = START_TUNING.plus(POOL_BY_NAME)


@route("GET /api/v1/traffic", MEMBER, shows=TrafficOut)
def get_consent(request: Request) -> dict[str, Any]:
    """Whether the organisation's prompts and answers are kept. By default they are not."""
    given = consent.of(organisation_of(request))
    return {"days": given.days, "shares": given.shares, "requests": traffic.kept([given]).count()}


@route("PUT /api/v1/traffic", OWNER, body=TrafficChoice, shows=TrafficOut)
def set_consent(request: Request) -> Any:
    """Owners: choose how long text is kept. `shares` stays as it is if it is left out."""
    consent.choose(organisation_of(request), user_of(request), **validated(TrafficChoice, request.data))
    return get_consent(request)


@route(
    "GET /api/v1/traffic/requests", OWNER, query=ExportQuery, responses={(200, downloads.JSON_LINES): OpenApiTypes.STR}
)
def download_kept(request: Request) -> StreamingHttpResponse:
    """Owners: all that is kept, newest first, a line for each request."""
    form = validated(ExportQuery, request.query_params)["form"]
    lines = exports.for_owner(organisation_of(request), user_of(request), form)
    return downloads.respond(request, lines, "traffic.jsonl", downloads.JSON_LINES)


@route("DELETE /api/v1/traffic/requests", OWNER)
def delete_kept(request: Request) -> None:
    """Owners: delete all that is kept. Later requests are still kept."""
    consent.delete_kept(organisation_of(request), user_of(request))


@route("GET /api/v1/tunings", Staff("traffic.view_tuning"), query=PoolFilter, lists=TuningOut)
def list_jobs(request: Request) -> QuerySet[Tuning]:
    """Staff: every tuning job, newest first."""
    return jobs.listed(**validated(PoolFilter, request.query_params))


@route("POST /api/v1/tunings", _START, shows=TuningOut, status=202)
def start_job(request: Request) -> Any:
    """Staff: queue a job for a pool."""
    return perform(_START, request)


@route("GET /api/v1/tunings/<int:pk>", Staff("traffic.view_tuning"), shows=TuningOut)
def get_job(request: Request, pk: int) -> Tuning:
    """Staff: a job's progress, or its result."""
    return jobs.find(pk)


@route("POST /api/v1/tunings/<int:pk>/cancel", Staff("traffic.change_tuning"), shows=TuningOut)
def cancel_job(request: Request, pk: int) -> Tuning:
    """Staff: stop a job, and delete its copy of the text."""
    return jobs.cancel(jobs.find(pk), user_of(request))
