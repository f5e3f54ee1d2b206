"""Bounds on the memory and the time that one connection can take before, or instead of, making a request."""

import asyncio
import time
from typing import ClassVar

from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 32 << 10  # a request's line and headers, or its trailers
MAX_HEADERS = 200
MAX_PIPELINED = 32
MOST_UNFINISHED_HEADS = 1024  # past which the oldest is dropped
BYTES_A_SECOND = 100 << 20  # of large bodies, on all connections together, and as much again of refused ones
WRITE_BUFFER_BYTES = 16 << 10

_SLICE_BYTES = 16 << 10
_PARSING_SECONDS = 0.001  # at a time. Only a body in tiny chunks takes longer.
_BURST_SECONDS = 0.005  # of the allowance, which is taken with no rest
_TOO_LARGE = b"HTTP/1.1 431 Request Header Fields Too Large\r\ncontent-length: %d\r\nconnection: close\r\n\r\n%b"


class _Flow(FlowControl):
    """uvicorn's flow control, which cannot resume a connection while that is resting."""

    is_resting = False

    def resume_reading(self) -> None:
        if self.is_resting:
            self.read_paused = False
        else:
            super().resume_reading()


class BoundedProtocol(HttpToolsProtocol):
    flow: _Flow
    _unfinished: ClassVar[dict["BoundedProtocol", None]] = {}  # the oldest first
    _rests_end_at: ClassVar[dict[bool, float]] = {False: 0, True: 0}  # for bodies that are wanted, and for others
    _head_bytes = 0
    _is_discarding = False

    def feed(self, data: bytes) -> None:
        """Give bytes to the parser."""
        raise NotImplementedError

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = _Flow(transport)
        transport.set_write_buffer_limits(WRITE_BUFFER_BYTES)
        # uvicorn starts this timer only after a response, and would wait for a first request for ever.
        self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, self.timeout_keep_alive_handler)

    def connection_lost(self, exc: Exception | None) -> None:
        self._unfinished.pop(self, None)
        self._unset_keepalive_if_required()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if len(data) <= _SLICE_BYTES:
            self._feed_slice(data)
            return
        started = time.thread_time()
        for end in range(_SLICE_BYTES, len(data) + _SLICE_BYTES, _SLICE_BYTES):
            self._feed_slice(data[end - _SLICE_BYTES : end])
            if self.transport.is_closing():
                return
            if (seconds := time.thread_time() - started) > _PARSING_SECONDS:
                self._rest(4 * seconds, data[end:])
                return
        self._rest(len(data) / BYTES_A_SECOND, b"")

    def on_headers_complete(self) -> None:
        self._head_bytes, self._is_discarding = 0, False
        if len(self.headers) > MAX_HEADERS or len(self.pipeline) >= MAX_PIPELINED:
            self._refuse()
            raise ConnectionAbortedError  # which stops the parser
        self.scope.update(abort=self.transport.abort, discard_body=self._discard_body)  # type: ignore[call-arg]
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        if not self._is_discarding:
            super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._discard_body()
        super().on_response_complete()

    def send_400_response(self, msg: str) -> None:
        if not self.transport.is_closing():
            super().send_400_response(msg)

    def _discard_body(self) -> None:
        """Drop what has come of a body that is being refused, and all that follows."""
        if not self.pipeline:  # or the last cycle is a later request's
            self.cycle.body, self._is_discarding = bytearray(), True

    def _feed_slice(self, data: bytes) -> None:
        self._head_bytes += len(data)  # unless the parser gets somewhere with them
        self.feed(data)
        if not self._head_bytes:
            self._unfinished.pop(self, None)
        elif self._head_bytes > MAX_HEAD_BYTES or len(self.headers or ()) > MAX_HEADERS:
            self._refuse()
        else:
            self._unfinished[self] = None
            if len(self._unfinished) > MOST_UNFINISHED_HEADS:
                del self._unfinished[oldest := next(iter(self._unfinished))]
                oldest.transport.abort()

    def _refuse(self) -> None:
        if self.cycle and not self.cycle.response_complete:  # an answer now would be taken for that request's
            self.transport.abort()
            return
        cause = f"A request may have {MAX_HEADERS} headers, of {MAX_HEAD_BYTES >> 10} KiB with its address.".encode()
        self.transport.write(_TOO_LARGE % (len(cause), cause))
        self.transport.close()

    def _rest(self, seconds: float, unread: bytes) -> None:
        """Stop reading. Connections rest one after another, so however many there are, they share one allowance."""
        now, line = time.monotonic(), self._is_discarding or bool(unread)
        ends_at = self._rests_end_at[line] = max(now - _BURST_SECONDS, self._rests_end_at[line]) + seconds
        if unread or ends_at > now:
            self.flow.is_resting = True
            self.transport.pause_reading()
            self.loop.call_later(ends_at - now, self._wake, unread)

    def _wake(self, unread: bytes) -> None:
        self.flow.is_resting = False
        if unread and not self.transport.is_closing():
            self.data_received(unread)
        if not (self.flow.is_resting or self.flow.read_paused or self.transport.is_closing()):
            self.transport.resume_reading()
