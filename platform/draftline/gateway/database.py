"""The gateway's only way to SQL: threads that each own a connection and work through a queue.

Django's async ORM has no transactions, and outside its own handler nothing renews a dead connection. A process has
three such threads. `Committer`, in `metering/commits.py`, moves requests' money and does nothing else. `Lookups` reads
keys and the fleet, and `Queries` runs everything else. Batches add two: `LineCommitter` and `LineStore`.
"""

import asyncio
import logging
import queue
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from django.db import Error as DatabaseError
from django.db import InterfaceError, InternalError, OperationalError, connection

from draftline.core.errors import DraftlineError, database_unavailable, unavailable
from draftline_billing import plans
from draftline_billing.database import limit_idling
from draftline_billing.sql import is_postgres

MAX_QUEUED = 4096
MAX_WAIT_SECONDS = 20
CHECK_SECONDS = 0.1
# Most of a small batch's cost is the same for any size. So after one that was shared, the next gathers for a moment.
GATHER_SECONDS_A_JOB, MOST_GATHER_SECONDS = 0.002, 0.01

logger = logging.getLogger(__name__)
_sqlite_writer = threading.Lock()


@dataclass(slots=True)
class Work:
    withdrawn: bool = field(default=False, kw_only=True)  # whoever asked for it has given up waiting


AnyWork = TypeVar("AnyWork", bound=Work)
Result = TypeVar("Result")
Job = tuple[AnyWork, asyncio.Future[Any]]
Answer = tuple[asyncio.Future[Any], Any]


class JobQueue(Generic[AnyWork]):
    """The jobs that wait for a database thread, first come first served. The event loop puts, and the thread takes."""

    def __init__(self) -> None:
        self._arrived: queue.SimpleQueue[Job[AnyWork] | None] = queue.SimpleQueue()
        self._is_closed = False

    def put(self, job: Job[AnyWork] | None) -> None:
        """Add a job, or with None close the queue."""
        self._arrived.put(job)

    def size(self) -> int:
        return self._arrived.qsize()

    def take(self, most: int) -> list[Job[AnyWork]]:
        """Wait for the next batch. It is empty once the queue is closed and has no more."""
        return self._receive(most, 0 if self._is_closed else None)

    def finish(self, jobs: Sequence[Job[AnyWork]], results: Sequence[Any]) -> list[Answer]:
        """The answers to give for a batch that has run."""
        return [(future, result) for (_, future), result in zip(jobs, results, strict=True)]

    def _receive(self, most: int, wait_seconds: float | None) -> list[Job[AnyWork]]:
        jobs: list[Job[AnyWork]] = []
        with suppress(queue.Empty):
            while len(jobs) < most:
                if job := self._arrived.get(timeout=wait_seconds):
                    jobs.append(job)
                else:
                    self._is_closed = True
                wait_seconds = 0
        return jobs


class DatabaseThread(ABC, Generic[AnyWork]):
    """A thread that runs queued database work on its own connection.

    Work that fails is tried again on a new connection, so it must be safe to do twice.
    """

    max_batch = 1
    keeps_plans = True
    connects_at_once = True  # before pages can use up the server's connections

    def __init__(self, jobs: JobQueue[AnyWork] | None = None) -> None:
        self._jobs = jobs or JobQueue[AnyWork]()
        self._loop = asyncio.get_running_loop()
        self._awaited: dict[asyncio.Future[Any], tuple[AnyWork, float]] = {}  # each with its deadline
        self._timer: asyncio.TimerHandle | None = None
        self.busy_since: float | None = None  # when the batch that it is on began
        # A daemon, unlike an executor's thread, cannot keep the process alive while the database hangs.
        self._thread = threading.Thread(target=self._drain, name=type(self).__name__, daemon=True)
        self._thread.start()

    async def close(self) -> None:
        """Finish what is queued, then stop."""
        self._jobs.put(None)
        await asyncio.to_thread(self._thread.join, MAX_WAIT_SECONDS)

    @abstractmethod
    def _do(self, batch: Sequence[AnyWork]) -> list[Any]:
        """A result for each piece of work. This runs in the thread."""

    def _refuse_when_full(self) -> None:
        if self._jobs.size() >= MAX_QUEUED:
            raise unavailable("The service is overloaded.")

    async def _submit(self, work: AnyWork) -> Any:
        answer = self._loop.create_future()
        self._jobs.put((work, answer))
        self._awaited[answer] = work, time.monotonic() + MAX_WAIT_SECONDS
        self._timer = self._timer or self._loop.call_later(CHECK_SECONDS, self._fail_overdue)
        try:
            return await answer
        finally:
            del self._awaited[answer]

    def _fail_overdue(self) -> None:
        """Give up on the work that has waited too long. A timer for each would cost more than most work does."""
        now = time.monotonic()
        for answer, (work, deadline) in self._awaited.items():
            if deadline <= now and not answer.done():
                work.withdrawn = True  # cancelling does not withdraw it, so settling survives that
                answer.set_exception(database_unavailable())
        self._timer = self._loop.call_later(CHECK_SECONDS, self._fail_overdue) if self._awaited else None

    def _drain(self) -> None:
        connection.execute_wrappers.append(limit_idling)
        if self.connects_at_once:
            self._connect()
        while jobs := self._jobs.take(self.max_batch):
            self.busy_since = time.monotonic()
            results = self._results([work for work, _ in jobs])
            self.busy_since = None
            if answers := self._jobs.finish(jobs, results):
                self._loop.call_soon_threadsafe(_answer, answers)
            if len(answers) > 1 and len(jobs) < self.max_batch:
                time.sleep(min(GATHER_SECONDS_A_JOB * len(answers), MOST_GATHER_SECONDS))
        connection.close()

    def _results(self, batch: Sequence[AnyWork]) -> list[Any]:
        """A result or an exception for each piece of work. One that fails takes no other with it."""
        results = self._attempt(batch)
        if not isinstance(results, Exception):
            return results
        retried: list[Any] = []
        for work in batch:
            if not self._connect():
                break
            result = self._attempt([work])
            retried.append(_as_outage(result) if isinstance(result, Exception) else result[0])
        return retried + [database_unavailable() for _ in batch[len(retried) :]]

    def _attempt(self, batch: Sequence[AnyWork]) -> list[Any] | Exception:
        if not self._connect():
            return database_unavailable()
        try:
            return self._do(batch)
        except Exception as error:
            connection.close()  # whatever state it is in, the next attempt gets a new one
            return error

    def _connect(self) -> bool:
        try:
            if connection.connection is None:
                connection.ensure_connection()
                if self.keeps_plans:
                    plans.keep()
        except DatabaseError:
            connection.close()
            return False
        return True


@dataclass(slots=True)
class _Query(Work):
    run: Callable[[], Any]
    writes: bool


class Queries(DatabaseThread[_Query]):
    """Runs reports and sweeps, one at a time and in order."""

    keeps_plans = False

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
    """The lock by which the threads take turns to write to SQLite.

    SQLite's own lock is polled, so busy commits would starve the other thread.
    """
    return nullcontext() if is_postgres() else _sqlite_writer


def is_outage(error: Exception) -> bool:
    """Whether the same call may succeed later."""
    return isinstance(error, DraftlineError) and error.status == 503


def _answer(answers: Sequence[Answer]) -> None:
    for answer, result in answers:
        if not answer.done():
            (answer.set_exception if isinstance(result, Exception) else answer.set_result)(result)


def _as_outage(error: Exception) -> Exception:
    if isinstance(error, OperationalError | InterfaceError | InternalError):  # the last, if it is read-only
        logger.warning("The database failed: %s", error)
        return database_unavailable()
    return error
