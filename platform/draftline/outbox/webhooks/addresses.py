"""Checks an endpoint's URL as it is saved, to tell its owner at once. The guard itself runs at each sending."""

import socket
from concurrent.futures import ThreadPoolExecutor
from typing import NewType
from urllib.parse import urlsplit

from draftline.core import public_http
from draftline.core.errors import DraftlineError

MAX_CHARACTERS = 2048
LOOKUP_SECONDS = 2.0

Address = NewType("Address", str)

_lookups = ThreadPoolExecutor(8, "webhook-names")


def check(typed: str) -> Address:
    """Refuse a URL that nothing could be sent to. It asks a name server, so call it with no transaction open."""
    typed = typed.strip()
    if len(typed) > MAX_CHARACTERS:
        raise _refused(f"The URL can be at most {MAX_CHARACTERS:,} characters long.")
    if not typed.lower().startswith("https://"):
        raise _refused("The URL must begin with https://.")
    try:
        url = public_http.url_as_given(typed)
        if not (url.raw_host and url.port and urlsplit(typed).netloc and typed.isprintable()) or " " in typed:
            raise ValueError
        if url.raw_user or url.raw_password:
            raise _refused("The URL cannot hold a user or a password. The signature shows who sent an event.")
        is_reachable = _may_be_public(url.raw_host)
    except (ValueError, IndexError):  # the parser of URLs raises both
        raise _refused("That is not a valid URL.") from None
    if not is_reachable:
        # One message for both, or it would tell a stranger which names this site's own network has.
        raise _refused(
            "The URL's host is unknown, or is not on the public internet. Check its spelling. "
            "To reach your own machine, use a tunnel that gives it a public address."
        )
    return Address(typed)


def _may_be_public(host: str) -> bool:
    lookup = _lookups.submit(socket.getaddrinfo, host, None, type=socket.SOCK_STREAM)
    try:
        return any(public_http.is_public(str(address[0])) for *_, address in lookup.result(LOOKUP_SECONDS))
    except TimeoutError:  # a slow name server is no reason to refuse
        lookup.cancel()
        return True
    except OSError:
        return False


def _refused(message: str) -> DraftlineError:
    return DraftlineError(message, param="url")
