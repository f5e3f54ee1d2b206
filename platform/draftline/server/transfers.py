"""Moves files between clients and the disk or the storage, outside Django, so that a slow client holds no slot."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from typing import IO

from starlette.types import Message, Receive, Scope, Send

from draftline.core.errors import DraftlineError
from draftline.core.lanes import Lane
from draftline.files import uploading
from draftline.gateway import uploads
from draftline.gateway.body_budget import BodyBudget, Share
from draftline.gateway.http_sink import STALL_SECONDS, HttpSink

UPLOADS_DISK_BYTES = 1 << 30
LEAST_UPLOAD_BYTES = 16 << 20  # an upload counts as this much, which bounds their number and so their memory
FORM_BYTES = 64 << 10  # what a form may have beside its file
DOWNLOADS_MEMORY_BYTES = 64 << 20

# Apart, so that a storage that hangs stops no upload from being received.
_writer, _readers = ThreadPoolExecutor(1, "upload"), ThreadPoolExecutor(8, "download")


class Transfers:
    def __init__(self) -> None:
        self.disk, self.memory = BodyBudget(UPLOADS_DISK_BYTES), BodyBudget(DOWNLOADS_MEMORY_BYTES)
        self._reads = Lane("downloads", slots=8, most_waiting=128, wait_seconds=30)

    @asynccontextmanager
    async def upload(self, caller: Hashable, client: HttpSink, receive: Receive) -> AsyncIterator[IO[bytes]]:
        """A request's body, in a file with no name."""
        if uploads.declared_coding(client.headers) not in uploads.PLAIN:
            raise uploads.unsupported_media("Send the file with no Content-Encoding.")
        share, limit_bytes = Share(caller), uploading.MAX_FILE_BYTES + FORM_BYTES
        if (declared := uploads.declared_bytes(client.headers)) > limit_bytes:
            raise uploading.too_large()
        body = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115

        async def write(piece: bytes) -> None:
            await asyncio.wrap_future(_writer.submit(uploading.append, body, piece))

        try:
            counted = min(max(LEAST_UPLOAD_BYTES, declared), limit_bytes)
            await uploads.receive_paced(receive, counted, limit_bytes, self.disk, share, write)
            yield body
        finally:
            self.disk.release(share)
            _writer.submit(body.close)  # after any write that is still under way

    async def download(
        self, caller: Hashable, pieces: Iterator[bytes], start: Message, scope: Scope, send: Send
    ) -> None:
        """Send a file a piece at a time. The next is read only when the client has taken the last."""
        share, read = Share(caller), partial(self._reads.run, caller, _readers, partial(next, pieces, b""))
        try:
            piece = await read()  # before the status, so that an outage can still be answered with its own
            self.memory.grow(share, len(piece))
            await send(start)
            try:
                while piece and not scope["gone"].done():
                    self.memory.allow_eviction(share, scope["abort"], after_seconds=STALL_SECONDS)
                    await send({"type": "http.response.body", "body": piece, "more_body": True})
                    await send({"type": "http.response.body", "more_body": True})  # which waits for the client
                    piece = await read()
            except DraftlineError:
                scope["abort"]()  # it must break off, and not look whole
                await asyncio.wait([scope["gone"]])
            await send({"type": "http.response.body"})
        finally:
            self.memory.release(share)
