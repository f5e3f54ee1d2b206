"""The bridge between the event loop and the one thread that owns the engine."""

import asyncio
import logging
import queue
import threading
from collections import deque
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from draftline_inference.engine.engine import Engine, EngineStats, failure
from draftline_inference.engine.generation import Generation
from draftline_inference.engine.request import Failure, Request, StepOutput, Update
from draftline_inference.worker.errors import ApiError, invalid, overloaded

MAX_REQUESTS = 256  # running and waiting
# Waking the event loop takes a core and the GIL from the engine. Steps that come quicker than this share a waking.
_LONGEST_HOLD_SECONDS = 0.025

Step = tuple[int, StepOutput]  # with the index of its choice
_Inbox = asyncio.Queue[tuple[int, Update]]

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Load:
    running: int = 0
    waiting: int = 0
    cache_usage: float = 0
    stats: EngineStats = field(default_factory=EngineStats)  # a copy, so that its counts are of one moment


class AsyncEngine:
    """Runs the engine in a thread. The public methods belong to the event loop."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._loop = asyncio.get_running_loop()
        self._commands: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._inboxes: set[_Inbox] = set()
        self._reader_of: dict[Generation, tuple[_Inbox, int]] = {}
        self._outbox: deque[tuple[_Inbox, int, Update]] = deque()
        self._will_collect = False  # whether a timer will soon empty the outbox
        self.load = Load()
        self.serving = True
        self._thread = threading.Thread(target=self._run, name="engine")
        self._thread.start()

    def check_room(self) -> None:
        if not self.serving or len(self._inboxes) >= MAX_REQUESTS:
            raise overloaded()

    async def generate(self, choices: Sequence[Request]) -> AsyncGenerator[Step]:
        """Yield the steps of a request's choices. Closing the generator, or cancelling its reader, drops them all."""
        self.check_room()
        inbox: _Inbox = asyncio.Queue()  # bounded by the tokens of the choices that have started
        self._inboxes.add(inbox)
        unstarted, unfinished = enumerate(choices), len(choices)

        def start(count: int) -> None:
            if some := list(islice(unstarted, count)):
                self._commands.put(lambda: self._add(some, inbox))

        # The rest join the queue as these end, so a later request does not wait behind all of them.
        start(self._engine.scheduler.max_running)
        self._engine.expect(choices[0])
        try:
            while unfinished:
                index, update = await inbox.get()
                if isinstance(update, Failure):
                    if update.is_the_requests_fault:
                        raise invalid(update.reason)
                    raise ApiError(500, "worker_failed", update.reason)
                if update.finish_reason:
                    unfinished -= 1
                    start(1)
                yield index, update
        finally:
            self._inboxes.remove(inbox)
            self._commands.put(lambda: self._drop(inbox))

    def stop(self) -> None:
        """End every open request with an error. The thread ends after the pass that it is in."""
        self.serving = False
        self._commands.put(lambda: None)
        self._empty_outbox()
        for inbox in self._inboxes:
            inbox.put_nowait((0, Failure("The worker stopped before the answer was complete. Try the request again.")))

    def join(self) -> None:
        self._thread.join()

    def _run(self) -> None:
        try:
            while self.serving:
                # Only those that are there now, so that a flood of arrivals cannot keep the next step from starting.
                for _ in range(max(self._commands.qsize(), not self._engine.busy)):
                    self._commands.get()()
                self._note_load()
                if self._engine.busy and self.serving:
                    for generation, update in self._engine.step().items():
                        self._deliver(generation, update)
                    self._note_load()
        except Exception:
            logger.exception("The engine stopped")
            self._loop.call_soon_threadsafe(self.stop)

    def _note_load(self) -> None:
        scheduler, stats = self._engine.scheduler, replace(self._engine.stats)
        self.load = Load(len(scheduler.running), len(scheduler.waiting), scheduler.cache_usage, stats)

    def _add(self, choices: list[tuple[int, Request]], inbox: _Inbox) -> None:
        try:
            for index, choice in choices:
                self._reader_of[self._engine.add(choice)] = inbox, index
        except Exception as error:
            self._loop.call_soon_threadsafe(inbox.put_nowait, (0, failure(error)))

    def _deliver(self, generation: Generation, update: Update) -> None:
        inbox, index = self._reader_of[generation]
        self._outbox.append((inbox, index, update))
        if is_last := isinstance(update, Failure) or update.finish_reason:
            del self._reader_of[generation]
        if is_last or generation.generated == 1 or not self._will_collect:
            self._loop.call_soon_threadsafe(self._collect)

    def _collect(self) -> None:
        if self._outbox and not self._will_collect:
            self._will_collect = True
            self._loop.call_later(_LONGEST_HOLD_SECONDS, self._end_hold)
        self._empty_outbox()

    def _end_hold(self) -> None:
        self._will_collect = False  # before the outbox is read, so that a step that just misses this wakes the loop
        self._collect()

    def _empty_outbox(self) -> None:
        for _ in range(len(self._outbox)):
            inbox, index, update = self._outbox.popleft()
            inbox.put_nowait((index, update))

    def _drop(self, inbox: _Inbox) -> None:
        for generation in [each for each, (its_inbox, _) in self._reader_of.items() if its_inbox is inbox]:
            self._engine.drop(generation)
            del self._reader_of[generation]
