"""Django's lanes: which one a request takes, and as whom.

Django gives each request a thread and a database connection, so the slots bound both.
"""

import re
from collections import OrderedDict
from collections.abc import Hashable, Mapping
from hashlib import blake2b

from django.conf import settings
from starlette.requests import cookie_parser

from draftline.core.lanes import Lane, Stranger
from draftline.fleet.workers import joining

MOST_KNOWN = 20_000
_EXPORT = re.compile(r"(?!/static/).*(\.(csv|json|pdf)|/export(-all)?/?|/traffic/requests)")


class Lanes:
    def __init__(self) -> None:
        self.heartbeats = Lane("heartbeats", slots=joining.TESTS_AT_ONCE + 2, most_waiting=512)
        self.workers = Lane("workers that are joining", slots=2, most_waiting=512, wait_seconds=30)
        self.reads = Lane("reads", slots=2, most_waiting=128)
        # Threads that all want the GIL make pages no faster, and each one lengthens the event loop's wait for it.
        self.pages = Lane("pages", slots=6, most_waiting=128, alone_seconds=0.2)
        # A password takes a core for a third of a second.
        self.passwords = Lane("sign-ins", slots=2, most_waiting=16, alone_seconds=1)
        self.exports = Lane("exports", slots=4, most_waiting=4)

    def for_request(self, method: str, path: str) -> Lane:
        if path == "/api/v1/fleet/heartbeat":
            return self.heartbeats
        if path.startswith("/api/v1/fleet/"):
            return self.workers
        if path.startswith("/v1/"):
            return self.reads
        if method == "POST" and path.startswith(("/accounts/", "/admin/login", "/admin/password_change")):
            return self.passwords
        return self.exports if _EXPORT.fullmatch(path) else self.pages


class KnownCallers:
    """The tokens and sessions that Django has accepted lately, each with whose it was.

    This decides only whose turn a request takes, never what it may do. Anyone can make up credentials, so one that has
    not been accepted counts as its address.
    """

    def __init__(self) -> None:
        self._owners: OrderedDict[bytes, Hashable] = OrderedDict()

    def caller(self, headers: Mapping[str, str], address: str) -> Hashable:
        return self._owners.get(credential_in(headers)) or Stranger(address)

    def note(self, headers: Mapping[str, str], owner: Hashable) -> None:
        if credential := credential_in(headers):
            self._owners[credential] = owner
            self._owners.move_to_end(credential)
            if len(self._owners) > MOST_KNOWN:
                self._owners.popitem(last=False)


def credential_in(headers: Mapping[str, str]) -> bytes:
    session = cookie_parser(headers.get("cookie", "")).get(settings.SESSION_COOKIE_NAME, "")
    presented = session + headers.get("authorization", "")
    return blake2b(presented.encode(), digest_size=16).digest() if presented else b""
