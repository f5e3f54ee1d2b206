"""An organisation's kept prompts and answers."""

from django.db.models import QuerySet
from django.http import StreamingHttpResponse
from django.urls import path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import serializers, status
from rest_framework.generics import ListAPIView
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from draftline.accounts.permissions import organisation_of, user_of
from draftline.accounts.roles import Ability
from draftline.core import downloads
from draftline.core.rest.fields import Shape, StrictShape, in_data, validated
from draftline.core.rest.staff import StaffOnly, perform, shape_of
from draftline.fleet.pools.api import PoolFilter
from draftline.fleet.pools.pools import POOL_BY_NAME
from draftline.tuning import consent, exchanges, exports, jobs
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


class TrafficView(APIView):
    @extend_schema(responses=in_data(TrafficOut))
    def get(self, request: Request) -> Response:
        """Whether the organisation's prompts and answers are kept. By default they are not."""
        given = consent.of(organisation_of(request))
        facts = {"days": given.days, "shares": given.shares, "requests": exchanges.kept([given]).count()}
        return Response({"data": TrafficOut(facts).data})

    @extend_schema(request=TrafficChoice, responses=in_data(TrafficOut))
    def put(self, request: Request) -> Response:
        """Owners: choose. `shares` stays as it is if it is left out."""
        consent.choose(organisation_of(request), user_of(request), **validated(TrafficChoice, request.data))
        return self.get(request)


class KeptTextView(APIView):
    to_read = Ability.OWN

    @extend_schema(parameters=[ExportQuery], responses={(200, downloads.JSON_LINES): OpenApiTypes.STR})
    def get(self, request: Request) -> StreamingHttpResponse:
        """Owners: all that is kept, newest first, a line for each request."""
        form = validated(ExportQuery, request.query_params)["form"]
        lines = exports.for_owner(organisation_of(request), user_of(request), form)
        return downloads.respond(request, lines, "traffic.jsonl", downloads.JSON_LINES)

    @extend_schema(responses={204: None})
    def delete(self, request: Request) -> Response:
        """Owners: delete all that is kept. Later requests are still kept."""
        consent.delete_kept(organisation_of(request), user_of(request))
        return Response(status=status.HTTP_204_NO_CONTENT)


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


@extend_schema_view(get=extend_schema(parameters=[PoolFilter]))
class TuningsView(ListAPIView[Tuning]):
    """Staff: every tuning job, newest first."""

    permission_classes = [StaffOnly]
    needs = {"GET": "traffic.view_tuning", "POST": START_TUNING.permission}
    serializer_class = TuningOut
    queryset = Tuning.objects.none()  # for the schema

    def get_queryset(self) -> QuerySet[Tuning]:
        return jobs.listed(**validated(PoolFilter, self.request.query_params))

    @extend_schema(request=shape_of(_START), responses={202: in_data(TuningOut)})
    def post(self, request: Request) -> Response:
        """Staff: queue a job for a pool."""
        tuning = perform(_START, request)
        return Response({"data": TuningOut(tuning).data}, status.HTTP_202_ACCEPTED)


class OneTuningView(APIView):
    permission_classes = [StaffOnly]
    needs = {"GET": "traffic.view_tuning"}

    @extend_schema(responses=in_data(TuningOut))
    def get(self, request: Request, pk: int) -> Response:
        """Staff: a job's progress, or its result."""
        return Response({"data": TuningOut(jobs.find(pk)).data})


class CancelTuningView(APIView):
    permission_classes = [StaffOnly]
    needs = {"POST": "traffic.change_tuning"}

    @extend_schema(request=None, responses=in_data(TuningOut))
    def post(self, request: Request, pk: int) -> Response:
        """Staff: stop a job, and delete its copy of the text."""
        return Response({"data": TuningOut(jobs.cancel(jobs.find(pk), user_of(request))).data})


urlpatterns = [
    path("api/v1/traffic", TrafficView.as_view()),
    path("api/v1/traffic/requests", KeptTextView.as_view()),
    path("api/v1/tunings", TuningsView.as_view()),
    path("api/v1/tunings/<int:pk>", OneTuningView.as_view()),
    path("api/v1/tunings/<int:pk>/cancel", CancelTuningView.as_view()),
]
