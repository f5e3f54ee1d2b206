"""The routes that `draftline worker --join` calls. docs/workers.md describes them."""

from django.http import HttpResponse
from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from draftline.core import json_codec
from draftline.fleet.heartbeats import Application, Heartbeat
from draftline.fleet.models import Worker
from draftline.fleet.pools import join_tokens
from draftline.fleet.workers import joining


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
        content = joining.drafter_chunk(joining.worker_of(_bearer(request)).pool, version_id, name, index)
        return HttpResponse(content, content_type="application/octet-stream")


def _bearer(request: Request) -> str:
    scheme, _, credential = request.headers.get("authorization", "").partition(" ")
    return credential.strip() if scheme.lower() == "bearer" else ""


def _standing(worker: Worker) -> Response:
    return Response({"data": joining.status_of(worker)}, headers={"cache-control": "no-store"})


urlpatterns = [
    path("api/v1/fleet/join", JoinView.as_view()),
    path("api/v1/fleet/heartbeat", HeartbeatView.as_view()),
    path("api/v1/fleet/drafters/<int:version_id>/<str:name>/<int:index>", DrafterChunkView.as_view()),
]
