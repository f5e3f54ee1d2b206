"""The three rate limits, which a tier, an organisation and a key each have."""

from collections.abc import Mapping
from typing import NamedTuple

from draftline.core.errors import DraftlineError

MAX_RATE = 2**31 - 1


class Rates(NamedTuple):
    """Limits on requests and tokens a minute, and on requests at once. 0 means no limit."""

    requests_per_minute: int = 0
    tokens_per_minute: int = 0
    concurrent_requests: int = 0

    def __str__(self) -> str:
        units = (("request", "a minute"), ("token", "a minute"), ("request", "at once"))
        limits = (f"{n:,} {noun}{'s' * (n > 1)} {when}" for n, (noun, when) in zip(self, units, strict=True) if n)
        return ", ".join(limits) or "no limits"

    def exceed(self, others: "Rates") -> bool:
        """Whether any of these allows more than its counterpart."""
        return any(other and not 0 < own <= other for own, other in zip(self, others, strict=True))


def check(fields: Mapping[str, object]) -> None:
    """Refuse any rate limit among these fields that is out of range."""
    for name in Rates._fields:
        limit = fields.get(name)
        if isinstance(limit, int) and not 0 <= limit <= MAX_RATE:
            message = f"{name} must be a whole number from 0 to {MAX_RATE:,}. 0 means no limit."
            raise DraftlineError(message, param=name)
