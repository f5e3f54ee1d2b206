"""HTTP/1.1 connections to workers, on the parser that uvicorn uses.

Every request and every chunk passes through here, so it does only what a worker needs, which saves CPU. It
follows no redirect, keeps no cookie and asks for no compression.
"""

import asyncio
import math
import ssl
import time
from collections import defaultdict
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Self, cast
from urllib.parse import quote, urlsplit

import httptools

from draftline.protocol.worker.upstream import worker_headers

CONNECT_SECONDS = 4  # under the silence after which a stream's status is committed
KEEP_ALIVE_SECONDS = 3  # under the 5 s after which uvicorn, and so vLLM, closes an idle connection
LAST_BYTES_SECONDS = 0.05
MAX_HEAD_BYTES = 1 << 16
READ_BUFFER_BYTES = 1 << 16  # about the most that waits here for a slow reader


class HttpError(Exception):
    """A server broke off, or did not speak HTTP."""


class Unreachable(HttpError):
    """No connection could be made, so the server has not seen the request."""


class Connections:
    """Open connections to any number of servers. The last one used is used again first, so that spare ones close."""

    def __init__(self) -> None:
        self._idle: dict[str, dict[_Connection, None]] = defaultdict(dict)

    async def request(
        self, url: str, path: str, seconds: float, body: bytes | None = None, key: str = "", traceparent: str = ""
    ) -> "Response":
        """GET, or POST a JSON body. The response's head, and then each read of its body, may take `seconds`."""
        head, idle = _head("GET" if body is None else "POST", url, path, key), self._idle[url]
        connection = idle.popitem()[0] if idle else await _connect(url, partial(_Connection, idle))
        traced = b"traceparent: %b\r\n" % traceparent.encode() if traceparent else b""
        response = connection.send(b"%b%d\r\n%b\r\n%b" % (head, len(body or b""), traced, body or b""), seconds)
        try:
            await response.wait_for_head()
        except BaseException:
            response.close()
            raise
        return response

    def close(self) -> None:
        for idle in self._idle.values():
            for connection in list(idle):
                connection.abort()


class Response:
    """A response, as it arrives. Closing it before its end closes its connection, which stops a worker."""

    def __init__(self, connection: "_Connection", seconds: float) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}
        self.is_complete = self._can_keep_alive = False
        self._connection: _Connection | None = connection  # until it has no more to give
        self._seconds = seconds
        self._parts: list[bytes] = []
        self._head_bytes = self._unread_bytes = 0
        self._error: Exception | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._is_abandoned = False
        self.on_body = self._parts.append
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def wait_for_head(self) -> None:
        if not self.status:
            await self._more()
        if not self.status:
            raise self._error or HttpError()

    async def read(self) -> bytes:
        """Whatever has come, or nothing at the end."""
        parts = self._parts
        while not parts:
            if self.is_complete:
                return b""
            await self._more()
        data = b"".join(parts)
        parts.clear()
        if self._unread_bytes > READ_BUFFER_BYTES and self._connection:
            self._connection.transport.resume_reading()
        self._unread_bytes = 0
        return data

    async def read_up_to(self, limit_bytes: int) -> bytes:
        body = bytearray()
        while len(body) < limit_bytes and (data := await self.read()):
            body += data
        return bytes(body[:limit_bytes])

    def abandon(self) -> None:
        """Give the last few bytes a moment to come, so that the connection can be used again. Nobody waits for them."""
        if self._connection and self._unread_bytes <= READ_BUFFER_BYTES:
            self._is_abandoned = True
            self._connection.expire_in(LAST_BYTES_SECONDS)

    def close(self) -> None:
        if self._connection and not self._is_abandoned:
            self._connection.abort()

    def feed(self, data: bytes) -> None:
        parser, connection, had_head = self._parser, self._connection, self.status
        assert parser and connection
        try:
            parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            connection.abort(HttpError("not HTTP"))
            return
        if self.is_complete:
            self.end(None)
            connection.release(keep_alive=self._can_keep_alive)
        elif self._parts:
            self._unread_bytes += len(data)
            if self._unread_bytes > READ_BUFFER_BYTES:
                connection.transport.pause_reading()
            self._wake()
        elif not self.status:
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES:
                connection.abort(HttpError("an endless head"))
        elif not had_head:
            self._wake()

    def end(self, error: Exception | None) -> None:
        """Take no more data. With no error, the server has closed the connection or completed the response."""
        if error is None and self.status and not self.headers.keys() & {"content-length", "transfer-encoding"}:
            self.is_complete = True
        self._error = None if self.is_complete else error or HttpError("closed early")
        self._connection = self._parser = None
        self._wake()

    def on_message_begin(self) -> None:
        if self.is_complete:
            raise HttpError("a second response")
        self.headers.clear()

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # or it is a trailer
            self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        assert self._parser
        if (status := self._parser.get_status_code()) >= 200:  # any other is followed by the real one
            self.status, self._can_keep_alive = status, self._parser.should_keep_alive()

    def on_message_complete(self) -> None:
        self.is_complete = bool(self.status)

    def _more(self) -> asyncio.Future[None]:
        if self._connection is None:
            raise self._error or HttpError()
        self._connection.expire_in(self._seconds)
        self._waiter = self._connection.loop.create_future()
        return self._waiter

    def _wake(self) -> None:
        if (waiter := self._waiter) and not waiter.done():
            waiter.set_result(None)
            if self._connection:
                self._connection.expires_at = math.inf  # a slow reader is no fault of the server's


class _Connection(asyncio.Protocol):
    def __init__(self, idle: dict["_Connection", None]) -> None:
        self.transport: asyncio.Transport
        self.loop = asyncio.get_running_loop()
        self.expires_at = math.inf
        self._idle = idle
        self._response: Response | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf

    def send(self, request: bytes, seconds: float) -> Response:
        response = self._response = Response(self, seconds)
        if self.transport.is_closing():
            self.abort()
        else:
            self.transport.write(request)
        return response

    def release(self, *, keep_alive: bool) -> None:
        """Wait for another request, unless the server answered before it had read the whole of the last."""
        self._response = None
        if keep_alive and not self.transport.get_write_buffer_size():
            self._idle[self] = None
            self.expire_in(KEEP_ALIVE_SECONDS)
        else:
            self.abort()

    def expire_in(self, seconds: float) -> None:
        """Set the deadline. One that only moves later, as it does with each chunk, needs no new timer."""
        self.expires_at = time.monotonic() + seconds
        if self.expires_at < self._timer_at:
            self._stop_timer()
            self._timer, self._timer_at = self.loop.call_later(seconds, self._check), self.expires_at

    def abort(self, error: Exception | None = None) -> None:
        self.connection_lost(error or HttpError("closed"))
        self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._response:
            self._response.feed(data)
        else:
            self.abort()

    def eof_received(self) -> None:
        self.connection_lost(None)

    def connection_lost(self, error: Exception | None) -> None:
        self._idle.pop(self, None)
        self._stop_timer()
        if response := self._response:
            self._response = None
            response.end(error if isinstance(error, HttpError | TimeoutError | None) else HttpError(repr(error)))

    def _check(self) -> None:
        self._stop_timer()
        if (seconds := self.expires_at - time.monotonic()) <= 0:
            self.abort(TimeoutError())
        elif seconds < math.inf:
            self.expire_in(seconds)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._timer_at = None, math.inf


async def _connect(url: str, make: Callable[[], _Connection]) -> _Connection:
    parts = urlsplit(url)
    tls = _tls() if parts.scheme == "https" else None
    host, port = parts.hostname or "", parts.port or (443 if tls else 80)
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            return (await asyncio.get_running_loop().create_connection(make, host, port, ssl=tls))[1]
    except (OSError, UnicodeError) as error:
        raise Unreachable(repr(error)) from None


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


@lru_cache(maxsize=4096)
def _head(method: str, url: str, path: str, key: str) -> bytes:
    """A request's head, up to the value of its Content-Length."""
    parts = urlsplit(url)
    headers = {"host": parts.netloc, "user-agent": "draftline", "accept": "*/*", "accept-encoding": "identity"}
    headers |= {"content-type": "application/json", **worker_headers(key), "content-length": ""}
    lines = [f"{method} {quote(parts.path + path, '/%:@')} HTTP/1.1", *map(": ".join, headers.items())]
    if not all(line.isprintable() for line in lines):
        raise Unreachable("its address or its key has a control character")
    return "\r\n".join(lines).encode()
