"""Bounds on the memory that one connection can take before, or instead of, making a request."""

import asyncio
from collections import deque
from typing import ClassVar

from draftline.server.paced_protocol import PacedProtocol

MAX_HEAD_BYTES = 32 << 10  # a request's line and headers, or its trailers
MAX_HEADERS = 200
MAX_PIPELINED = 32
MOST_UNFINISHED_HEADS = 1024  # past which the oldest is dropped
WRITE_BUFFER_BYTES = 16 << 10

_TOO_LARGE = b"HTTP/1.1 431 Request Header Fields Too Large\r\ncontent-length: %d\r\nconnection: close\r\n\r\n%b"


class BoundedProtocol(PacedProtocol):
    _unfinished: ClassVar[dict["BoundedProtocol", None]] = {}  # the oldest first
    _head_bytes = 0

    def run_parser(self, data: bytes) -> None:
        raise NotImplementedError

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._unanswered: deque[asyncio.Future[None]] = deque()  # each request's `gone`
        transport.set_write_buffer_limits(WRITE_BUFFER_BYTES)
        # uvicorn starts this timer only after a response, and would wait for a first request for ever.
        self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, self.timeout_keep_alive_handler)

    def connection_lost(self, exc: Exception | None) -> None:
        self._unfinished.pop(self, None)
        self._unset_keepalive_if_required()
        for gone in self._unanswered:
            gone.cancel()
        super().connection_lost(exc)

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        if len(self.headers) > MAX_HEADERS or len(self.pipeline) >= MAX_PIPELINED:
            self._refuse()
            raise ConnectionAbortedError  # which stops the parser
        self._unanswered.append(gone := self.loop.create_future())
        self.scope.update(abort=self.transport.abort, gone=gone)  # type: ignore[call-arg]
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._unanswered.popleft()
        super().on_response_complete()

    def send_400_response(self, msg: str) -> None:
        if not self.transport.is_closing():
            super().send_400_response(msg)

    def feed(self, data: bytes) -> None:
        self._head_bytes += len(data)  # unless the parser gets somewhere with them
        self.run_parser(data)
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
