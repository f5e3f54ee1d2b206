"""The bridge between the event loop and the one thread that owns the engine."""

import asyncio
import logging
import queue
import threading
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass

from draftline_inference.engine.engine import Engine
from draftline_inference.engine.generation import Generation
from draftline_inference.engine.request import Failure, Progress, Request, Update
from draftline_inference.worker.errors import ApiError

MAX_REQUESTS = 256  # running and waiting

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Load:
    running: int = 0
    waiting: int = 0


class Runner:
    """The public methods belong to the event loop. Only the thread touches the engine."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._loop = asyncio.get_running_loop()
        self._commands: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._inboxes: set[asyncio.Queue[Update]] = set()
        self._inbox_of: dict[Generation, asyncio.Queue[Update]] = {}
        self.load = Load()
        self.serving = True
        self._thread = threading.Thread(target=self._run, name="engine")
        self._thread.start()

    def check_room(self) -> None:
        if not self.serving or len(self._inboxes) >= MAX_REQUESTS:
            raise ApiError(503, "overloaded", "The worker is full or stopping. Try again shortly.")

    async def generate(self, request: Request) -> AsyncGenerator[Progress]:
        """A request's steps. Closing the generator, or cancelling its reader, drops the request."""
        self.check_room()
        inbox: asyncio.Queue[Update] = asyncio.Queue()  # bounded by the request's tokens
        self._inboxes.add(inbox)
        self._commands.put(lambda: self._add(request, inbox))
        try:
            while True:
                update = await inbox.get()
                if isinstance(update, Failure):
                    raise ApiError(500, "worker_failed", update.reason)
                yield update
                if update.finish_reason:
                    return
        finally:
            self._inboxes.remove(inbox)
            self._commands.put(lambda: self._drop(inbox))

    def stop(self) -> None:
        """End every open request with an error. The thread ends after the pass that it is in."""
        self.serving = False
        self._commands.put(lambda: None)
        for inbox in self._inboxes:
            inbox.put_nowait(Failure("The worker stopped before the answer was complete. Try the request again."))

    def join(self) -> None:
        self._thread.join()

    def _run(self) -> None:
        try:
            while self.serving:
                if self._engine.busy and self._commands.empty():
                    for generation, update in self._engine.step().items():
                        self._loop.call_soon_threadsafe(self._inbox_of[generation].put_nowait, update)
                else:
                    self._commands.get()()
                self.load = Load(len(self._engine.scheduler.running), len(self._engine.scheduler.waiting))
        except Exception:
            logger.exception("The engine stopped")
            self._loop.call_soon_threadsafe(self.stop)

    def _add(self, request: Request, inbox: asyncio.Queue[Update]) -> None:
        self._inbox_of[self._engine.add(request)] = inbox

    def _drop(self, inbox: asyncio.Queue[Update]) -> None:
        generation = next(generation for generation, its_inbox in self._inbox_of.items() if its_inbox is inbox)
        self._engine.drop(generation)
        del self._inbox_of[generation]
