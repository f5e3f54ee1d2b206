"""An organisation's rate limits. A limit of 0 is none, and costs nothing to check."""

import math

from draftline.errors import DraftlineError
from draftline.gateway.catalogue import Caller
from draftline.gateway.counters import Buckets, Counters, Draw
from draftline.usage.models import Receipt

# Requests that break a worker are free, so they need a limit of their own. Each process keeps it.
WORKER_FAILURES_PER_MINUTE = 30


class Limits:
    def __init__(self, counters: Counters) -> None:
        self._counters = counters
        self._failures = Buckets()

    async def enter(self, caller: Caller, request_id: str) -> None:
        """Raise a 429, or count the request. `Counters.release` frees its slot."""
        organisation = caller.organisation_id
        failures = self._failures.draw(str(organisation), WORKER_FAILURES_PER_MINUTE, amount=0, needed=1)
        if not failures.allowed:
            cause = "Too many of your organisation's requests have failed on a worker."
            raise too_many(cause, _seconds_until(1, failures, WORKER_FAILURES_PER_MINUTE))
        if limit := caller.concurrent_requests:  # noqa: SIM102 - reads as the two below do
            if not await self._counters.take_slot(f"concurrent:{organisation}", limit, request_id):
                raise too_many(f"Your organisation is at its limit of {limit:,} requests at once.", 1)
        # Tokens are counted when a request ends, so a new one needs only that some are left.
        if limit := caller.tokens_per_minute:
            _check("tokens", limit, await self._counters.draw(f"tokens:{organisation}", limit, amount=0, needed=1))
        if limit := caller.requests_per_minute:
            _check("requests", limit, await self._counters.draw(f"requests:{organisation}", limit, amount=1, needed=1))

    async def count(self, caller: Caller, receipt: Receipt, *, broke_a_worker: bool) -> None:
        organisation = caller.organisation_id
        if broke_a_worker:
            self._failures.draw(str(organisation), WORKER_FAILURES_PER_MINUTE, amount=1, needed=1)
        if limit := caller.tokens_per_minute:
            tokens = receipt.prompt_tokens + receipt.completion_tokens
            await self._counters.draw(f"tokens:{organisation}", limit, amount=tokens, needed=None)


def too_many(cause: str, wait_seconds: int, headers: dict[str, str] | None = None) -> DraftlineError:
    return DraftlineError(
        f"{cause} Try again in {wait_seconds} s.",
        status=429,
        code="rate_limit_exceeded",
        headers={"retry-after": str(wait_seconds), **(headers or {})},
    )


def _check(unit: str, limit: int, draw: Draw) -> None:
    if not draw.allowed:
        headers = {
            f"x-ratelimit-limit-{unit}": str(limit),
            f"x-ratelimit-remaining-{unit}": "0",
            f"x-ratelimit-reset-{unit}": f"{_seconds_until(limit, draw, limit)}s",
        }
        cause = f"Your organisation is at its limit of {limit:,} {unit} a minute."
        raise too_many(cause, _seconds_until(1, draw, limit), headers)


def _seconds_until(level: int, draw: Draw, per_minute: int) -> int:
    return max(1, math.ceil((level - draw.level) * 60 / per_minute))
