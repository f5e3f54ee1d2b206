"""The sink for an HTTP request: reads its body, writes or streams its response, and sees its client leave."""

import asyncio
import time
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from django.conf import settings
from starlette.types import Receive, Scope, Send

from draftline.accounts import credentials
from draftline.core.errors import DraftlineError
from draftline.gateway import uploads
from draftline.gateway.body_budget import SMALL_BYTES, BodyBudget, Share
from draftline.gateway.limits import too_many
from draftline.gateway.sink import Sink

MAX_BODY_BYTES = 16 << 20
# A client that does not read for this long has hung up. If its gateway dies at the last moment, a lease and a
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
        # The first of a name counts. Starlette's own class searches the whole list for each, and most are absent.
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in reversed(scope["headers"])}
        super().__init__(scope["request_id"], scope["path"], headers, scope["log_fields"])
        self._scheme = scope["scheme"]
        self._budget: BodyBudget = scope["budget"]
        self._share, self._answer_share, self._abort = Share(), Share(), scope["abort"]
        self._last_sent = 0.0
        self._receive = receive
        self._send = send
        self._send_body: Send = scope["send_body"]
        self._gone: asyncio.Future[None] = scope["gone"]

    @property
    def site(self) -> str:
        return settings.PUBLIC_URL or f"{self._scheme}://{self.headers.get('host', 'localhost')}"

    def key_hash(self) -> str:
        return credentials.hash_from_headers(self.headers)

    async def json_body(self, organisation_id: int) -> bytes:
        kind = self.headers.get("content-type", "").lower().replace('"', "")
        if kind.startswith("multipart/") or "charset=utf-16" in kind or "charset=utf-32" in kind:
            raise uploads.unsupported_media(f"The body is {kind[:100]}. Send JSON in UTF-8.")
        return await self.body(organisation_id, MAX_BODY_BYTES)

    async def body(self, caller: Hashable, limit_bytes: int) -> bytes:
        self._share.caller = self._answer_share.caller = caller
        return await uploads.read(self._receive, self.headers, limit_bytes, self._budget, self._share)

    def keep_in_memory(self, size: int) -> None:
        self._budget.grow(self._share, size)

    def keep_more(self, size: int) -> None:
        self._budget.grow(self._share, self._share.size + size)

    def keep_answer(self, size: int) -> None:
        try:
            self._budget.grow(self._answer_share, size)
        except DraftlineError:
            raise too_many("There is no room for so many large answers at once. Send fewer.", 2) from None

    def keep_until_read(self, size: int) -> None:
        """Count a response against the budget until the client has read it. If it has to make way, it breaks off."""
        self._budget.release(self._answer_share)
        self._budget.force(self._share, size)
        self._budget.allow_eviction(self._share, self._abort, after_seconds=STALL_SECONDS)

    def gone(self) -> asyncio.Future[Any]:
        return self._gone

    async def respond(self, status: int, body: bytes, headers: Mapping[str, str] | None = None) -> None:
        await self._start(status, {"content-type": "application/json", "content-length": str(len(body))}, headers)
        if len(body) > SMALL_BYTES:
            self.keep_until_read(len(body))
            await self._send({"type": "http.response.body", "body": body, "more_body": True})
            body = b""  # the last message waits until the client has taken the rest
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
        self._budget.release(self._share)
        self._budget.release(self._answer_share)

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
