"""The gateway's only way to SQL.

Django's async ORM has no transactions, and outside its own handler nothing renews a dead connection. So one thread
a process owns one connection, drains a queue, and commits everything that is waiting together.
"""

import asyncio
import logging
import queue
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from django.db import Error as DatabaseError
from django.db import InterfaceError, OperationalError, connection

from draftline.core import metrics
from draftline.core.errors import DraftlineError, database_unavailable, unavailable
from draftline.gateway.metering import commits
from draftline.gateway.metering.commits import Admit, Order, Resize, Settle
from draftline.usage.models import Receipt
from draftline_billing.holds import Cover

# Only new work is refused. Resizing and settling are bounded by the requests already admitted.
MAX_QUEUED = 4096
MAX_BATCH = 256
MAX_WAIT_SECONDS = 20
# A gateway that freezes while it holds wallets' locks loses them after this long.
IDLE_TRANSACTION_SECONDS = 10

Result = TypeVar("Result")
logger = logging.getLogger(__name__)


@dataclass(slots=True)
class _Job:
    work: Order | Callable[[], Any]
    answer: asyncio.Future[Any]


class Books:
    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._loop = asyncio.get_running_loop()
        self._thread = threading.Thread(target=self._drain, name="books", daemon=True)
        self._thread.start()

    async def close(self) -> None:
        """Finish what is queued, then stop."""
        self._jobs.put(None)
        await asyncio.to_thread(self._thread.join, MAX_WAIT_SECONDS)

    async def run(self, query: Callable[[], Result]) -> Result:
        """Run a function that uses the ORM. It must be safe to run twice."""
        self._refuse_when_full()
        result: Result = await self._submit(query)
        return result

    async def admit(self, order: Admit) -> Cover:
        self._refuse_when_full()
        cover: Cover = await self._submit(order)
        return cover

    async def resize(self, order: Resize) -> Cover:
        cover: Cover = await self._submit(order)
        return cover

    async def settle(self, order: Settle) -> Receipt:
        receipt: Receipt = await self._submit(order)
        return receipt

    def _refuse_when_full(self) -> None:
        if self._jobs.qsize() >= MAX_QUEUED:
            raise unavailable("The service is overloaded.")

    async def _submit(self, work: Order | Callable[[], Any]) -> Any:
        job = _Job(work, self._loop.create_future())
        self._jobs.put(job)
        try:
            async with asyncio.timeout(MAX_WAIT_SECONDS):
                return await job.answer
        except TimeoutError:
            # Only giving up withdraws an order. Cancelling does not, so settling survives it.
            if not callable(work):
                work.withdrawn = True
            raise database_unavailable() from None

    def _drain(self) -> None:
        stopping = False
        while not (stopping and self._jobs.empty()):
            taken = [self._jobs.get()]
            while len(taken) < MAX_BATCH and not self._jobs.empty():
                taken.append(self._jobs.get())
            stopping = stopping or None in taken
            jobs = [job for job in taken if job is not None]
            money = [job for job in jobs if not callable(job.work)]
            queries = [[job] for job in jobs if callable(job.work) and not job.answer.cancelled()]
            for batch in [money, *queries] if money else queries:
                results = _work_through([job.work for job in batch])
                self._loop.call_soon_threadsafe(_answer, batch, results)
        connection.close()


def _answer(jobs: Sequence[_Job], results: Sequence[Any]) -> None:
    for job, result in zip(jobs, results, strict=True):
        if not job.answer.done():
            (job.answer.set_exception if isinstance(result, Exception) else job.answer.set_result)(result)


def _work_through(batch: Sequence[Any]) -> list[Any]:
    """A result or an exception for each piece of work. One that cannot commit takes no other with it."""
    results = _attempt(batch)
    if not isinstance(results, Exception):
        return results
    retried: list[Any] = []
    for work in batch:
        if not _connect():
            break
        result = _attempt([work])
        retried.append(_explained(result) if isinstance(result, Exception) else result[0])
    return retried + [database_unavailable() for _ in batch[len(retried) :]]


def _attempt(batch: Sequence[Any]) -> list[Any] | Exception:
    if not _connect():
        return database_unavailable()
    try:
        return [batch[0]()] if callable(batch[0]) else _commit(batch)
    except Exception as error:
        connection.close()  # whatever state it is in, the next attempt gets a new one
        return error


def _commit(batch: Sequence[Order]) -> list[Any]:
    with metrics.COMMIT_TIME.time():
        results = commits.commit(batch)
    metrics.COMMITTED_ORDERS.inc(len(batch))
    return results


def _connect() -> bool:
    try:
        if connection.connection is None and connection.vendor == "postgresql":
            with connection.cursor() as cursor:
                cursor.execute(f"SET idle_in_transaction_session_timeout = '{IDLE_TRANSACTION_SECONDS}s'")
    except DatabaseError:
        connection.close()
        return False
    return True


def _explained(error: Exception) -> Exception:
    if isinstance(error, OperationalError | InterfaceError):
        logger.warning("The database failed: %s", error)
        return database_unavailable()
    return error


def is_outage(error: Exception) -> bool:
    """Whether the same call may succeed later."""
    return isinstance(error, DraftlineError) and error.status == 503
