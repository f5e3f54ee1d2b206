"""The server of a worker that generates text: it starts the engine, serves, and stops the engine."""

import asyncio
import gc
import socket

from draftline_inference.core import threads
from draftline_inference.engine import profiling
from draftline_inference.engine.draft_length import PassCosts
from draftline_inference.engine.engine import Engine
from draftline_inference.engine.model import LoadedModel
from draftline_inference.kernels.library import release_threads
from draftline_inference.vllm_plugin.draftline_vllm.keys import accepted_keys
from draftline_inference.worker.app import WorkerApp
from draftline_inference.worker.async_engine import AsyncEngine
from draftline_inference.worker.intake import Intake
from draftline_inference.worker.serving import Keys, Server


class WorkerServer(Server):
    """The HTTP server around an engine. It is made, and run, inside an event loop."""

    def __init__(
        self, model: LoadedModel, name: str, max_concurrency: int, keys: Keys, costs: PassCosts | None = None
    ) -> None:
        pacing = costs or profiling.measure(model, for_drafts=False)
        engine = Engine(model, max_concurrency, costs=costs, pacing=pacing)
        if native := model.target.kernels.native:
            release_threads(native)  # after the engine is made, since zeroing its cache starts OpenMP threads
        self._engine = AsyncEngine(engine)
        self._intake = Intake(model, name)
        super().__init__(WorkerApp(model, self._engine, self._intake, name, keys))

    async def serve_on(self, listener: socket.socket) -> None:
        try:
            await super().serve_on(listener)
        finally:
            self._engine.stop()
            self._engine.join()
            self._intake.close()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._engine.stop()  # first, or uvicorn would wait for long answers to end
        await super().shutdown(sockets)


def serve(model: LoadedModel, listener: socket.socket, name: str, max_concurrency: int, *, adapts: bool) -> None:
    costs = profiling.measure(model) if adapts else None
    # Made on first use, each of these would hold the GIL for some tenths of a second.
    _ = model.tokenizer.control_tokens.renamed
    if model.tokenizer.end_tokens:
        _ = model.token_table
    gc.freeze()  # so would a full collection, if it had to visit all of torch's objects
    threads.switch_often()

    async def main() -> None:
        await WorkerServer(model, name, max_concurrency, accepted_keys, costs).serve_on(listener)

    asyncio.run(main())
