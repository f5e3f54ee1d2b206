"""The gateway's routes: a thin Starlette application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from django.conf import settings
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from draftline.errors import DraftlineError, openai_envelope, unavailable
from draftline.gateway import pipeline
from draftline.gateway.client import Client
from draftline.gateway.formats import chat
from draftline.gateway.messages import Format
from draftline.gateway.services import Services, start_services


class _Generating:
    def __init__(self, wire: Format) -> None:
        self._wire = wire

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        services: Services = scope["state"]["services"]
        if task := asyncio.current_task():
            services.running.add(task)
            task.add_done_callback(services.running.discard)
        with closing(Client(scope, receive, send)) as client:
            await pipeline.serve(services, self._wire, client)


async def _alive(request: Request) -> JSONResponse:
    return JSONResponse({"status": "ok"})


async def _ready(request: Request) -> JSONResponse:
    """The database answers and, under `draftline up`, so does its own worker."""
    services: Services = request.state.services
    offers = await services.catalogue.offers()
    if url := settings.EMBEDDED_WORKER_URL:
        is_routed = any(route.url == url for offer in offers.values() for route in offer.routes)
        if not (is_routed and await services.workers.is_healthy(url)):
            raise unavailable("The worker is not ready.")
    return JSONResponse({"status": "ready"})


async def _render(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        allowed = (error.headers or {}).get("Allow")
        message = f"{request.method} is not allowed here. Use {allowed}."
        error = DraftlineError(message, status=405, code="method_not_allowed", headers=error.headers)
    assert isinstance(error, DraftlineError)
    return JSONResponse(openai_envelope(error), error.status, error.headers)


@asynccontextmanager
async def _lifespan(app: Starlette) -> AsyncIterator[dict[str, Services]]:
    async with start_services() as services:
        yield {"services": services}


_ROUTES = [
    Route("/v1/chat/completions", _Generating(chat), methods=["POST"]),
    Route("/healthz", _alive),
    Route("/readyz", _ready),
]
PATHS = frozenset(route.path for route in _ROUTES)


def build() -> Starlette:
    return Starlette(routes=_ROUTES, lifespan=_lifespan, exception_handlers={405: _render, DraftlineError: _render})
