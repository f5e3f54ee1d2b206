"""When, and how much at once, each connection is read, so that no caller fills a turn of the event loop."""

import asyncio
from collections.abc import Hashable
from functools import lru_cache
from typing import Any, cast

from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from draftline.core.turnstile import Turnstile
from draftline.server.allowance import Allowance
from draftline.server.known_callers import credential_in_head

BYTES_A_SECOND = 100 << 20  # of large bodies, on all connections together, and as much again of refused ones

# Only a body of a declared length is read in large pieces. Heads and chunks can take far longer to parse.
_HEAD_READ_BYTES, _CHUNKS_READ_BYTES, _LARGE_READ_BYTES = 4 << 10, 16 << 10, 256 << 10
_FREE_READ_BYTES = 1 << 10  # a smaller piece of a body is not counted
_LEAST_COUNTED_BYTES = 32 << 10  # since much of a read's cost is the same for any size
# A body in tiny chunks is slow to parse, so it waits with the refused ones, and each chunk is counted.
_MANY_CHUNKS, _CHUNK_SECONDS = 128, 5e-6
_PROBES = (b"GET /healthz ", b"GET /readyz ", b"GET /status/ ")


class _Shared:
    """What all of an event loop's connections have in common."""

    def __init__(self) -> None:
        self.buffer = memoryview(bytearray(_LARGE_READ_BYTES))
        self.heads, self.wanted, self.unwanted = Turnstile(), Allowance(), Allowance()


@lru_cache(maxsize=4)
def _shared_by(loop: asyncio.AbstractEventLoop) -> _Shared:
    return _Shared()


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
        return self._buffer[: self._connection.next_read_bytes()]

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
    _line: Hashable = None  # in which the request that is being read takes its turns
    _is_in_body = _is_discarding = False
    _declared_bytes_left = 0
    _chunks = 0  # in the last read

    def feed(self, data: bytes) -> None:
        """Give bytes to the parser."""
        raise NotImplementedError

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow, self.shared = _Flow(transport), _shared_by(self.loop)
        transport.set_protocol(_Reader(self))

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        # A request refers to its connection. Thousands of such cycles would stop the process for a long collection.
        self.cycle = self.scope = None  # type: ignore[assignment]
        self.pipeline.clear()

    def next_read_bytes(self) -> int:
        return max(_CHUNKS_READ_BYTES, self._declared_bytes_left) if self._is_in_body else _HEAD_READ_BYTES

    def data_received(self, data: bytes) -> None:
        if not self._is_in_body:
            self._line = self._line or self._line_for(data)
            # Strangers who ask again wait apart from those on new connections, of whom more have a right key.
            if turn := self.shared.heads.turn_of(self._line or ("strangers", self.cycle is None)):
                self._rest()
                turn.add_done_callback(lambda _: self._wake(data))
                return
        self._feed_and_pay(data)

    def on_headers_complete(self) -> None:
        self._is_in_body, self._is_discarding = True, False
        self._declared_bytes_left = int(dict(self.headers).get(b"content-length", 0))
        self.scope["discard_body"] = self._discard_body  # type: ignore[typeddict-unknown-key]
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._declared_bytes_left -= len(body)
        self._chunks += 1
        if not self._is_discarding:
            super().on_body(body)

    def on_message_complete(self) -> None:
        self._is_in_body, self._line = False, None
        super().on_message_complete()
        if not self.pipeline:
            self.flow.resume_reading()  # after a large body, or nothing would see its client leave

    def on_response_complete(self) -> None:
        self._discard_body()
        super().on_response_complete()

    def _discard_body(self) -> None:
        """Drop what has come of a body that is being refused, and all that follows."""
        if self.cycle and not self.pipeline:  # or the last cycle is a later request's
            self.cycle.body, self._is_discarding = bytearray(), True

    def _line_for(self, head: bytes) -> Hashable:
        """The probe that a request is, or else the owner of its credential. A stranger's has None."""
        application: Any = self.config.app
        probe = next(filter(head.startswith, _PROBES), None)
        return probe or application.known.owner_of(credential_in_head(head))

    def _feed_and_pay(self, data: bytes) -> None:
        earlier_request, self._chunks = self.cycle, 0
        self.feed(data)
        if len(data) < _FREE_READ_BYTES or not self._is_in_body or self.transport.is_closing():
            return
        seconds, scope = max(len(data), _LEAST_COUNTED_BYTES) / BYTES_A_SECOND, cast(Any, self.scope)
        caller = scope.get("log_fields", {}).get("organisation") or self._line
        if is_new_request := self.cycle is not earlier_request:
            self.flow.pause_reading()  # until it has passed its checks, and asks for its body
        if self._chunks > _MANY_CHUNKS or self._is_discarding:
            if self.shared.unwanted.must_rest(caller, seconds + self._chunks * _CHUNK_SECONDS, self._wake):
                self._rest()
        elif not is_new_request and self.shared.wanted.must_rest(caller, seconds, self._wake):
            self._rest()

    def _rest(self) -> None:
        self.flow.is_resting = True
        self.transport.pause_reading()

    def _wake(self, unread: bytes = b"") -> None:
        self.flow.is_resting = False
        if unread and not self.transport.is_closing():
            self._feed_and_pay(unread)
        if not (self.flow.is_resting or self.flow.read_paused or self.transport.is_closing()):
            self.transport.resume_reading()
