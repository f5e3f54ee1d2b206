"""What a worker's HTTP server does for any kind of model: keys, errors, health, metrics, hang-ups and signals."""

import asyncio
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from types import FrameType
from typing import Any

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from draftline_inference.core.ports import start_listening
from draftline_inference.kernels.memory import return_freed_memory
from draftline_inference.vllm_plugin.draftline_vllm.keys import is_authorised
from draftline_inference.worker.errors import ApiError

# Longer than a client keeps an idle connection, so that it never sends on one that we are closing.
_KEEP_ALIVE_SECONDS = 120
_SHUTDOWN_SECONDS = 2
_TRIM_TICKS = 50  # uvicorn has ten a second

Keys = Callable[[], list[str]]  # those that are accepted now


class ModelApp(Starlette, ABC):
    """The routes that every worker has, and those that its kind of model adds."""

    def __init__(self, name: str, keys: Keys, routes: list[Route]) -> None:
        common = [Route("/health", self.health), Route("/metrics", self.metrics), Route("/v1/models", self.models)]
        errors = ApiError, HTTPException, ClientDisconnect, Exception
        super().__init__(routes=[*common, *routes], exception_handlers=dict.fromkeys(errors, _render_error))
        self._name = name
        self._keys = keys
        self._started = int(time.time())

    @abstractmethod
    async def health(self, _: Request) -> Response:
        """Its answer names the device."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """What the model's entry at /v1/models has besides OpenAI's fields."""

    @abstractmethod
    def figures(self) -> Mapping[str, float]:
        """The metrics, under vLLM's names, so that one reader and one dashboard serve both engines."""

    async def metrics(self, _: Request) -> Response:
        labels = f"{{model_name={msgspec.json.encode(self._name).decode()}}}"
        text = "".join(
            f"# TYPE vllm:{name} {'counter' if name.endswith('_total') else 'gauge'}\n"
            f"vllm:{name}{labels} {float(value)}\n"
            for name, value in self.figures().items()
        )
        return PlainTextResponse(text, media_type="text/plain; version=0.0.4")

    async def models(self, request: Request) -> Response:
        self._authorise(request)
        entry = {"id": self._name, "object": "model", "created": self._started, "owned_by": "draftline"}
        return JSONResponse({"object": "list", "data": [entry | self.describe()]})

    def _authorise(self, request: Request) -> None:
        if not is_authorised(request.headers.get("authorization", "").encode("latin-1"), self._keys()):
            raise ApiError(401, "invalid_api_key", "Send the worker's API key as a Bearer token.")


class WhileConnected(Response):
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


class Server(uvicorn.Server):
    """Serves an app on a port that has been claimed, until a signal."""

    def __init__(self, app: ModelApp) -> None:
        config = uvicorn.Config(
            app,
            lifespan="off",
            log_level="error",
            access_log=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        super().__init__(config)

    async def serve_on(self, listener: socket.socket) -> None:
        start_listening(listener)
        await self.serve([listener])

    async def on_tick(self, counter: int) -> bool:
        if counter % _TRIM_TICKS == _TRIM_TICKS - 1:
            await asyncio.to_thread(return_freed_memory)  # a large grammar or batch leaves tens of megabytes behind
        return await super().on_tick(counter)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # uvicorn's own handler raises the signal again afterwards; for a worker, being told to stop is a clean exit.
        self.should_exit = True


async def _render_error(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = ApiError(error.status_code, "invalid_request", f"{error.detail}. Check the method and the path.")
    if not isinstance(error, ApiError):
        error = ApiError(500, "worker_failed", "The worker failed. Its log has the cause.")
    return JSONResponse(error.envelope(), error.status)
