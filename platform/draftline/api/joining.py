"""The routes that `draftline worker --join` calls. docs/workers.md describes them."""

from django.http import HttpResponse
from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from draftline.core import json_codec
from draftline.core.errors import DraftlineError
from draftline.drafters import checkpoints, turns
from draftline.drafters.models import Rollout
from draftline.fleet import join_tokens, joining, load, worker_keys
from draftline.fleet.models import HEARTBEAT_SECONDS, SILENT_AFTER, Worker
from draftline.fleet.reports import Application, Heartbeat

ROLLING_HEARTBEAT_SECONDS = 1  # so that a worker soon learns that it is its turn


class _ForWorkers(APIView):
    authentication_classes = []  # each route looks up its own kind of bearer before it reads the body
    permission_classes = []


class JoinView(_ForWorkers):
    @extend_schema(exclude=True)
    def post(self, request: Request) -> Response:
        pool = join_tokens.pool_of(_bearer(request))
        return _standing(joining.join(pool, json_codec.decode(request.body, Application)))


class HeartbeatView(_ForWorkers):
    @extend_schema(exclude=True)
    def post(self, request: Request) -> Response:
        worker = joining.worker_of(_bearer(request))
        return _standing(joining.hear(worker, json_codec.decode(request.body, Heartbeat)))


class DrafterChunkView(_ForWorkers):
    @extend_schema(exclude=True)
    def get(self, request: Request, version_id: int, name: str, index: int) -> HttpResponse:
        """A chunk for each request, since Django's responses are kept whole in memory."""
        version = turns.servable(joining.worker_of(_bearer(request)).pool, version_id)
        content = checkpoints.chunk(version.checkpoint, name, index) if version and version.checkpoint else None
        if content is None:
            raise DraftlineError("This worker's pool has no such drafter file.", status=404, code="not_found")
        return HttpResponse(content, content_type="application/octet-stream")


def _bearer(request: Request) -> str:
    scheme, _, credential = request.headers.get("authorization", "").partition(" ")
    return credential.strip() if scheme.lower() == "bearer" else ""


def _standing(worker: Worker) -> Response:
    order = turns.order_for(worker)
    is_rolling = order is not None and order.state == Rollout.State.ROLLING
    standing = {
        "pool": worker.pool.name,
        "url": worker.url,
        "state": worker.state,
        "enabled": worker.enabled,
        "problem": worker.problem,
        "heartbeat_seconds": ROLLING_HEARTBEAT_SECONDS if is_rolling else HEARTBEAT_SECONDS,
        "drafter": turns.in_json(order),
        "silent_after_seconds": SILENT_AFTER.total_seconds(),
    }
    if (keys := worker_keys.to_accept(worker)) is not None:
        standing["keys"] = keys
    if worker.state in (Worker.State.LEAVING, Worker.State.RESTARTING):
        standing["running"] = load.read().running[worker.url]
    return Response({"data": standing}, headers={"cache-control": "no-store"})


urlpatterns = [
    path("api/v1/fleet/join", JoinView.as_view()),
    path("api/v1/fleet/heartbeat", HeartbeatView.as_view()),
    path("api/v1/fleet/drafters/<int:version_id>/<str:name>/<int:index>", DrafterChunkView.as_view()),
]
