"""The sink for an HTTP request: reads its body, writes or streams its response, and sees its client leave."""

import asyncio
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from django.conf import settings
from starlette.datastructures import Headers
from starlette.types import Receive, Scope, Send

from draftline.accounts import credentials
from draftline.core.errors import DraftlineError
from draftline.gateway.sink import HungUp, Sink

MAX_BODY_BYTES = 16 << 20
# A client that neither sends nor reads for this long has hung up. If its gateway dies at the last moment, a lease and a
# sweep come on top, and the three together must free the hold within a minute.
STALL_SECONDS = 15.0
# The first comment commits a stream's status, so a worker has this long to fail with a real one. With the longest wait
# in the queue it is under the 60 s after which common proxies give up on a silent response.
KEEP_ALIVE_SECONDS = 5.0

STREAM_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}


class HttpSink(Sink):
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        super().__init__(scope["request_id"], scope["path"], Headers(scope=scope), scope["log_fields"])
        self._scheme = scope["scheme"]
        self._last_sent = 0.0
        self._receive = receive
        self._send = send
        self._send_body: Send = scope["send_body"]
        # After the body, the only message that can come is the disconnection.
        self._disconnection: asyncio.Future[Any] | None = None

    @property
    def site(self) -> str:
        return settings.PUBLIC_URL or f"{self._scheme}://{self.headers.get('host', 'localhost')}"

    def key_hash(self) -> str:
        return credentials.hash_from_headers(self.headers)

    async def json_body(self) -> bytes:
        body = await self.body()
        kind = self.headers.get("content-type", "").lower().replace('"', "")
        if kind.startswith("multipart/") or "charset=utf-16" in kind or "charset=utf-32" in kind:
            raise _unsupported_media(f"The body is {kind[:100]}. Send JSON in UTF-8.")
        return body

    async def body(self, limit_bytes: int = MAX_BODY_BYTES) -> bytes:
        declared = self.headers.get("content-length", "")
        too_large = declared.isdecimal() and int(declared) > limit_bytes
        body: bytes | bytearray = bytearray()
        while not too_large:
            try:
                async with asyncio.timeout(STALL_SECONDS):
                    message = await self._receive()
            except TimeoutError:
                cause = "The body stopped before its end. Check its Content-Length."
                raise DraftlineError(cause, status=408, code="request_timeout") from None
            if message["type"] == "http.disconnect":
                raise HungUp
            body += message.get("body", b"")
            too_large = len(body) > limit_bytes
            if not (too_large or message.get("more_body")):
                body = _unpacked(body, self.headers, limit_bytes)
                if not (too_large := len(body) > limit_bytes):
                    return bytes(body)
        cause = f"The body is over {limit_bytes >> 20} MiB. Send less."
        raise DraftlineError(cause, status=413, code="request_too_large")

    def gone(self) -> asyncio.Future[Any]:
        if self._disconnection is None:
            self._disconnection = asyncio.ensure_future(self._receive())
        return self._disconnection

    async def respond(self, status: int, body: bytes, headers: Mapping[str, str] | None = None) -> None:
        await self._start(status, {"content-type": "application/json", "content-length": str(len(body))}, headers)
        await self._send({"type": "http.response.body", "body": body})

    async def stream(self, data: bytes, *, more: bool = True) -> None:
        """Send part of a stream. A full client buffer makes it wait, and the worker too, up to `kept_alive`'s limit."""
        if not self.is_streaming:
            self.is_streaming = True
            await self._start(200, STREAM_HEADERS, None)
        self._last_sent = time.monotonic()
        await self._send_body({"type": "http.response.body", "body": data, "more_body": more})

    async def end_stream(self, data: bytes) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(STALL_SECONDS):
                await self.stream(data, more=False)

    @contextmanager
    def kept_alive(self, is_stream: bool) -> Iterator[None]:
        """Within this block, a silent stream gets keep-alive comments, and a client that stops reading is gone."""
        self._last_sent = time.monotonic()
        comments = asyncio.create_task(self._comment_in_silences()) if is_stream else None
        try:
            yield
        finally:
            if comments is not None:
                comments.cancel()

    def close(self) -> None:
        if self._disconnection is not None:
            self._disconnection.cancel()

    async def _comment_in_silences(self) -> None:
        """Send keep-alive comments. A stalled reader takes none, which finds it without a timer for each chunk."""
        try:
            while True:
                if (wait := self._last_sent + KEEP_ALIVE_SECONDS - time.monotonic()) > 0:
                    await asyncio.sleep(wait)
                else:
                    async with asyncio.timeout(STALL_SECONDS - KEEP_ALIVE_SECONDS):
                        await self.stream(b": keep-alive\n\n")
        except TimeoutError:
            self.gone().cancel()

    async def _start(self, status: int, headers: Mapping[str, str], more: Mapping[str, str] | None) -> None:
        encoded = [
            (name.encode(), value.encode())
            for name, value in {**headers, **self.response_headers, **(more or {})}.items()
        ]
        await self._send({"type": "http.response.start", "status": status, "headers": encoded})


def _unpacked(body: bytes | bytearray, headers: Mapping[str, str], limit_bytes: int) -> bytes | bytearray:
    """The decompressed body, cut a byte past the limit however well it was compressed."""
    coding = headers.get("content-encoding", "identity").strip().lower()
    if coding in ("identity", "", "utf-8") or not body:  # some clients put the character set here
        return body
    if coding not in ("gzip", "x-gzip", "deflate"):
        raise _unsupported_media(f"The body's Content-Encoding is {coding[:50]}. Send it plain, or as gzip or deflate.")
    unpacker = zlib.decompressobj(zlib.MAX_WBITS | 32)  # either header
    with suppress(zlib.error):
        unpacked = unpacker.decompress(body, limit_bytes + 1)
        if len(unpacked) > limit_bytes or (unpacker.eof and not unpacker.unused_data):
            return unpacked
    raise DraftlineError(f"The body's Content-Encoding is {coding}, but it is not one whole gzip or zlib stream.")


def _unsupported_media(message: str) -> DraftlineError:
    return DraftlineError(message, status=415, code="unsupported_media_type")
