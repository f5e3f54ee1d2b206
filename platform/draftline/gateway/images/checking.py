"""Has images decoded by `decoder.py`, and remembers the results, since a conversation sends its images again."""

import asyncio
import os
import subprocess
import sys
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from hashlib import blake2b
from multiprocessing.connection import Connection, Pipe

from draftline.core.errors import DraftlineError
from draftline.core.lanes import Lane
from draftline.gateway.callers import Caller
from draftline.gateway.images import decoder
from draftline.protocol.types import Image, ImageLink

LONGEST_SIDE, LONGEST_SIDE_IN_LOW_DETAIL = 2048, 512  # a pool's `image_tokens` is for the first
DECODE_SECONDS = 10
DECODERS = 2  # so that one organisation's images never take them all
REMEMBERED_BYTES = 64 << 20


class _Decoder:
    """One decoding process. It starts when it is first needed, and again after it has failed."""

    def __init__(self) -> None:
        self._running: tuple[subprocess.Popen[bytes], Connection] | None = None

    def decode(self, given: bytes, longest_side: int) -> tuple[int, bytes]:
        """An image's pixels and URL, or 0 and why it is refused."""
        if self._running is None or self._running[0].poll() is not None:
            self.stop()
            self._running = _start_decoder()
        _, connection = self._running
        with suppress(EOFError, OSError):
            connection.send_bytes(b"%d" % longest_side)
            connection.send_bytes(given)
            if connection.poll(DECODE_SECONDS):
                return int(connection.recv_bytes()), connection.recv_bytes()
        self.stop()
        return 0, f"could not be decoded in {DECODE_SECONDS} seconds. Send a smaller or a simpler image.".encode()

    def stop(self) -> None:
        if self._running:
            (process, connection), self._running = self._running, None
            process.kill()
            process.wait()
            connection.close()


class Checker:
    def __init__(self) -> None:
        self._lane = Lane("images", slots=DECODERS, most_waiting=1024, wait_seconds=30)
        self._threads = ThreadPoolExecutor(DECODERS, "images")
        self._idle = [_Decoder() for _ in range(DECODERS)]  # one for each thread
        self._remembered: OrderedDict[str, Image] = OrderedDict()  # the threads only read it
        self._remembered_bytes = 0

    async def check(self, caller: Caller, link: ImageLink, given: str | bytes) -> Image:
        """The image in a `data:` URL or a file, as a worker may have it. `link` is where it came from."""
        side, salt = LONGEST_SIDE_IN_LOW_DETAIL if link.is_low_detail else LONGEST_SIDE, caller.cache_salt

        def recall_or_decode() -> tuple[str, Image]:
            name = _digest(f"{salt}:{side}", given)
            return name, self._remembered.get(name) or self._decode(salt, link.param, given, side)

        name, image = await self._lane.run(caller.organisation_id, self._threads, recall_or_decode)
        self._remember(name, image)
        return image

    async def close(self) -> None:
        await asyncio.to_thread(self._threads.shutdown, cancel_futures=True)
        for each in self._idle:
            each.stop()

    def _decode(self, salt: str, param: str, given: str | bytes, longest_side: int) -> Image:
        process = self._idle.pop()
        try:
            pixels, answer = process.decode(_as_bytes(given), longest_side)
        finally:
            self._idle.append(process)
        if not pixels:
            raise refused(param, answer.decode())
        return Image(answer.decode(), _digest(salt, answer), pixels)

    def _remember(self, name: str, image: Image) -> None:
        if name not in self._remembered:
            self._remembered[name] = image
            self._remembered_bytes += _size_of(image)
        self._remembered.move_to_end(name)
        while self._remembered_bytes > REMEMBERED_BYTES:
            self._remembered_bytes -= _size_of(self._remembered.popitem(last=False)[1])


def refused(param: str, cause: str) -> DraftlineError:
    return DraftlineError(f"The image in `{param}` {cause}", code="invalid_image", param=param)


def _start_decoder() -> tuple[subprocess.Popen[bytes], Connection]:
    ours, theirs = Pipe()
    without_secrets = {name: os.environ[name] for name in ("PYTHONPATH", "LD_LIBRARY_PATH") if name in os.environ}
    with theirs:
        command = [sys.executable, "-P", "-W", "ignore", decoder.__file__]
        return subprocess.Popen(command, stdin=theirs.fileno(), env=without_secrets), ours


def _digest(salt: str, given: str | bytes) -> str:
    digest = blake2b(salt.encode(), digest_size=16)
    digest.update(_as_bytes(given))
    return digest.hexdigest()


def _as_bytes(given: str | bytes) -> bytes:
    return given.encode() if isinstance(given, str) else given


def _size_of(image: Image) -> int:
    return len(image.url) + 500
