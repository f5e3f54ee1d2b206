"""Whose turn a request takes, before anything has been asked of the database."""

import re
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from hashlib import blake2b

from django.conf import settings

MOST_KNOWN = 20_000
MOST_OF_ONE_OWNER = 200  # or one key, spelt in many ways, could push out all others

_KEY_HEADERS = (b"authorization", b"x-api-key", b"api-key")
_CREDENTIAL_LINE = re.compile(rb"(?i)\n(%b|cookie): *([^\r\n]*)" % b"|".join(_KEY_HEADERS))


class KnownCallers:
    """The keys, tokens and sessions that this process has accepted lately, each with whose it was.

    This never decides what a request may do. Anyone can make up credentials, so one that has not been accepted has no
    owner.
    """

    def __init__(self) -> None:
        self._owners: OrderedDict[bytes, Hashable] = OrderedDict()
        self._credentials: dict[Hashable, dict[bytes, None]] = {}  # both with the oldest first

    def owner_of(self, credential: bytes) -> Hashable | None:
        return self._owners.get(credential)

    def note(self, credential: bytes, owner: Hashable | None) -> None:
        """Remember whose a credential is, or with None that it is nobody's."""
        self._forget(credential)
        if credential and owner:
            self._owners[credential] = owner
            (theirs := self._credentials.setdefault(owner, {}))[credential] = None
            if len(theirs) > MOST_OF_ONE_OWNER:
                self._forget(next(iter(theirs)))
            elif len(self._owners) > MOST_KNOWN:
                self._forget(next(iter(self._owners)))

    def _forget(self, credential: bytes) -> None:
        if owner := self._owners.pop(credential, None):
            del self._credentials[owner][credential]
            if not self._credentials[owner]:
                del self._credentials[owner]


def credential_in(headers: Iterable[tuple[bytes, bytes]]) -> bytes:
    """A digest of the key, token and session that a request presents, or nothing if it has none."""
    presented = b""
    for name, value in headers:
        if name in _KEY_HEADERS:
            presented += value
        elif name == b"cookie":  # parsing them all could take milliseconds
            presented += value.partition(f"{settings.SESSION_COOKIE_NAME}=".encode())[2].partition(b";")[0]
    return blake2b(presented, digest_size=16).digest() if presented else b""


def credential_in_head(unparsed: bytes) -> bytes:
    """`credential_in`, for a piece of a request's head."""
    lines = _CREDENTIAL_LINE.findall(unparsed.partition(b"\r\n\r\n")[0])
    return credential_in((name.lower(), value) for name, value in lines[:4])
