"""Request ids. Each request gets one of ours, whatever id its client sent."""

import secrets
import time

REQUEST_PREFIX = "req_"


def new_request_id() -> str:
    # The time comes first, so that new receipts and charges share a few index pages however many old ones there are.
    return f"{REQUEST_PREFIX}{time.time_ns() // 10**6:012x}{secrets.token_hex(10)}"
