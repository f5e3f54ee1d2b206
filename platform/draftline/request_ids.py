"""Every request gets an id of ours, whatever id its client sent."""

import secrets

REQUEST_PREFIX = "req_"


def new_request_id() -> str:
    return REQUEST_PREFIX + secrets.token_hex(16)
