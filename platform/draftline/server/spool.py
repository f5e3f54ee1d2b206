"""Buffers a response between Django and its client, so that a slow client holds no thread."""

import asyncio
import os
from tempfile import SpooledTemporaryFile

from starlette.types import Message, Send

IN_MEMORY_BYTES = 1 << 20  # the rest waits in a file with no name, so memory stays flat and nothing is left behind


class Spool:
    def __init__(self) -> None:
        self._content = SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
        self._start: Message = {}
        self._written = 0
        self._is_whole = False
        self._has_grown = asyncio.Event()

    @property
    def bytes_in_memory(self) -> int:
        return 2 * min(self._written, IN_MEMORY_BYTES)  # here, and on their way to the socket

    def close(self) -> None:
        self._content.close()

    async def keep(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._start = message
            return
        self._content.seek(0, os.SEEK_END)
        self._written += self._content.write(message.get("body", b""))
        self._is_whole = not message.get("more_body")
        self._has_grown.set()

    async def pass_on(self, send: Send) -> None:
        await self._has_grown.wait()
        await send(self._start)
        sent, has_more = 0, True
        while has_more:
            while sent == self._written and not self._is_whole:
                self._has_grown.clear()
                await self._has_grown.wait()
            self._content.seek(sent)
            piece = self._content.read(IN_MEMORY_BYTES)
            sent += len(piece)
            has_more = sent < self._written or not self._is_whole
            await send({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body"})  # which waits until the client has taken the rest
