"""Runs Lua scripts in Redis, in the order asked. Calls that wait together share one round trip."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from redis.asyncio import ConnectionPool, Redis
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import RedisError

from draftline.core.metrics import RATE_LIMITS_LOCAL

TIMEOUT_SECONDS = 1
RETRY_SECONDS = 2
MAX_BATCH = 500

logger = logging.getLogger(__name__)


class RedisScripts:
    """Runs scripts in order on one connection, so a release never overtakes the call that took or renewed its slot."""

    def __init__(self, url: str) -> None:
        # One deadline covers a whole round trip, which is cheaper than the client's own for each read and write.
        pool = ConnectionPool.from_url(url, socket_timeout=None) if url else None
        self._connection = pool.connection_class(**pool.connection_kwargs) if pool else None
        self._url = url
        self._down_until = 0.0
        self._waiting: list[tuple[bytes, asyncio.Future[Any]]] = []
        self._sender: asyncio.Task[None] | None = None

    @property
    def is_configured(self) -> bool:
        return self._connection is not None

    @property
    def is_down(self) -> bool:
        return time.monotonic() < self._down_until

    def run(self, script: bytes, names: Sequence[str], *arguments: str | float) -> asyncio.Future[Any]:
        """The script's result, or None if Redis cannot give one. It runs whether or not the caller waits."""
        result = asyncio.get_running_loop().create_future()
        if self._connection is None or self.is_down:
            result.set_result(None)
            return result
        # EVAL, not EVALSHA: Redis compiles a script once either way, and a restart leaves nothing to load again.
        words = [len(names), *[f"draftline:{name}" for name in names], *arguments]
        self._waiting.append((_packed([b"EVAL", script, *[str(word).encode() for word in words]]), result))
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send_waiting())
        return result

    async def listen(self, channel: str, take: Callable[[bytes], object]) -> None:
        """Pass on what is published on a channel, until cancelled. What comes during an outage is lost."""
        while True:
            with suppress(RedisError, OSError):
                async with Redis.from_url(self._url, socket_timeout=None) as client, client.pubsub() as subscription:
                    await subscription.subscribe(f"draftline:{channel}")
                    async for message in subscription.listen():
                        if message["type"] == "message":
                            take(message["data"])
            await asyncio.sleep(RETRY_SECONDS)

    async def close(self) -> None:
        if self._sender is not None:
            await self._sender
        if self._connection is not None:
            await self._connection.disconnect(nowait=True)

    async def _send_waiting(self) -> None:
        while batch := self._waiting[:MAX_BATCH]:
            del self._waiting[:MAX_BATCH]
            replies = await self._replies([command for command, _ in batch])
            for index, (_, result) in enumerate(batch):
                if not result.done():
                    result.set_result(replies[index] if replies else None)

    async def _replies(self, commands: list[bytes]) -> list[Any] | None:
        if self.is_down:
            return None
        try:
            try:
                replies = await self._round_trip(commands)
            except RedisConnectionError:  # a restart, or a proxy, has closed the idle connection
                replies = await self._round_trip(commands)
        except Exception as error:  # whatever it is, the callers are waiting and can do without Redis
            if not self._down_until:
                message = "Redis failed, so this process keeps its own limits until it is back: %r"
                logger.warning(message, error, exc_info=not isinstance(error, RedisError | OSError))
            self._down_until = time.monotonic() + RETRY_SECONDS
            RATE_LIMITS_LOCAL.set(1)
            return None
        if self._down_until:
            self._down_until = 0
            RATE_LIMITS_LOCAL.set(0)
        return replies

    async def _round_trip(self, commands: list[bytes]) -> list[Any]:
        connection = self._connection
        assert connection is not None
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                await connection.send_packed_command(b"".join(commands), check_health=False)
                return [await connection.read_response() for _ in commands]
        except BaseException:
            await connection.disconnect(nowait=True)  # replies left unread would answer the next commands
            raise


def _packed(words: list[bytes]) -> bytes:
    """A command in Redis's protocol. The client's own packer takes several times as long."""
    return b"*%d\r\n%b" % (len(words), b"".join([b"$%d\r\n%b\r\n" % (len(word), word) for word in words]))
