"""The id that names a request in its response, its receipt and its log lines."""

import secrets
import time
from contextvars import ContextVar

REQUEST_PREFIX = "req_"

current: ContextVar[str | None] = ContextVar("request_id", default=None)


def new_request_id() -> str:
    """An id of ours, which each request gets whatever id its client sent."""
    # The time comes first, so that new receipts and charges share a few index pages however many old ones there are.
    return f"{REQUEST_PREFIX}{time.time_ns() // 10**6:012x}{secrets.token_hex(10)}"
