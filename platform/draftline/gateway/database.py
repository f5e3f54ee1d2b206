"""The gateway's only way to SQL: threads that each own a connection and work through a queue.

Django's async ORM has no transactions, and outside its own handler nothing renews a dead connection. A process has
two such threads. `Committer`, in `metering/commits.py`, moves requests' money and does nothing else. `Queries` runs
everything else.
"""

import asyncio
import logging
import queue
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from django.db import Error as DatabaseError
from django.db import InterfaceError, OperationalError, connection

from draftline.core.errors import DraftlineError, database_unavailable, unavailable
from draftline_billing.database import limit_idling

MAX_QUEUED = 4096
MAX_WAIT_SECONDS = 20

logger = logging.getLogger(__name__)
_sqlite_writer = threading.Lock()


@dataclass(slots=True)
class Work:
    withdrawn: bool = field(default=False, kw_only=True)  # whoever asked for it has given up waiting


AnyWork = TypeVar("AnyWork", bound=Work)
Result = TypeVar("Result")


class DatabaseThread(ABC, Generic[AnyWork]):
    """A thread that runs queued database work on its own connection.

    Work that fails is tried again on a new connection, so it must be safe to do twice.
    """

    max_batch = 1

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[AnyWork, asyncio.Future[Any]] | None] = queue.SimpleQueue()
        self._loop = asyncio.get_running_loop()
        self._busy_since: float | None = None
        # A daemon, unlike an executor's thread, cannot keep the process alive while the database hangs.
        self._thread = threading.Thread(target=self._drain, name=type(self).__name__, daemon=True)
        self._thread.start()

    @property
    def is_stuck(self) -> bool:
        """Whether it has been on one batch for longer than anyone waits."""
        since = self._busy_since
        return since is not None and time.monotonic() - since > MAX_WAIT_SECONDS

    async def close(self) -> None:
        """Finish what is queued, then stop."""
        self._jobs.put(None)
        await asyncio.to_thread(self._thread.join, MAX_WAIT_SECONDS)

    @abstractmethod
    def _do(self, batch: Sequence[AnyWork]) -> list[Any]:
        """A result for each piece of work. This runs in the thread."""

    def _refuse_when_full(self) -> None:
        if self._jobs.qsize() >= MAX_QUEUED:
            raise unavailable("The service is overloaded.")

    async def _submit(self, work: AnyWork) -> Any:
        answer = self._loop.create_future()
        self._jobs.put((work, answer))
        try:
            async with asyncio.timeout(MAX_WAIT_SECONDS):
                return await answer
        except TimeoutError:
            work.withdrawn = True  # cancelling does not withdraw it, so settling survives that
            raise database_unavailable() from None

    def _drain(self) -> None:
        connection.execute_wrappers.append(limit_idling)
        _connect()  # at once, before pages can use up the server's connections
        stopping = False
        while not (stopping and self._jobs.empty()):
            taken = [self._jobs.get()]
            while len(taken) < self.max_batch and not self._jobs.empty():
                taken.append(self._jobs.get())
            stopping = stopping or None in taken
            if jobs := [job for job in taken if job is not None]:
                batch, answers = zip(*jobs, strict=True)
                self._busy_since = time.monotonic()
                results = self._results(batch)
                self._busy_since = None
                self._loop.call_soon_threadsafe(_answer, answers, results)
        connection.close()

    def _results(self, batch: Sequence[AnyWork]) -> list[Any]:
        """A result or an exception for each piece of work. One that fails takes no other with it."""
        results = self._attempt(batch)
        if not isinstance(results, Exception):
            return results
        retried: list[Any] = []
        for work in batch:
            if not _connect():
                break
            result = self._attempt([work])
            retried.append(_as_outage(result) if isinstance(result, Exception) else result[0])
        return retried + [database_unavailable() for _ in batch[len(retried) :]]

    def _attempt(self, batch: Sequence[AnyWork]) -> list[Any] | Exception:
        if not _connect():
            return database_unavailable()
        try:
            return self._do(batch)
        except Exception as error:
            connection.close()  # whatever state it is in, the next attempt gets a new one
            return error


@dataclass(slots=True)
class _Query(Work):
    run: Callable[[], Any]
    writes: bool


class Queries(DatabaseThread[_Query]):
    """Runs lookups, reports and sweeps, one at a time and in order."""

    async def run(self, function: Callable[[], Result], *, writes: bool = False) -> Result:
        """Run a function that uses the ORM. Say that it `writes` if it may."""
        self._refuse_when_full()
        query = _Query(function, writes)
        try:
            result: Result = await self._submit(query)
        finally:
            query.withdrawn = True
        return result

    def _do(self, batch: Sequence[_Query]) -> list[Any]:
        [query] = batch
        with write_turn() if query.writes else nullcontext():
            return [None if query.withdrawn else query.run()]


def write_turn() -> AbstractContextManager[object]:
    """The lock by which the two threads take turns to write to SQLite.

    SQLite's own lock is polled, so busy commits would starve the other thread.
    """
    return _sqlite_writer if connection.vendor == "sqlite" else nullcontext()


def is_outage(error: Exception) -> bool:
    """Whether the same call may succeed later."""
    return isinstance(error, DraftlineError) and error.status == 503


def _answer(answers: Sequence[asyncio.Future[Any]], results: Sequence[Any]) -> None:
    for answer, result in zip(answers, results, strict=True):
        if not answer.done():
            (answer.set_exception if isinstance(result, Exception) else answer.set_result)(result)


def _connect() -> bool:
    try:
        connection.ensure_connection()
    except DatabaseError:
        connection.close()
        return False
    return True


def _as_outage(error: Exception) -> Exception:
    if isinstance(error, OperationalError | InterfaceError):
        logger.warning("The database failed: %s", error)
        return database_unavailable()
    return error
