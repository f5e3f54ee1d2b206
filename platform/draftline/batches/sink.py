"""The sink of one attempt at a line, and what follows from the way that it ends."""

import asyncio
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol

from draftline.batches.line_store import End, LineStore
from draftline.batches.lines import Attempt
from draftline.batches.runnable import Runnable
from draftline.core.errors import DraftlineError
from draftline.gateway.body_budget import BodyBudget, Share
from draftline.gateway.metering.meter import through_an_outage
from draftline.gateway.routing.preemption import GAVE_WAY, Deferred
from draftline.gateway.sink import Admission, BatchSink
from draftline.protocol.worker.errors import WorkerFailed
from draftline.usage.labels import TAG_HEADER

MEMORY_BYTES = 160 << 20  # for all of a process's lines
MOST_FAILURES = 3  # after which the error is the line's answer: the line may be what breaks the worker
LATER_SECONDS = 2  # so that a line which gave way does not meet the same burst again
MOST_RETRY_SECONDS = 5  # drawn at random, so that a line that kills a worker does not meet the same neighbours again


class Watcher(Protocol):
    def admitted(self, sink: "LineSink", admission: Admission) -> None: ...

    def started(self, sink: "LineSink") -> None: ...


class LineSink(BatchSink):
    def __init__(
        self, batch: Runnable, attempt: Attempt, store: LineStore, budget: BodyBudget, watcher: Watcher
    ) -> None:
        headers = {"x-client-request-id": attempt.custom_id, TAG_HEADER: batch.tag}
        as_sent = {name: value.encode().decode("latin-1") for name, value in headers.items()}
        super().__init__(attempt.request_id, batch.endpoint, as_sent, {"batch": batch.public_id})
        self.batch_id, self.least_nanos = batch.public_id, attempt.least_nanos
        self.gave_way = attempt.gave_way
        self.batch, self.attempt = batch, attempt
        self.status = 0  # until it has an answer or an error
        self.error: DraftlineError | None = None
        self.lacked_memory = self._is_on_worker = False
        self._error_body = b""
        self._timer: asyncio.TimerHandle | None = None
        self._store, self._budget, self._watcher = store, budget, watcher
        self._gone: asyncio.Future[None] = asyncio.Future()
        self._share, self._answer_share = Share(batch.organisation_id), Share(batch.organisation_id)
        budget.force(self._share, len(attempt.body))

    @property
    def is_blocked(self) -> bool:
        """Whether its error is one that every line would get, until its owner or staff change something."""
        return self.status in (401, 402, 403) or bool(self.error and self.error.code == "model_not_found")

    @property
    def met_an_outage(self) -> bool:
        """Whether it met a service that was busy or down."""
        is_unreached = isinstance(self.error, WorkerFailed) and not self.error.reached
        return is_unreached or (self.status in (429, 503) and not isinstance(self.error, Deferred))

    def withdraw(self) -> None:
        """Put the line back, unless a worker has it."""
        if not self._is_on_worker:
            self._gone.cancel()

    def withdraw_in(self, seconds: float) -> None:
        self._timer = asyncio.get_running_loop().call_later(seconds, self.withdraw)

    def end(self) -> End:
        """What becomes of the line."""
        attempt, error = self.attempt._replace(body=b"", least_nanos=self.least_nanos), self.error
        if self.status == 200:
            return End(attempt)
        if isinstance(error, Deferred):
            gave_way = attempt.gave_way + (error.code == GAVE_WAY)
            return End(attempt._replace(gave_way=gave_way), again_in_seconds=LATER_SECONDS)
        if error is None or self.is_blocked or self.met_an_outage:
            return End(attempt, again_in_seconds=0)
        if self.status >= 500 and (failures := attempt.failures + 1) < MOST_FAILURES:
            return End(attempt._replace(failures=failures), again_in_seconds=random.uniform(0, MOST_RETRY_SECONDS))
        return End(attempt, error=(self.status, self._error_body))

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._budget.release(self._share)
        self._budget.release(self._answer_share)

    def key_hash(self) -> str:
        return self.batch.secret_hash

    async def json_body(self, organisation_id: int) -> bytes:
        return self.attempt.body

    def keep_in_memory(self, size: int) -> None:
        self._grow(self._share, len(self.attempt.body) + size)

    def keep_more(self, size: int) -> None:
        self._grow(self._share, self._share.size + size)

    def keep_answer(self, size: int) -> None:
        self._grow(self._answer_share, size)

    def gone(self) -> asyncio.Future[Any]:
        return self._gone

    def note_admitted(self, admission: Admission) -> None:
        self._watcher.admitted(self, admission)

    @contextmanager
    def on_worker(self) -> Iterator[None]:
        self._is_on_worker = True
        self._watcher.started(self)
        try:
            yield
        finally:
            self._is_on_worker = False

    async def keep(self, answer: bytes) -> None:
        if not await through_an_outage(lambda: self._store.keep(self.attempt, answer)):
            raise Deferred("The line's lease was lost.", "lease_lost")

    async def respond(self, status: int, body: bytes, headers: Mapping[str, str] | None = None) -> None:
        self.status = status

    async def refuse(self, error: DraftlineError, body: bytes) -> None:
        self.status, self.error, self._error_body = error.status, error, body

    async def stream(self, data: bytes) -> None:
        raise AssertionError("a line that asks for a stream is refused when its file is checked")

    end_stream = stream

    def _grow(self, share: Share, size: int) -> None:
        # A caller may hold as much as it leaves free, and this line's body and its answer count as two.
        if size + 2 * (self._share.size + self._answer_share.size - share.size) > MEMORY_BYTES:
            message = "The line and its answer are too large for the memory that batches have. Split it."
            raise DraftlineError(message, status=413, code="request_too_large")
        try:
            self._budget.grow(share, size)
        except DraftlineError:
            self.lacked_memory = True
            raise
