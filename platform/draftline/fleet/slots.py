"""How many requests a worker can really run at once. Any more would wait inside it, past our fair queue."""

from collections.abc import Mapping
from typing import NamedTuple

READINGS_TO_SHRINK = 3  # in a row, so that a moment's wait changes nothing
FULL_CACHE = 0.9
ROOMY_CACHE = 0.85  # slots grow only as far as would fill this much, so that they do not swing
_NO_LIMIT = 1024  # a worker that states no limit has none again once its slots have grown to this


class CacheLimit(NamedTuple):
    """How many requests a worker's cache holds, and how many readings in a row have found it full."""

    limit: int = 0  # what its cache holds. 0 if that is no limit
    pressed_readings: int = 0


def effective(stated: int, limit: int) -> int:
    """The lower of a worker's stated limit and its cache's. 0 means no limit."""
    return min(stated, limit) if stated and limit else stated or limit


def adjust(current: CacheLimit, stated: int, figures: Mapping[str, float]) -> CacheLimit:
    """The limit after one more heartbeat or probe."""
    running, waiting, usage = (figures.get(name) for name in ("running", "waiting", "cache_usage"))
    if running is None or waiting is None or usage is None:
        return CacheLimit(current.limit)
    ceiling, limit = stated or _NO_LIMIT, current.limit
    if waiting:
        # With room for one more like those that run, it waits for something else, such as a long prompt being read.
        if not running or (usage < FULL_CACHE and usage + usage / running <= 1):
            return CacheLimit(limit)
        if current.pressed_readings + 1 < READINGS_TO_SHRINK:
            return CacheLimit(limit, current.pressed_readings + 1)
        limit = min(int(running), limit or ceiling)
    elif limit:
        would_fit = int(running * ROOMY_CACHE / usage) if running and usage > 0.001 else ceiling
        limit = max(limit, min(would_fit, limit + 1 + limit // 4))
    return CacheLimit(limit if limit < ceiling else 0)
