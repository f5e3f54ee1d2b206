"""The gateway's routes: a thin Starlette application."""

import asyncio
import hmac
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, suppress
from dataclasses import dataclass
from typing import Any, Generic

from django.conf import settings
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from draftline.core import metrics
from draftline.core.errors import (
    DraftlineError,
    anthropic_envelope,
    database_unavailable,
    not_found,
    openai_envelope,
    unavailable,
)
from draftline.fleet.pools import gauges
from draftline.gateway import doctor_stream, pipeline
from draftline.gateway.generation.responses import start_response
from draftline.gateway.generation.starting import start_count, start_generation
from draftline.gateway.http_sink import HttpSink
from draftline.gateway.retrieval import EmbeddingOperation, RerankOperation
from draftline.gateway.services import Services, start_services
from draftline.protocol.formats.routes import (
    COUNT_TOKENS,
    EMBEDDINGS,
    GENERATING,
    METERED,
    RERANKING,
    RESPONSES,
    AnyRequest,
    AnyWriter,
    Format,
)
from draftline.usage import live_updates

ANTHROPIC_PREFIX = "/v1/messages"
POOL_METRICS_SECONDS = 5


@dataclass
class _Endpoint(Generic[AnyRequest, AnyWriter]):
    """An ASGI app that runs each of a route's requests through the pipeline."""

    wire: Format[AnyRequest, AnyWriter]
    start: pipeline.Start[AnyRequest, AnyWriter]
    is_free: bool = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        services: Services = scope["state"]["services"]
        if task := asyncio.current_task():
            services.running.add(task)
            task.add_done_callback(services.running.discard)
        with closing(HttpSink(scope, receive, send)) as sink, metrics.IN_FLIGHT.track_inprogress():
            await pipeline.serve(services, self.wire, self.start, sink, self.is_free)


async def _alive(request: Request) -> JSONResponse:
    return JSONResponse({"status": "ok"})


async def _ready(request: Request) -> JSONResponse:
    """The readiness probe. It passes if the database is usable and, under `draftline up`, its own workers serve."""
    services: Services = request.state.services
    if request.scope["is_stopping"]:
        raise unavailable("This gateway is stopping.")
    if services.health.fault:
        raise database_unavailable()
    for url in settings.EMBEDDED_WORKER_URLS:
        if not await services.health.unless_down(_is_serving(services, url)):
            raise unavailable("The worker is not ready.")
    return JSONResponse({"status": "ready"})


async def _is_serving(services: Services, worker_url: str) -> bool:
    fleet = await services.lookups.fleet()
    if any(worker_url in urls for urls in fleet.restarting.values()):
        return True  # while it restarts for a roll-out, requests wait for it
    routed = (each.url for _, pools in fleet.models.values() for pool in pools for each in fleet.pools[pool.pk][1])
    return worker_url in routed and bool(await services.workers.is_alive(worker_url))


async def _live_update(request: Request) -> Response:
    """Tells a page whether anything has changed since `seen`. With an expired ticket it has, so the page renews it."""
    organisation_id = live_updates.organisation_in(request.query_params.get("ticket", ""))
    now = organisation_id and await request.state.services.live_updates.of(organisation_id)
    is_same = now and now == request.query_params.get("seen")
    return Response(b"same" if is_same else b"changed", headers={"cache-control": "no-store"}, media_type="text/plain")


async def _metrics(request: Request) -> Response:
    if not settings.METRICS_TOKEN:
        raise not_found("Metrics are off. Set DRAFTLINE_METRICS_TOKEN.")
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(token.strip().encode(), settings.METRICS_TOKEN.encode()):
        message = "Send the metrics token in the header `Authorization: Bearer TOKEN`."
        raise DraftlineError(message, status=401, code="invalid_api_key", headers={"www-authenticate": "Bearer"})
    services: Services = request.state.services
    pools = b""
    # This process's own figures matter most when the database is down.
    with suppress(DraftlineError, TimeoutError):
        async with asyncio.timeout(POOL_METRICS_SECONDS):
            pools = await services.health.unless_down(services.queries.run(gauges.exposition))
    return Response(await asyncio.to_thread(metrics.exposition) + pools, media_type=CONTENT_TYPE_LATEST)


async def _render(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        allowed = (error.headers or {}).get("Allow")
        message = f"{request.method} is not allowed here. Use {allowed}."
        error = DraftlineError(message, status=405, code="method_not_allowed", headers=error.headers)
    assert isinstance(error, DraftlineError)
    envelope = anthropic_envelope if request.url.path.startswith(ANTHROPIC_PREFIX) else openai_envelope
    return JSONResponse(envelope(error), error.status, error.headers)


# How each metered route's operation starts.
STARTS: dict[str, pipeline.Start[Any, Any]] = {
    **{wire.path: start_generation for wire in GENERATING},
    RESPONSES.path: start_response,
    EMBEDDINGS.path: EmbeddingOperation,
    RERANKING.path: RerankOperation,
}
# These need none of Starlette's layers, so `asgi.py` sends a POST straight to them.
CALLS: dict[str, ASGIApp] = {
    **{path: _Endpoint(METERED[path], start) for path, start in STARTS.items()},
    COUNT_TOKENS.path: _Endpoint(COUNT_TOKENS, start_count, is_free=True),
}
_ROUTES = [
    *(Route(path, endpoint, methods=["POST"]) for path, endpoint in CALLS.items()),
    Route(doctor_stream.PATH, doctor_stream.serve, methods=["POST"]),
    Route(live_updates.PATH, _live_update),
    Route("/metrics", _metrics),
    Route("/healthz", _alive),
    Route("/readyz", _ready),
]
PATHS = frozenset(route.path for route in _ROUTES)


def build(beside: Callable[[Services], AbstractAsyncContextManager[None]]) -> Starlette:
    """`beside` is other work for the pipeline, which runs for as long as the application does."""

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[dict[str, Services]]:
        async with start_services() as services, beside(services):
            yield {"services": services}

    return Starlette(routes=_ROUTES, lifespan=lifespan, exception_handlers={405: _render, DraftlineError: _render})
