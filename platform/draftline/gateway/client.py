"""The connection to whoever sent a request."""

import asyncio
from collections.abc import Coroutine, Mapping
from typing import Any, TypeVar

from django.conf import settings
from starlette.datastructures import Headers
from starlette.types import Receive, Scope, Send

from draftline.errors import DraftlineError

MAX_BODY_BYTES = 16 << 20
# A client that neither sends nor reads for this long has hung up. If its gateway dies at the last moment, a lease and a
# sweep come on top, and the three together must free the hold within a minute.
STALL_SECONDS = 15.0

Result = TypeVar("Result")
_STREAM_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}


class HungUp(Exception):
    pass


class Client:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.request_id: str = scope["request_id"]
        self.headers = Headers(scope=scope)
        self.site = settings.PUBLIC_URL or f"{scope['scheme']}://{self.headers.get('host', 'localhost')}"
        self.is_streaming = False
        self._receive = receive
        self._send = send
        # After the body, the only message that can come is the disconnection.
        self._disconnection: asyncio.Future[Any] | None = None

    async def body(self, limit_bytes: int = MAX_BODY_BYTES) -> bytes:
        declared = self.headers.get("content-length", "")
        too_large = declared.isdecimal() and int(declared) > limit_bytes
        body = bytearray()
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
                return bytes(body)
        cause = f"The body is over {limit_bytes >> 20} MiB. Send less."
        raise DraftlineError(cause, status=413, code="request_too_large")

    @property
    def is_gone(self) -> bool:
        return self._watch().done()

    async def unless_gone(self, coroutine: Coroutine[Any, Any, Result]) -> Result:
        """Run something that is cancelled the moment that the client leaves. It has ended when this returns."""
        work = asyncio.create_task(coroutine)
        try:
            await asyncio.wait([work, self._watch()], return_when=asyncio.FIRST_COMPLETED)
        finally:
            if work.cancel():
                await asyncio.wait([work])
        if work.cancelled():
            raise HungUp
        return work.result()

    async def respond(self, status: int, body: bytes, headers: Mapping[str, str] | None = None) -> None:
        await self._start(status, {"content-type": "application/json", "content-length": str(len(body))}, headers)
        await self._send({"type": "http.response.body", "body": body})

    async def stream(self, data: bytes, *, last: bool = False) -> None:
        """Waits while the client's buffer is full, and so in turn holds the worker back."""
        if not self.is_streaming:
            self.is_streaming = True
            await self._start(200, _STREAM_HEADERS, None)
        try:
            async with asyncio.timeout(STALL_SECONDS):
                await self._send({"type": "http.response.body", "body": data, "more_body": not last})
        except TimeoutError:
            raise HungUp from None

    def close(self) -> None:
        if self._disconnection is not None:
            self._disconnection.cancel()

    def _watch(self) -> asyncio.Future[Any]:
        if self._disconnection is None:
            self._disconnection = asyncio.ensure_future(self._receive())
        return self._disconnection

    async def _start(self, status: int, headers: Mapping[str, str], more: Mapping[str, str] | None) -> None:
        encoded = [(name.encode(), value.encode()) for name, value in {**headers, **(more or {})}.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": encoded})
