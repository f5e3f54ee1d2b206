"""The worker's server: it listens, serves, and stops on a signal."""

import asyncio
import socket
from types import FrameType

import uvicorn

from draftline_inference.core.ports import start_listening
from draftline_inference.engine import profiling
from draftline_inference.engine.draft_length import PassCosts
from draftline_inference.engine.engine import Engine
from draftline_inference.engine.model import LoadedModel
from draftline_inference.vllm_plugin.draftline_vllm.keys import accepted_keys
from draftline_inference.worker.app import Keys, WorkerApp
from draftline_inference.worker.async_engine import AsyncEngine

# Longer than a client keeps an idle connection, so that it never sends on one that we are closing.
_KEEP_ALIVE_SECONDS = 120
_SHUTDOWN_SECONDS = 2


class WorkerServer(uvicorn.Server):
    """The HTTP server around an engine. It is made, and run, inside an event loop."""

    def __init__(
        self, model: LoadedModel, name: str, max_concurrency: int, keys: Keys, costs: PassCosts | None = None
    ) -> None:
        self._engine = AsyncEngine(Engine(model, max_concurrency, costs=costs))
        config = uvicorn.Config(
            WorkerApp(model, self._engine, name, keys),
            lifespan="off",
            log_level="error",
            access_log=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        super().__init__(config)

    async def serve_on(self, listener: socket.socket) -> None:
        try:
            start_listening(listener)
            await self.serve([listener])
        finally:
            self._engine.stop()
            self._engine.join()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # uvicorn's own handler raises the signal again afterwards; for a worker, being told to stop is a clean exit.
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._engine.stop()  # first, or uvicorn would wait for long answers to end
        await super().shutdown(sockets)


def serve(model: LoadedModel, listener: socket.socket, name: str, max_concurrency: int, *, adapts: bool) -> None:
    costs = profiling.measure(model.target, model.drafter) if adapts and model.drafter else None

    async def main() -> None:
        await WorkerServer(model, name, max_concurrency, accepted_keys, costs).serve_on(listener)

    asyncio.run(main())
