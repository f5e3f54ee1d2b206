"""The caller's end of a call, as the pipeline sees it. It is an HTTP request (`http_sink.py`) or a batch's line."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, TypeVar

from django.conf import settings

from draftline.core.errors import DraftlineError
from draftline.gateway.interruption import interrupted_by
from draftline.gateway.trace import NO_TRACE

Result = TypeVar("Result")


class HungUp(Exception):
    """The caller has left, so nobody will take the answer."""


class Admission(NamedTuple):
    """What a call's first hold has shown."""

    held_nanos: int
    most_nanos: int  # that the call could cost
    limit_nanos: int  # that its key could spend if no other call ran
    choices: int


class Sink(ABC):
    """The source of a call's key and body, and the destination of its answer."""

    def __init__(self, request_id: str, path: str, headers: Mapping[str, str], log_fields: dict[str, Any]) -> None:
        self.request_id, self.path, self.headers, self.log_fields = request_id, path, headers, log_fields
        self.response_headers: Mapping[str, str] = {}
        self.is_streaming = False  # once it is, an error can only be the stream's last event
        self.trace = NO_TRACE

    @property
    def site(self) -> str:
        """The address that links in messages begin with."""
        return str(settings.PUBLIC_URL)

    @abstractmethod
    def key_hash(self) -> str:
        """The hash of the API key that pays for the call."""

    @abstractmethod
    async def json_body(self, organisation_id: int) -> bytes:
        """The call's body. The memory that it takes is counted as this organisation's."""

    def keep_in_memory(self, size: int) -> None:  # noqa: B027 - optional
        """Say how much memory the parsed body takes until the call ends. It raises a 503 if there is no room."""

    def keep_more(self, size: int) -> None:  # noqa: B027 - optional
        """Add to that, for what the body only refers to."""

    def keep_answer(self, size: int) -> None:  # noqa: B027 - optional
        """Say how much memory the answer takes until it is whole. It raises a 429 if there is no room."""

    @abstractmethod
    def gone(self) -> asyncio.Future[Any]:
        """A future that is done once nobody wants the answer."""

    @abstractmethod
    async def respond(self, status: int, body: bytes, headers: Mapping[str, str] | None = None) -> None:
        """Take a whole answer."""

    async def refuse(self, error: DraftlineError, body: bytes) -> None:
        """Take an error, and that error in the call's wire format."""
        await self.respond(error.status, body, error.headers)

    @abstractmethod
    async def stream(self, data: bytes) -> None:
        """Take part of a streamed answer, and set `is_streaming`. While this waits, the worker is held back."""

    @abstractmethod
    async def end_stream(self, data: bytes) -> None: ...

    def kept_alive(self, is_stream: bool) -> AbstractContextManager[None]:
        """A context that the pipeline enters from when a worker first has the call."""
        return nullcontext()

    def on_worker(self) -> AbstractContextManager[None]:
        """A context that it enters only while a worker has the call."""
        return nullcontext()

    async def unless_gone(self, work: Awaitable[Result]) -> Result:
        """Run something that is cancelled the moment that the caller leaves, and raise HungUp if it is."""
        async with interrupted_by(self.gone(), HungUp):
            return await work


class BatchSink(Sink):
    """The sink of a batch's line. It can be run again, so it is charged only for a whole answer."""

    batch_id: str
    gave_way: int  # times so far
    least_nanos: int  # the credit that an earlier attempt showed it to need. The pipeline raises it.

    @abstractmethod
    def note_admitted(self, admission: Admission) -> None: ...

    @abstractmethod
    async def keep(self, answer: bytes) -> None:
        """Store the answer for good, or raise. Only then is it charged, so no crash can lose one that was paid for."""
