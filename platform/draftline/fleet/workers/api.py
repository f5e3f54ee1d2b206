"""Staff: workers. Those that join by themselves have routes of their own."""

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.generics import GenericAPIView
from rest_framework.request import Request
from rest_framework.response import Response

from draftline.accounts.permissions import user_of
from draftline.core.rest.fields import Shape, in_data, validated
from draftline.core.rest.staff import StaffOnly, perform, shape_of
from draftline.fleet import load, overview
from draftline.fleet.models import Worker
from draftline.fleet.pools.api import PoolFilter
from draftline.fleet.workers import draining
from draftline.fleet.workers.adding import ADD_WORKER
from draftline.fleet.workers.draining import CHANGE_WORKER

_CONCURRENCY = "Requests at once. 0 means no limit."


class WorkerOut(Shape):
    id = serializers.IntegerField(source="worker.pk")
    url = serializers.CharField(source="worker.url")
    pool = serializers.CharField(source="worker.pool.name")
    status = serializers.CharField(help_text=f"One of: {', '.join(load.STATUSES)}.")
    running = serializers.IntegerField(help_text="The requests that gateways have on it.")
    max_concurrency = serializers.IntegerField(source="worker.max_concurrency", help_text=_CONCURRENCY)
    slots = serializers.IntegerField(
        source="worker.slots", help_text="The requests that it is sent at once: fewer while its cache holds fewer."
    )
    on_former_key = serializers.SerializerMethodField(help_text="It is yet to take its pool's new worker key.")
    enabled = serializers.BooleanField(source="worker.enabled", help_text="false once staff have drained it.")
    joined = serializers.SerializerMethodField(help_text="With its pool's token, and not by its address.")
    engine = serializers.CharField(source="worker.engine")
    drafter = serializers.CharField(source="worker.drafter", allow_null=True, help_text="null if it does not say.")
    drafts = serializers.BooleanField(source="worker.drafts", allow_null=True, help_text="null if nothing shows it.")
    gpus = serializers.IntegerField(source="worker.gpus", allow_null=True)
    last_seen_at = serializers.DateTimeField(source="worker.last_seen_at", allow_null=True)
    figures = serializers.DictField(source="worker.figures", help_text="What it last said of itself.")
    problem = serializers.CharField(source="worker.problem", help_text="Why its last test or probe failed.")

    def get_on_former_key(self, now: overview.WorkerNow) -> bool:
        return now.worker.is_on_former_key

    def get_joined(self, now: overview.WorkerNow) -> bool:
        return now.worker.secret_hash is not None


class _Workers(GenericAPIView[Worker]):
    permission_classes = [StaffOnly]
    serializer_class = WorkerOut
    queryset = overview.workers()


class WorkersView(_Workers):
    needs = {"GET": "fleet.view_worker", "POST": ADD_WORKER.permission}

    @extend_schema(parameters=[PoolFilter], responses=WorkerOut(many=True))
    def get(self, request: Request) -> Response:
        """Staff: every worker with its status and figures, newest first."""
        page = self.paginate_queryset(overview.workers(**validated(PoolFilter, request.query_params))) or []
        return self.get_paginated_response(WorkerOut(overview.of_workers(page), many=True).data)

    @extend_schema(request=shape_of(ADD_WORKER), responses={201: in_data(WorkerOut)})
    def post(self, request: Request) -> Response:
        """Staff: add a worker by its address. It is asked which model it serves."""
        return _shown(perform(ADD_WORKER, request), status.HTTP_201_CREATED)


class OneWorkerView(_Workers):
    needs = {"GET": "fleet.view_worker", "PATCH": CHANGE_WORKER.permission, "DELETE": "fleet.delete_worker"}

    @extend_schema(responses=in_data(WorkerOut))
    def get(self, request: Request, pk: int) -> Response:
        return _shown(self.get_object())

    @extend_schema(request=shape_of(CHANGE_WORKER), responses=in_data(WorkerOut))
    def patch(self, request: Request, pk: int) -> Response:
        perform(CHANGE_WORKER, request, worker := self.get_object())
        return _shown(worker)

    def delete(self, request: Request, pk: int) -> Response:
        """Staff: take a worker out of its pool."""
        draining.remove(self.get_object(), user_of(request))
        return Response(status=status.HTTP_204_NO_CONTENT)


class DrainView(_Workers):
    needs = {"POST": "fleet.change_worker"}

    @extend_schema(request=None, responses=in_data(WorkerOut))
    def post(self, request: Request, pk: int) -> Response:
        """Staff: send a worker no new request. `running` can still rise for the next 2 s."""
        worker = self.get_object()
        draining.drain(worker, user_of(request))
        return _shown(worker)


class ResumeView(_Workers):
    needs = {"POST": "fleet.change_worker"}

    @extend_schema(request=None, responses=in_data(WorkerOut))
    def post(self, request: Request, pk: int) -> Response:
        """Staff: send a drained worker requests again."""
        worker = self.get_object()
        draining.resume(worker, user_of(request))
        return _shown(worker)


def _shown(worker: Worker, code: int = status.HTTP_200_OK) -> Response:
    return Response({"data": WorkerOut(overview.of_workers([worker])[0]).data}, code)


urlpatterns = [
    path("api/v1/workers", WorkersView.as_view()),
    path("api/v1/workers/<int:pk>", OneWorkerView.as_view()),
    path("api/v1/workers/<int:pk>/drain", DrainView.as_view()),
    path("api/v1/workers/<int:pk>/resume", ResumeView.as_view()),
]
