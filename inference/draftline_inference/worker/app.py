"""The routes of a worker that generates text."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from functools import partial
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from draftline_inference.engine.model import LoadedModel
from draftline_inference.worker.async_engine import AsyncEngine
from draftline_inference.worker.description import describe, figures
from draftline_inference.worker.errors import ApiError
from draftline_inference.worker.intake import Intake
from draftline_inference.worker.replies import Json, Reply
from draftline_inference.worker.serving import Keys, ModelApp, WhileConnected


class WorkerApp(ModelApp):
    def __init__(self, model: LoadedModel, engine: AsyncEngine, intake: Intake, name: str, keys: Keys) -> None:
        routes = [
            Route("/tokenize", self.tokenize, methods=["POST"]),
            Route("/v1/chat/completions", partial(self.complete, chat=True), methods=["POST"]),
            Route("/v1/completions", partial(self.complete, chat=False), methods=["POST"]),
        ]
        super().__init__(name, keys, routes)
        self._model = model
        self._engine = engine
        self._intake = intake

    async def health(self, _: Request) -> Response:
        if not self._engine.serving:
            raise ApiError(503, "worker_failed", "The engine has stopped. Restart the worker.")
        model = self._model
        return JSONResponse({"status": "ok", "device": str(model.target.device), "drafter": model.drafter_name})

    def describe(self) -> dict[str, Any]:
        return describe(self._model)

    def figures(self) -> dict[str, float]:
        return figures(self._engine.load)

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

        return WhileConnected(respond)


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
