"""Staff: jobs that tune a pool's drafter on kept traffic."""

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import serializers, status
from rest_framework.generics import ListAPIView
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from draftline.api.authentication import user_of
from draftline.api.fields import Shape, in_data, validated
from draftline.api.staff import StaffOnly, perform, shape_of
from draftline.api.workers import PoolFilter
from draftline.fleet.actions import POOL_BY_NAME
from draftline.traffic import tunings
from draftline.traffic.actions import START_TUNING
from draftline.traffic.models import Tuning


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
        return tunings.listed(**validated(PoolFilter, self.request.query_params))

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
        return Response({"data": TuningOut(tunings.find(pk)).data})


class CancelTuningView(APIView):
    permission_classes = [StaffOnly]
    needs = {"POST": "traffic.change_tuning"}

    @extend_schema(request=None, responses=in_data(TuningOut))
    def post(self, request: Request, pk: int) -> Response:
        """Staff: stop a job, and delete its copy of the text."""
        return Response({"data": TuningOut(tunings.cancel(tunings.find(pk), user_of(request))).data})
