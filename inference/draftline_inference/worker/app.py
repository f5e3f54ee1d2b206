"""The worker's routes."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from functools import partial

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from draftline_inference.engine.model import LoadedModel
from draftline_inference.vllm_plugin.draftline_vllm.keys import is_authorised
from draftline_inference.worker.async_engine import AsyncEngine
from draftline_inference.worker.description import describe, exposition
from draftline_inference.worker.errors import ApiError
from draftline_inference.worker.intake import Intake
from draftline_inference.worker.replies import Json, Reply

Keys = Callable[[], list[str]]  # those that are accepted now


class WorkerApp(Starlette):
    def __init__(self, model: LoadedModel, engine: AsyncEngine, intake: Intake, name: str, keys: Keys) -> None:
        routes = [
            Route("/health", self.health),
            Route("/metrics", self.metrics),
            Route("/v1/models", self.models),
            Route("/tokenize", self.tokenize, methods=["POST"]),
            Route("/v1/chat/completions", partial(self.complete, chat=True), methods=["POST"]),
            Route("/v1/completions", partial(self.complete, chat=False), methods=["POST"]),
        ]
        errors = ApiError, HTTPException, ClientDisconnect, Exception
        super().__init__(routes=routes, exception_handlers=dict.fromkeys(errors, _render_error))
        self._model = model
        self._engine = engine
        self._intake = intake
        self._name = name
        self._keys = keys
        self._started = int(time.time())

    async def health(self, _: Request) -> Response:
        if not self._engine.serving:
            raise ApiError(503, "worker_failed", "The engine has stopped. Restart the worker.")
        model = self._model
        return JSONResponse({"status": "ok", "device": str(model.target.device), "drafter": model.drafter_name})

    async def metrics(self, _: Request) -> Response:
        return PlainTextResponse(exposition(self._engine.load, self._name), media_type="text/plain; version=0.0.4")

    async def models(self, request: Request) -> Response:
        self._authorise(request)
        entry = {"id": self._name, "object": "model", "created": self._started, "owned_by": "draftline"}
        return JSONResponse({"object": "list", "data": [entry | describe(self._model)]})

    async def tokenize(self, request: Request) -> Response:
        self._authorise(request)
        return Response(await self._intake.count(request.stream()), media_type="application/json")

    async def complete(self, request: Request, chat: bool) -> Response:
        self._authorise(request)
        job = await self._intake.job(request.stream(), chat)
        self._engine.check_room()
        reply = Reply(self._name, job)

        async def respond(scope: Scope, receive: Receive, send: Send) -> None:
            async with aclosing(self._engine.generate(job.requests)) as steps:
                if job.stream is not None:
                    response = StreamingResponse(
                        _events(reply.chunks(steps, job.stream)), media_type="text/event-stream"
                    )
                else:
                    parts = await reply.whole(steps)
                    length = {"content-length": str(sum(map(len, parts)))}
                    response = StreamingResponse(_each(parts), headers=length, media_type="application/json")
                await response.stream_response(send)

        return _WhileConnected(respond)

    def _authorise(self, request: Request) -> None:
        if not is_authorised(request.headers.get("authorization", "").encode("latin-1"), self._keys()):
            raise ApiError(401, "invalid_api_key", "Send the worker's API key as a Bearer token.")


class _WhileConnected(Response):
    """Runs a response, and cancels it when the client goes, even while it has nothing to send."""

    def __init__(self, respond: Callable[[Scope, Receive, Send], Awaitable[None]]) -> None:
        super().__init__()
        self._respond = respond

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        responding = asyncio.ensure_future(self._respond(scope, receive, send))
        gone = asyncio.ensure_future(receive())  # the body has been read, so the next message is the disconnect
        try:
            await asyncio.wait([responding, gone], return_when=asyncio.FIRST_COMPLETED)
        finally:
            gone.cancel()
            responding.cancel()
        await asyncio.wait([responding])
        if not responding.cancelled():
            responding.result()


async def _each(parts: list[bytes]) -> AsyncIterator[bytes]:
    for part in parts:
        yield part


async def _events(chunks: AsyncIterator[Json]) -> AsyncIterator[bytes]:
    try:
        async for chunk in chunks:
            yield b"data: %b\n\n" % msgspec.json.encode(chunk)
    except ApiError as error:
        yield b"data: %b\n\n" % msgspec.json.encode(error.envelope())
    yield b"data: [DONE]\n\n"


async def _render_error(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = ApiError(error.status_code, "invalid_request", f"{error.detail}. Check the method and the path.")
    if not isinstance(error, ApiError):
        error = ApiError(500, "worker_failed", "The worker failed. Its log has the cause.")
    return JSONResponse(error.envelope(), error.status)
