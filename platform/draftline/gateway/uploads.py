"""Reads a request's body, within its limits of size, time and memory."""

import asyncio
import time
import zlib
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from starlette.types import Receive

from draftline.core.errors import DraftlineError
from draftline.gateway.body_budget import SMALL_BYTES, BodyBudget, Share, no_room
from draftline.gateway.sink import HungUp

# A body has this long, and a second more for each `LEAST_BYTES_A_SECOND` that has come. It may not pause for longer.
GRACE_SECONDS = 15.0
LEAST_BYTES_A_SECOND = 100_000
PLAIN = ("identity", "", "utf-8")  # as a Content-Encoding. Some clients put the character set there.
_UNPACKED_AT_ONCE = 1 << 18
_PIECE_BYTES = 1 << 19  # large enough for the allocator to give back at once
# One at a time, as joining takes twice a body's share, and unpacking could take every core.
_copier = ThreadPoolExecutor(1, "copy")


async def read(
    receive: Receive, headers: Mapping[str, str], limit_bytes: int, budget: BodyBudget, share: Share
) -> bytes:
    """The body, unpacked. Unless it is small, `share` then holds its size."""
    coding = declared_coding(headers)
    body = await _received(receive, declared_bytes(headers), limit_bytes, budget, share)
    if body and coding not in PLAIN:
        body = await _unpacked(body, coding, limit_bytes, budget, share)
    budget.force(share, len(body) if len(body) > SMALL_BYTES else 0)
    return body


def declared_coding(headers: Mapping[str, str]) -> str:
    return headers.get("content-encoding", "identity").strip().lower()


def declared_bytes(headers: Mapping[str, str]) -> int:
    declared = headers.get("content-length", "")
    return int(declared) if declared.isdecimal() else 0


async def _received(receive: Receive, declared: int, limit_bytes: int, budget: BodyBudget, share: Share) -> bytes:
    pieces = list[bytes]()

    async def keep(piece: bytes) -> None:
        pieces.append(piece)

    try:
        return await _joined(pieces, await receive_paced(receive, declared, limit_bytes, budget, share, keep))
    finally:
        pieces = []  # an error's traceback may outlive the share


async def receive_paced(
    receive: Receive,
    declared: int,
    limit_bytes: int,
    budget: BodyBudget,
    share: Share,
    keep: Callable[[bytes], Awaitable[None]],
) -> int:
    """Pass a body to `keep` a piece at a time, and return its size. It must keep pace, and can be evicted meanwhile."""
    started, size, is_evicted, last = time.monotonic(), 0, False, bytearray()

    def evict() -> None:
        nonlocal is_evicted
        is_evicted = True
        if not deadline.expired():
            deadline.reschedule(0)

    try:
        async with asyncio.timeout(GRACE_SECONDS) as deadline:
            budget.grow(share, max(SMALL_BYTES, _within(limit_bytes, declared)))
            budget.allow_eviction(share, evict)
            while (message := await receive())["type"] != "http.disconnect":
                if is_evicted:
                    raise no_room()
                last += (piece := message.get("body", b""))
                if (size := _within(limit_bytes, size + len(piece))) > share.size:
                    budget.grow(share, size)
                if not message.get("more_body"):
                    budget.keep(share)
                    await keep(bytes(last))
                    return size
                behind_seconds = max(0, time.monotonic() - started - size / LEAST_BYTES_A_SECOND)
                deadline.reschedule(asyncio.get_running_loop().time() + GRACE_SECONDS - behind_seconds)
                if len(last) >= _PIECE_BYTES:
                    await keep(bytes(last))
                    last.clear()
    except TimeoutError:
        cause = "The body stopped before its end, or came too slowly. Check its Content-Length."
        too_slow = DraftlineError(cause, status=408, code="request_timeout", headers={"connection": "close"})
        raise (no_room() if is_evicted else too_slow) from None
    finally:
        budget.keep(share)
        last = bytearray()
    raise HungUp


async def _unpacked(packed: bytes, coding: str, limit_bytes: int, budget: BodyBudget, share: Share) -> bytes:
    """Unpack a piece at a time, so that however well it was packed, it takes no memory that it was not given."""
    if coding not in ("gzip", "x-gzip", "deflate"):
        raise unsupported_media(f"The body's Content-Encoding is {coding[:50]}. Send it plain, or as gzip or deflate.")
    unpacker, pieces, size, rest = zlib.decompressobj(zlib.MAX_WBITS | 32), [], 0, packed  # either header
    loop = asyncio.get_running_loop()
    with suppress(zlib.error):
        while piece := await loop.run_in_executor(_copier, unpacker.decompress, rest, _UNPACKED_AT_ONCE):
            size, rest = _within(limit_bytes, size + len(piece)), unpacker.unconsumed_tail
            budget.grow(share, len(packed) + size)
            pieces.append(piece)
        if unpacker.eof and not unpacker.unused_data:
            return await _joined(pieces, size)
    raise DraftlineError(f"The body's Content-Encoding is {coding}, but it is not one whole gzip or zlib stream.")


async def _joined(pieces: list[bytes], size: int) -> bytes:
    """The pieces as one. From 1 MiB that is done in a thread, as `join` then lets go of the GIL."""
    if size < 1 << 20:
        return b"".join(pieces)
    return await asyncio.get_running_loop().run_in_executor(_copier, b"".join, pieces)


def _within(limit_bytes: int, size: int) -> int:
    if size > limit_bytes:
        raise DraftlineError(
            f"The body is over {limit_bytes >> 20} MiB. Send less.", status=413, code="request_too_large"
        )
    return size


def unsupported_media(message: str) -> DraftlineError:
    return DraftlineError(message, status=415, code="unsupported_media_type")
