"""Keeps batches' bookkeeping out of bursts of live requests, whose holds would wait behind its commits."""

import asyncio
import math
import time

QUIET_SECONDS = 0.25
MOST_WAIT_SECONDS = 1.0  # on a gateway that is never quiet, the lines that ended in this time then share their commits
# For a while after a live request, lines wait at least this long. They then share commits, so the next meets fewer.
GATHER_SECONDS, RECENT_SECONDS = 0.5, 10.0


class Lull:
    def __init__(self) -> None:
        self._live_at = -math.inf
        self._waiting: asyncio.Task[None] | None = None

    @property
    def is_quiet(self) -> bool:
        return time.monotonic() >= self._live_at + QUIET_SECONDS

    def note_live_request(self) -> None:
        self._live_at = time.monotonic()

    async def wait(self) -> None:
        """Wait until no live request has come for a moment."""
        if self._waiting is None or self._waiting.done():
            self._waiting = asyncio.create_task(self._until_quiet())
        await asyncio.shield(self._waiting)

    async def _until_quiet(self) -> None:
        latest = time.monotonic() + MOST_WAIT_SECONDS
        if time.monotonic() < self._live_at + RECENT_SECONDS:
            await asyncio.sleep(GATHER_SECONDS)
        while (seconds := min(self._live_at + QUIET_SECONDS, latest) - time.monotonic()) > 0:  # noqa: ASYNC110 - it moves
            await asyncio.sleep(seconds)
