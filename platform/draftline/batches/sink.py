"""The sink of one attempt at a line, and what follows from the way that it ends."""

import asyncio
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from draftline.batches.line_store import End, LineStore
from draftline.batches.lines import Attempt
from draftline.core.errors import DraftlineError
from draftline.gateway.body_budget import BodyBudget, Share
from draftline.gateway.metering.meter import through_an_outage
from draftline.gateway.routing.preemption import GAVE_WAY, Deferred
from draftline.gateway.sink import BatchSink
from draftline.protocol.worker.errors import WorkerFailed
from draftline.usage.labels import TAG_HEADER

MOST_GIVING_WAY = 3
MOST_FAILURES = 3  # after which the error is the line's answer: the line may be what breaks the worker
GIVE_WAY_SECONDS = 2  # so that it is not the newest line again in the same burst
MOST_RETRY_SECONDS = 5  # drawn at random, so that a line that kills a worker does not meet the same neighbours again


class Runnable(NamedTuple):
    """What a gateway knows of a batch that is in progress."""

    pk: int
    public_id: str
    organisation_id: int
    key_id: int
    secret_hash: str
    model: str
    endpoint: str
    tag: str
    longest_line: int
    waiting_code: str


class LineSink(BatchSink):
    def __init__(
        self, batch: Runnable, attempt: Attempt, store: LineStore, budget: BodyBudget, on_start: Callable[[], None]
    ) -> None:
        headers = {"x-client-request-id": attempt.custom_id, TAG_HEADER: batch.tag}
        as_sent = {name: value.encode().decode("latin-1") for name, value in headers.items()}
        super().__init__(attempt.request_id, batch.endpoint, as_sent, {"batch": batch.public_id})
        self.batch_id, self.least_nanos = batch.public_id, attempt.least_nanos
        self.gives_way = attempt.gave_way < MOST_GIVING_WAY
        self.attempt = attempt
        self.has_started = False  # on a worker
        self.status = 0  # until it has an answer or an error
        self.error: DraftlineError | None = None
        self._error_body = b""
        self._batch, self._store, self._budget, self._on_start = batch, store, budget, on_start
        self._gone: asyncio.Future[None] = asyncio.Future()
        self._share, self._answer_share = Share(batch.organisation_id), Share(batch.organisation_id)
        budget.force(self._share, len(attempt.body))

    @property
    def is_blocked(self) -> bool:
        """Whether its error is one that every line would get, until its owner or staff change something."""
        return self.status in (401, 402, 403) or bool(self.error and self.error.code == "model_not_found")

    @property
    def is_unlucky(self) -> bool:
        """Whether it met a service that was busy or down."""
        is_unreached = isinstance(self.error, WorkerFailed) and not self.error.reached
        return is_unreached or (self.status in (429, 503) and not isinstance(self.error, Deferred))

    def end(self) -> End:
        """What becomes of the line."""
        attempt, error = self.attempt._replace(body=b"", least_nanos=self.least_nanos), self.error
        if self.status == 200:
            return End(attempt)
        if error and error.code == GAVE_WAY:
            return End(attempt._replace(gave_way=attempt.gave_way + 1), again_in_seconds=GIVE_WAY_SECONDS)
        if error is None or isinstance(error, Deferred) or self.is_blocked or self.is_unlucky:
            return End(attempt, again_in_seconds=0)
        if self.status >= 500 and (failures := attempt.failures + 1) < MOST_FAILURES:
            return End(attempt._replace(failures=failures), again_in_seconds=random.uniform(0, MOST_RETRY_SECONDS))
        return End(attempt, error=(self.status, self._error_body))

    def close(self) -> None:
        self._budget.release(self._share)
        self._budget.release(self._answer_share)

    def key_hash(self) -> str:
        return self._batch.secret_hash

    async def json_body(self, organisation_id: int) -> bytes:
        return self.attempt.body

    def keep_in_memory(self, size: int) -> None:
        self._budget.grow(self._share, len(self.attempt.body) + size)

    def keep_more(self, size: int) -> None:
        self._budget.grow(self._share, self._share.size + size)

    def keep_answer(self, size: int) -> None:
        self._budget.grow(self._answer_share, size)

    def gone(self) -> asyncio.Future[Any]:
        return self._gone

    @contextmanager
    def kept_alive(self, is_stream: bool) -> Iterator[None]:
        if not self.has_started:
            self.has_started = True
            self._on_start()
        yield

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
