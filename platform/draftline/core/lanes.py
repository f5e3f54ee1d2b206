"""A lane: a few slots for one kind of work, and a short queue in which callers take turns."""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Hashable
from concurrent.futures import Executor
from contextlib import asynccontextmanager, nullcontext, suppress
from typing import NamedTuple, TypeVar

from draftline.core.errors import unavailable

Result = TypeVar("Result")


class Stranger(NamedTuple):
    """A caller that is known only by its address. In a full queue, it loses a tie with a known caller."""

    address: str


class Lane:
    """A concurrency limit with a bounded, round-robin queue.

    No caller has more than half of the slots. When the queue is full, the caller with the most requests in it has its
    newest one refused.
    """

    def __init__(
        self, work: str, slots: int, most_waiting: int, wait_seconds: float | None = 10, alone_seconds: float = 0
    ) -> None:
        """A request delays the next one's start by up to `alone_seconds`. By then it has ended or is waiting on I/O."""
        self._alone_seconds, self._starting = alone_seconds, asyncio.Lock()
        self.slots, self._most_waiting, self._wait_seconds = slots, most_waiting, wait_seconds
        self._work = work
        self._running: Counter[Hashable] = Counter()
        self._lines: dict[Hashable, deque[asyncio.Future[bool]]] = {}  # in the order of their turns
        self._waiting = 0

    @asynccontextmanager
    async def slot(self, caller: Hashable) -> AsyncIterator[None]:
        """Hold a slot for the block, or raise a 503."""
        await self._enter(caller)
        try:
            async with self._head_start() if self._alone_seconds else nullcontext():
                yield
        finally:
            self._leave(caller)

    async def run(self, caller: Hashable, threads: Executor, work: Callable[[], Result]) -> Result:
        """Run work in a thread. That cannot be cancelled, so it keeps its slot until it ends, even if nobody waits."""
        await self._enter(caller)
        running = asyncio.get_running_loop().run_in_executor(threads, work)
        running.add_done_callback(lambda _: self._leave(caller))
        return await asyncio.shield(running)

    async def _enter(self, caller: Hashable) -> None:
        if self._may_run(caller):
            self._running[caller] += 1
        else:
            await self._wait(caller)

    @asynccontextmanager
    async def _head_start(self) -> AsyncIterator[None]:
        await self._starting.acquire()
        ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        ended.add_done_callback(lambda _: self._starting.release())
        timer = ended.get_loop().call_later(self._alone_seconds, ended.cancel)
        try:
            yield
        finally:
            timer.cancel()
            ended.cancel()

    def _may_run(self, caller: Hashable) -> bool:
        return self._running.total() < self.slots and 2 * self._running[caller] < self.slots

    async def _wait(self, caller: Hashable) -> None:
        turn: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._lines.setdefault(caller, deque()).append(turn)
        self._waiting += 1
        if self._waiting > self._most_waiting:
            longest = max(reversed(self._lines), key=lambda each: (len(self._lines[each]), type(each) is Stranger))
            self._take_out(longest, self._lines[longest][-1]).set_result(False)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._wait_seconds):
                    await asyncio.shield(turn)
        except asyncio.CancelledError:
            if turn.done() and turn.result():
                self._leave(caller)
            raise
        finally:
            if not turn.done():
                self._take_out(caller, turn).set_result(False)
        if not turn.result():
            raise unavailable(f"The service is busy with too many {self._work}.")

    def _leave(self, caller: Hashable) -> None:
        self._running -= Counter([caller])
        for waiter in self._lines:
            if self._may_run(waiter):
                self._running[waiter] += 1
                self._lines[waiter] = self._lines.pop(waiter)  # to the back
                self._take_out(waiter, self._lines[waiter][0]).set_result(True)
                break

    def _take_out(self, caller: Hashable, turn: asyncio.Future[bool]) -> asyncio.Future[bool]:
        self._waiting -= 1
        self._lines[caller].remove(turn)
        if not self._lines[caller]:
            del self._lines[caller]
        return turn
