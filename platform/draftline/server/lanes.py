"""Django's lanes: which one a request takes.

Django gives each request a thread and a database connection, so the slots bound both.
"""

import re

from draftline.core.lanes import Lane
from draftline.fleet.workers import joining
from draftline.server import uploaders

_EXPORT = re.compile(r"(?!/static/).*(\.(csv|json|pdf)|/export(-all)?/?|/traffic/requests)")
_DELETES_FILE = re.compile(r"DELETE /v1/files/.*|POST /batches/files/.*")
_ASKS_A_CUSTOMERS_SERVER = re.compile(r"POST /sso/(start/.*)?|GET /sso/callback/.*|POST /team/sso/(provider|.*/prove)/")


class Lanes:
    def __init__(self) -> None:
        self.heartbeats = Lane("heartbeats", slots=joining.TESTS_AT_ONCE + 2, most_waiting=512)
        self.workers = Lane("workers that are joining", slots=2, most_waiting=512, wait_seconds=30)
        self.reads = Lane("reads", slots=2, most_waiting=128)
        # Threads that all want the GIL make pages no faster, and each one lengthens the event loop's wait for it.
        self.pages = Lane("pages", slots=6, most_waiting=128, alone_seconds=0.2)
        # A password takes a core for a third of a second.
        self.passwords = Lane("sign-ins", slots=2, most_waiting=16, alone_seconds=1)
        # These wait for a provider or a name server that a customer chose, which may be slow on purpose.
        self.providers = Lane("single sign-ons", slots=4, most_waiting=64, alone_seconds=0.2)
        self.exports = Lane("exports", slots=4, most_waiting=4)
        # These wait for the storage. An upload has been received by now, so it is worth a long wait.
        self.files = Lane("files", slots=4, most_waiting=128, wait_seconds=30)

    def for_request(self, method: str, path: str) -> Lane:
        if path == "/api/v1/fleet/heartbeat":
            return self.heartbeats
        if path.startswith("/api/v1/fleet/"):
            return self.workers
        if uploaders.is_upload(method, path) or _DELETES_FILE.fullmatch(f"{method} {path}"):
            return self.files
        if path.startswith("/v1/"):
            return self.reads
        if _ASKS_A_CUSTOMERS_SERVER.fullmatch(f"{method} {path}"):
            return self.providers
        if method == "POST" and path.startswith(("/accounts/", "/admin/login", "/admin/password_change")):
            return self.passwords
        return self.exports if _EXPORT.fullmatch(path) else self.pages
