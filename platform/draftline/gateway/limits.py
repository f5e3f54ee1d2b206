"""Enforces the rate limits of a key and its organisation. A limit of 0 is none, and costs nothing to check."""

import math
import resource
import time
from collections.abc import Awaitable
from typing import NamedTuple

from draftline.core.errors import DraftlineError, unavailable
from draftline.gateway.callers import Caller
from draftline.gateway.counters import Buckets, Claim, Counters

# Requests that break a worker are free, so they need a limit of their own. Each process keeps it.
WORKER_FAILURES_PER_MINUTE = 30
MOST_CALLS = 12_000  # at once, in one process
SPARE_FILES = 150


class _Limit(NamedTuple):
    whose: str
    unit: str  # "requests" or "tokens" a minute, or "slots"
    claim: Claim


class RateLimiter:
    def __init__(self, counters: Counters) -> None:
        self._counters = counters
        self._running: set[str] = set()
        self._failures = Buckets()
        self._worker_lost_at: dict[str, float] = {}  # by ration

    async def enter(self, caller: Caller, request_id: str) -> dict[str, str]:
        """Raise a 429 having taken nothing, or count the request and return its `x-ratelimit-*` headers."""
        # A call takes two open files. With none left, a healthy worker would look unreachable.
        most = min(MOST_CALLS, (resource.getrlimit(resource.RLIMIT_NOFILE)[0] - SPARE_FILES) // 2)
        if len(self._running) >= (most // 2 if caller.is_batch else most):
            raise unavailable("The service is busy with too many requests.")
        self._running.add(request_id)
        failures_left = self._failures.level(_ration_of(caller), WORKER_FAILURES_PER_MINUTE)
        if failures_left < 1:
            cause = "Too many of your organisation's requests have failed on a worker."
            raise too_many(cause, _seconds_to_gain(1 - failures_left, WORKER_FAILURES_PER_MINUTE))
        limits = _limits_of(caller)
        if not limits:
            return {}
        taken, left, _ = await self._counters.take([limit.claim for limit in limits], request_id)
        remaining = list(zip(limits, left, strict=True))
        if not taken:
            raise _refusal(remaining)
        return _headers(remaining)

    def count_failure(self, caller: Caller, began_at: float | None) -> None:
        """Count a request that failed on a worker. If that died, give `began_at`: all its requests count as one."""
        ration = _ration_of(caller)
        if began_at is None or began_at > self._worker_lost_at.get(ration, 0):
            self._failures.draw(ration, WORKER_FAILURES_PER_MINUTE, 1)
            if began_at is not None:
                self._worker_lost_at[ration] = time.perf_counter()

    def leave(self, caller: Caller, request_id: str, *, tokens: int = 0) -> Awaitable[object]:
        """Count the request's tokens and free its slots. It is safe after an `enter` that was refused or cancelled.

        It begins at once. Awaiting it waits until other processes can see it.
        """
        self._running.discard(request_id)
        limits = _limits_of(caller) if tokens else []
        used = [limit.claim._replace(amount=tokens) for limit in limits if limit.unit == "tokens"]
        return self._counters.release(request_id, used)


def too_many(cause: str, wait_seconds: int, headers: dict[str, str] | None = None) -> DraftlineError:
    return DraftlineError(
        f"{cause} Try again in {wait_seconds} s.",
        status=429,
        code="rate_limit_exceeded",
        headers={"retry-after": str(wait_seconds), **(headers or {})},
    )


def _ration_of(caller: Caller) -> str:
    """The name of a caller's ration of failures. A batch has its own, so that it cannot shut live requests out."""
    return f"{caller.organisation_id}:{caller.is_batch}"


def _limits_of(caller: Caller) -> list[_Limit]:
    return [
        _Limit(whose, unit, Claim(f"{unit}:{owner}", size, amount))
        for whose, owner, rates in (
            ("Your organisation", f"organisation:{caller.organisation_id}", caller.organisation_rates),
            ("This key", f"key:{caller.key_id}", caller.key_rates),
        )
        for unit, size, amount in (
            ("requests", rates.requests_per_minute, 1),
            # Tokens are counted when a request ends, so a new one needs only that some are left.
            ("tokens", rates.tokens_per_minute, 0),
            ("slots", rates.concurrent_requests, None),
        )
        if size
    ]


def _refusal(remaining: list[tuple[_Limit, float]]) -> DraftlineError:
    """The 429, naming the limit with the longest wait, so a client that obeys `retry-after` is not refused again."""
    wait_seconds, limit = max(
        (1 if limit.unit == "slots" else _seconds_to_gain(1 - left, limit.claim.size), limit)
        for limit, left in remaining
        if left < 1
    )
    size = limit.claim.size
    noun = ("token" if limit.unit == "tokens" else "request") + ("" if size == 1 else "s")
    cause = f"{limit.whose} is at its limit of {size:,} {noun} {'at once' if limit.unit == 'slots' else 'a minute'}."
    return too_many(cause, wait_seconds, _headers(remaining))


def _headers(remaining: list[tuple[_Limit, float]]) -> dict[str, str]:
    """The `x-ratelimit-*` headers, for whichever of the key's limit and the organisation's has less left."""
    headers = {}
    for limit, left in sorted(remaining, key=lambda pair: -pair[1]):
        if limit.unit != "slots":
            size = limit.claim.size
            headers[f"x-ratelimit-limit-{limit.unit}"] = str(size)
            headers[f"x-ratelimit-remaining-{limit.unit}"] = str(max(0, math.floor(left)))
            headers[f"x-ratelimit-reset-{limit.unit}"] = f"{_seconds_to_gain(size - left, size)}s"
    return headers


def _seconds_to_gain(amount: float, per_minute: int) -> int:
    return math.ceil(amount * 60 / per_minute)
