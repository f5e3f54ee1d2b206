"""Token buckets and slots: in Redis, for all processes, where there is one and it answers; else in this process."""

import logging
import math
import secrets
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

# A slot is a lease, so a gateway that crashes leaks none for longer than this.
SLOT_LEASE_SECONDS = 15
REDIS_TIMEOUT_SECONDS = 1
REDIS_RETRY_SECONDS = 2
REDIS_CONNECTIONS = 32

logger = logging.getLogger(__name__)

_NOW = "local time = redis.call('TIME'); local now = time[1] + time[2] / 1e6\n"
_DRAW = """
local size, amount, needed = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local stored = redis.call('HMGET', KEYS[1], 'level', 'at')
local level = math.min(size, (stored[1] or size) + math.max(0, now - (stored[2] or now)) * size / 60)
local allowed = needed == nil or level >= needed
if allowed then level = level - amount end
redis.call('HSET', KEYS[1], 'level', tostring(level), 'at', string.format('%.6f', now))
redis.call('EXPIRE', KEYS[1], math.ceil((size - level) * 60 / size) + 1)
return {allowed and 1 or 0, tostring(level)}
"""
# Returns the number of slots taken, or 0 if none was free.
_TAKE_SLOT = """
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
if not redis.call('ZSCORE', KEYS[1], ARGV[1]) and redis.call('ZCARD', KEYS[1]) >= tonumber(ARGV[2]) then return 0 end
redis.call('ZADD', KEYS[1], now + ARGV[3], ARGV[1])
redis.call('EXPIRE', KEYS[1], math.ceil(ARGV[3]))
return redis.call('ZCARD', KEYS[1])
"""
_RENEW_SLOTS = """
for index, name in ipairs(KEYS) do
    redis.call('ZADD', name, 'XX', now + ARGV[1], ARGV[index + 1])
    redis.call('EXPIRE', name, math.ceil(ARGV[1]))
end
return 1
"""
_RELEASE_SLOTS = "for _, name in ipairs(KEYS) do redis.call('ZREM', name, ARGV[1]) end return 1"


class Draw(NamedTuple):
    allowed: bool
    level: float


class Buckets:
    """Buckets that hold a minute's allowance and refill steadily, in this process."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._levels: dict[str, tuple[float, float]] = {}

    def draw(self, name: str, per_minute: int, amount: int, needed: int | None) -> Draw:
        """Take `amount` if the bucket holds `needed`. With `needed` None, take it even into debt."""
        now = self._clock()
        level, then = self._levels.get(name, (per_minute, now))
        level = min(per_minute, level + (now - then) * per_minute / 60)
        allowed = needed is None or level >= needed
        if allowed:
            level -= amount
        if level < per_minute:
            self._levels[name] = level, now
        else:
            self._levels.pop(name, None)
        return Draw(allowed, level)


class Counters:
    def __init__(self, redis_url: str) -> None:
        self._redis = _connect(redis_url) if redis_url else None
        self._redis_down_until = 0.0
        self._buckets = Buckets()
        self._holders: dict[str, set[str]] = defaultdict(set)  # who in this process has each name's slots
        self._asked: dict[str, set[str]] = defaultdict(set)  # the names that each holder has, or is waiting to hear of
        self._process_id = secrets.token_hex(8)
        self._processes = 1  # as last seen in Redis

    async def draw(self, name: str, per_minute: int, amount: int, needed: int | None) -> Draw:
        shared = await self._script(_DRAW, [name], per_minute, amount, "" if needed is None else needed)
        if shared is None:
            return self._buckets.draw(name, per_minute, amount, needed)
        return Draw(bool(shared[0]), float(shared[1]))

    async def take_slot(self, name: str, capacity: int, holder: str) -> bool:
        """However this ends, even cancelled, `release` frees what it took."""
        self._asked[holder].add(name)
        shared = await self._script(_TAKE_SLOT, [name], holder, capacity, SLOT_LEASE_SECONDS)
        own_share = math.ceil(capacity / self._processes)
        taken = len(self._holders[name]) < own_share if shared is None else bool(shared)
        if taken:
            self._holders[name].add(holder)
        else:
            self._asked[holder].discard(name)
        return taken

    async def release(self, holder: str) -> None:
        """Free every slot of this holder."""
        names = self._asked.pop(holder, set())
        for name in names:
            self._holders[name].discard(holder)
        if names:
            await self._script(_RELEASE_SLOTS, list(names), holder)

    async def renew(self) -> None:
        """Extend this process's leases, and learn how many processes would share the slots if Redis went down."""
        processes = await self._script(_TAKE_SLOT, ["gateways"], self._process_id, 2**31, SLOT_LEASE_SECONDS)
        self._processes = processes or self._processes
        if slots := [(name, holder) for name, holders in self._holders.items() for holder in holders]:
            await self._script(_RENEW_SLOTS, [name for name, _ in slots], SLOT_LEASE_SECONDS, *(h for _, h in slots))

    async def close(self) -> None:
        await self._script(_RELEASE_SLOTS, ["gateways"], self._process_id)
        if self._redis is not None:
            await self._redis.aclose()

    async def _script(self, script: str, names: list[str], *arguments: str | float) -> Any:
        """The script's result, or None if Redis cannot give one."""
        if self._redis is None or time.monotonic() < self._redis_down_until:
            return None
        try:
            run = self._redis.register_script(_NOW + script)
            result = await run([f"draftline:{name}" for name in names], arguments)
        except (RedisError, OSError) as error:
            if not self._redis_down_until:
                logger.warning("Redis failed, so this process keeps its own limits until it is back: %s", error)
            self._redis_down_until = time.monotonic() + REDIS_RETRY_SECONDS
            return None
        self._redis_down_until = 0
        return result


def _connect(url: str) -> Redis:
    pool = BlockingConnectionPool.from_url(
        url,
        max_connections=REDIS_CONNECTIONS,
        timeout=REDIS_TIMEOUT_SECONDS,
        socket_timeout=REDIS_TIMEOUT_SECONDS,
        socket_connect_timeout=REDIS_TIMEOUT_SECONDS,
        retry=Retry(NoBackoff(), retries=1),  # enough to replace a connection that a restart has closed
    )
    return Redis.from_pool(pool)
