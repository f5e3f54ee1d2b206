"""Staff's routes for workers, and those that `draftline worker --join` calls."""

from typing import Any

from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from draftline.accounts import credentials
from draftline.accounts.permissions import user_of
from draftline.core import json_codec
from draftline.core.rest.access import Access, Staff
from draftline.core.rest.routes import route
from draftline.core.rest.shapes import Shape, perform, validated
from draftline.fleet import load, overview
from draftline.fleet.heartbeats import Heartbeat, JoinRequest
from draftline.fleet.models import Worker
from draftline.fleet.pools import join_tokens
from draftline.fleet.pools.api import PoolFilter
from draftline.fleet.workers import controls, joining
from draftline.fleet.workers.adding import ADD_WORKER
from draftline.fleet.workers.controls import CHANGE_WORKER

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
    on_former_key = serializers.BooleanField(
        source="worker.is_on_former_key", read_only=True, help_text="It is yet to take its pool's new worker key."
    )
    enabled = serializers.BooleanField(source="worker.enabled", help_text="false once staff have drained it.")
    joined = serializers.BooleanField(
        source="worker.has_joined", read_only=True, help_text="With its pool's token, and not by its address."
    )
    engine = serializers.CharField(source="worker.engine")
    drafter = serializers.CharField(source="worker.drafter", allow_null=True, help_text="null if it does not say.")
    drafts = serializers.BooleanField(source="worker.drafts", allow_null=True, help_text="null if nothing shows it.")
    gpus = serializers.IntegerField(source="worker.gpus", allow_null=True)
    last_seen_at = serializers.DateTimeField(source="worker.last_seen_at", allow_null=True)
    figures = serializers.DictField(source="worker.figures", help_text="What it last said of itself.")
    problem = serializers.CharField(source="worker.problem", help_text="Why its last test or probe failed.")


@route(
    "GET /api/v1/workers", Staff("fleet.view_worker"), query=PoolFilter, lists=WorkerOut, each_page=overview.of_workers
)
def list_workers(request: Request) -> QuerySet[Worker]:
    """Staff: every worker with its status and figures, newest first."""
    return overview.workers(**validated(PoolFilter, request.query_params))


@route("POST /api/v1/workers", ADD_WORKER, shows=WorkerOut, status=201)
def add_worker(request: Request) -> Any:
    """Staff: add a worker by its address. It is asked which model it serves."""
    return get_worker(request, perform(ADD_WORKER, request).pk)


@route("GET /api/v1/workers/<int:pk>", Staff("fleet.view_worker"), shows=WorkerOut)
def get_worker(request: Request, pk: int) -> overview.WorkerOverview:
    """Staff: one worker with its status and figures."""
    return overview.of_workers([get_object_or_404(Worker, pk=pk)])[0]


@route("PATCH /api/v1/workers/<int:pk>", CHANGE_WORKER, shows=WorkerOut)
def change_worker(request: Request, pk: int) -> Any:
    """Staff: set how many requests a worker is sent at once."""
    perform(CHANGE_WORKER, request, get_object_or_404(Worker, pk=pk))
    return get_worker(request, pk)


@route("DELETE /api/v1/workers/<int:pk>", Staff("fleet.delete_worker"))
def remove_worker(request: Request, pk: int) -> None:
    """Staff: take a worker out of its pool."""
    controls.remove(get_object_or_404(Worker, pk=pk), user_of(request))


@route("POST /api/v1/workers/<int:pk>/drain", Staff("fleet.change_worker"), shows=WorkerOut)
def drain_worker(request: Request, pk: int) -> Any:
    """Staff: send a worker no new request. `running` can still rise for the next 2 s."""
    controls.drain(get_object_or_404(Worker, pk=pk), user_of(request))
    return get_worker(request, pk)


@route("POST /api/v1/workers/<int:pk>/resume", Staff("fleet.change_worker"), shows=WorkerOut)
def resume_worker(request: Request, pk: int) -> Any:
    """Staff: send a drained worker requests again."""
    controls.resume(get_object_or_404(Worker, pk=pk), user_of(request))
    return get_worker(request, pk)


# A worker's own routes. Each looks up its bearer before it reads the body.
@route("POST /api/v1/fleet/join", Access(), exclude=True)
def join(request: Request) -> Response:
    pool = join_tokens.pool_of(credentials.bearer(request.headers))
    return Response({"data": joining.status_of(joining.join(pool, json_codec.decode(request.body, JoinRequest)))})


@route("POST /api/v1/fleet/heartbeat", Access(), exclude=True)
def heartbeat(request: Request) -> Response:
    worker = joining.worker_of(credentials.bearer(request.headers))
    worker = joining.handle_heartbeat(worker, json_codec.decode(request.body, Heartbeat))
    return Response({"data": joining.status_of(worker)})


@route("GET /api/v1/fleet/drafters/<int:version_id>/<str:name>/<int:index>", Access(), exclude=True)
def drafter_chunk(request: Request, version_id: int, name: str, index: int) -> HttpResponse:
    """Serve one chunk of a drafter's file, since Django's responses are kept whole in memory."""
    pool = joining.worker_of(credentials.bearer(request.headers)).pool
    return HttpResponse(joining.drafter_chunk(pool, version_id, name, index), content_type="application/octet-stream")
