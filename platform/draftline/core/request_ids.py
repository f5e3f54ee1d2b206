"""The id that names a request in its response, its receipt and its log lines, and the ids that are made from it."""

import base64
import re
import secrets
import time
from contextvars import ContextVar
from typing import NamedTuple

REQUEST_PREFIX = "req_"
SECRET_CHARACTERS = 24  # 120 bits. With more, an item's id would be over the 64 characters that OpenAI allows.
_SECRET = f"[a-z2-7]{{{SECRET_CHARACTERS}}}"
_ID = re.compile(f"[a-z_-]*[_-]([0-9a-f]{{32}})({_SECRET})?([0-9a-f]{{4,8}})?")
_SECRET_IN_TEXT = re.compile(f"((?:resp|msg|rs|fc|in)_[0-9a-f]{{32}}){_SECRET}")  # a response's, or an item's

current: ContextVar[str | None] = ContextVar("request_id", default=None)


def new_request_id() -> str:
    """An id of ours, which each request gets whatever id its client sent."""
    # The time comes first, so that new receipts and charges share a few index pages however many old ones there are.
    return f"{REQUEST_PREFIX}{time.time_ns() // 10**6:012x}{secrets.token_hex(10)}"


class ResponseId(NamedTuple):
    """What a response's id, or the id of one of its items, is made of."""

    request_id: str
    secret: str = ""  # only a stored response has one. It is the key to that, and only its client has it.

    def with_prefix(self, prefix: str, item_index: int | None = None) -> str:
        place = "" if item_index is None else f"{item_index:04x}"
        return f"{prefix}{self.request_id.removeprefix(REQUEST_PREFIX)}{self.secret}{place}"


def new_secret() -> str:
    return base64.b32encode(secrets.token_bytes(SECRET_CHARACTERS * 5 // 8)).decode().lower()


def parse(any_id: object) -> ResponseId | None:
    """The parts of the id of a request, a response or an item, or None if it is not one of ours."""
    found = isinstance(any_id, str) and len(any_id) <= 200 and _ID.fullmatch(any_id.strip())
    return ResponseId(REQUEST_PREFIX + found[1], found[2] or "") if found else None


def without_secrets(text: str) -> str:
    return _SECRET_IN_TEXT.sub(r"\1", text)
