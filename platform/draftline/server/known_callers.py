"""Whose turn a request takes, before anything has been asked of the database."""

import re
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from hashlib import blake2b

from django.conf import settings
from starlette.requests import cookie_parser

MOST_KNOWN = 20_000
_KEY_HEADERS = (b"authorization", b"x-api-key", b"api-key")
_CREDENTIAL_LINE = re.compile(rb"(?i)\n(%b|cookie): *([^\r\n]*)" % b"|".join(_KEY_HEADERS))


class KnownCallers:
    """The keys, tokens and sessions that this process has accepted lately, each with whose it was.

    This never decides what a request may do. Anyone can make up credentials, so one that has not been accepted has no
    owner.
    """

    def __init__(self) -> None:
        self._owners: OrderedDict[bytes, Hashable] = OrderedDict()

    def owner_of(self, credential: bytes) -> Hashable | None:
        return self._owners.get(credential)

    def note(self, credential: bytes, owner: Hashable | None) -> None:
        if credential and owner:
            self._owners[credential] = owner
            self._owners.move_to_end(credential)
            if len(self._owners) > MOST_KNOWN:
                self._owners.popitem(last=False)


def credential_in_head(unparsed: bytes) -> bytes:
    """`credential_in`, for the first bytes of a request."""
    lines = _CREDENTIAL_LINE.findall(unparsed.partition(b"\r\n\r\n")[0])
    return credential_in((name.lower(), value) for name, value in lines[:4])


def credential_in(headers: Iterable[tuple[bytes, bytes]]) -> bytes:
    """A digest of the key, token and session that a request presents, or nothing if it has none."""
    presented = b""
    for name, value in headers:
        if name in _KEY_HEADERS:
            presented += value
        elif name == b"cookie":
            presented += cookie_parser(value.decode("latin-1")).get(settings.SESSION_COOKIE_NAME, "").encode()
    return blake2b(presented, digest_size=16).digest() if presented else b""
