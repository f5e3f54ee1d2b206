"""When, and how much at once, each connection is read, so that no caller fills a turn of the event loop."""

import asyncio
import time
from collections import deque
from functools import lru_cache
from typing import Any

from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from draftline.core.turnstile import Turnstile
from draftline.server.known_callers import credential_in_head

BYTES_A_SECOND = 100 << 20  # of large bodies, on all connections together, and as much again of refused ones

# Only a body of a declared length is read in large pieces. Heads and chunks can take far longer to parse.
_HEAD_READ_BYTES, _CHUNKS_READ_BYTES, _LARGE_READ_BYTES = 4 << 10, 16 << 10, 256 << 10
_FREE_READ_BYTES = 1 << 10  # a smaller piece of a body is not counted
_LEAST_COUNTED_BYTES = 32 << 10  # since much of a read's cost is the same for any size
# A body in tiny chunks is slow to parse, so it waits with the refused ones, and each chunk is counted.
_MANY_CHUNKS, _CHUNK_SECONDS = 128, 5e-6
_BURST_SECONDS = 0.005  # of an allowance, which is taken with no rest


class _Allowance:
    """Time that connections share. Past it they rest, and wake one at a time, each once the last has been paid for."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._free_at = loop, 0.0
        self._resting: deque[PacedProtocol] = deque()

    def charge(self, connection: "PacedProtocol", seconds: float) -> None:
        now = time.monotonic()
        self._free_at = max(now - _BURST_SECONDS, self._free_at) + seconds
        if self._free_at > now:
            if not self._resting:
                self._loop.call_later(self._free_at - now, self._wake_next)
            connection.rest()
            self._resting.append(connection)

    def _wake_next(self) -> None:
        if self._free_at <= time.monotonic():
            self._resting.popleft().wake()
        if self._resting:
            self._loop.call_later(self._free_at - time.monotonic(), self._wake_next)


class _Shared:
    """What all of an event loop's connections have in common."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.buffer = memoryview(bytearray(_LARGE_READ_BYTES))
        self.heads, self.wanted, self.unwanted = Turnstile(), _Allowance(loop), _Allowance(loop)


_shared_by = lru_cache(maxsize=4)(_Shared)


class _Flow(FlowControl):
    """uvicorn's flow control, which cannot resume a connection while that is resting."""

    is_resting = False

    def resume_reading(self) -> None:
        if self.is_resting:
            self.read_paused = False
        else:
            super().resume_reading()


class _Reader(asyncio.BufferedProtocol):
    """Stands between a connection and its transport, as uvloop lets only this kind of protocol choose a read's size."""

    def __init__(self, connection: "PacedProtocol") -> None:
        self._connection, self._buffer = connection, connection.shared.buffer

    def get_buffer(self, sizehint: int) -> memoryview:
        left = self._connection.body_bytes_left
        return self._buffer[: _HEAD_READ_BYTES if left is None else max(_CHUNKS_READ_BYTES, left)]

    def buffer_updated(self, nbytes: int) -> None:
        self._connection.data_received(bytes(self._buffer[:nbytes]))

    def connection_lost(self, exc: Exception | None) -> None:
        self._connection.connection_lost(exc)

    def pause_writing(self) -> None:
        self._connection.pause_writing()

    def resume_writing(self) -> None:
        self._connection.resume_writing()


class PacedProtocol(HttpToolsProtocol):
    flow: _Flow
    body_bytes_left: int | None = None  # None between bodies, and 0 in one that comes in chunks
    _is_discarding = False
    _chunks = 0  # in the last read

    def parse(self, data: bytes) -> None:
        raise NotImplementedError

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow, self.shared = _Flow(transport), _shared_by(self.loop)
        transport.set_protocol(_Reader(self))

    def data_received(self, data: bytes) -> None:
        application: Any = self.config.app
        if self.body_bytes_left is not None:
            self._take(data)
        elif turn := self.shared.heads.turn_of(application.known.owner_of(credential_in_head(data))):
            self.rest()
            turn.add_done_callback(lambda _: self.wake(data))
        else:
            self._take(data)

    def rest(self) -> None:
        self.flow.is_resting = True
        self.transport.pause_reading()

    def wake(self, unread: bytes = b"") -> None:
        self.flow.is_resting = False
        if unread and not self.transport.is_closing():
            self._take(unread)
        if not (self.flow.is_resting or self.flow.read_paused or self.transport.is_closing()):
            self.transport.resume_reading()

    def on_headers_complete(self) -> None:
        self.body_bytes_left, self._is_discarding = int(dict(self.headers).get(b"content-length", 0)), False
        self.scope["discard_body"] = self._discard_body  # type: ignore[typeddict-unknown-key]
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self.body_bytes_left = max(0, (self.body_bytes_left or 0) - len(body))
        self._chunks += 1
        if not self._is_discarding:
            super().on_body(body)

    def on_message_complete(self) -> None:
        self.body_bytes_left = None
        super().on_message_complete()
        if not self.pipeline:
            self.flow.resume_reading()  # after a large body, or nothing would see its client leave

    def on_response_complete(self) -> None:
        self._discard_body()
        super().on_response_complete()

    def _discard_body(self) -> None:
        """Drop what has come of a body that is being refused, and all that follows."""
        if not self.pipeline:  # or the last cycle is a later request's
            self.cycle.body, self._is_discarding = bytearray(), True

    def _take(self, data: bytes) -> None:
        earlier, self._chunks = self.cycle, 0
        self.parse(data)
        if len(data) < _FREE_READ_BYTES or self.body_bytes_left is None or self.transport.is_closing():
            return
        if self.cycle is not earlier:
            self.flow.pause_reading()  # until the request has passed its checks, and asks for its body
        seconds = max(len(data), _LEAST_COUNTED_BYTES) / BYTES_A_SECOND
        if self._chunks > _MANY_CHUNKS or self._is_discarding:
            self.shared.unwanted.charge(self, seconds + self._chunks * _CHUNK_SECONDS)
        elif self.cycle is earlier:
            self.shared.wanted.charge(self, seconds)
