"""Stopping a call's work from outside, without cancelling the task that must still settle it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any


@asynccontextmanager
async def interrupted_by(signal: asyncio.Future[Any], error: Callable[[], Exception]) -> AsyncIterator[None]:
    """Cancel the block the moment that `signal` is done, and raise `error` in its place."""
    is_running = True

    def stop(_: object) -> None:
        if is_running:
            deadline.reschedule(0)

    try:
        async with asyncio.timeout(None) as deadline:
            signal.add_done_callback(stop)
            yield
    except TimeoutError:
        if deadline.expired():
            raise error() from None
        raise
    finally:
        is_running = False
        signal.remove_done_callback(stop)
