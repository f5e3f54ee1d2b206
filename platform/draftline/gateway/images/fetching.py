"""Fetches an image from an `https` URL. No message says more of a failure than a stranger may know of our network."""

import asyncio
from collections.abc import Callable

import aiohttp

from draftline.core.lanes import Lane
from draftline.core.public_http import PublicHttp, url_as_given
from draftline.gateway.images import decoder
from draftline.gateway.images.checking import refused
from draftline.protocol.types import ImageLink

FETCH_SECONDS = 10
MAX_REDIRECTS = 3
MAX_URL_CHARACTERS = 8192
_REDIRECTS = (301, 302, 303, 307, 308)
_NO_URL = "needs an `https://` URL, or a `data:` URL with the file in base64."


class Fetcher:
    def __init__(self) -> None:
        self._lane = Lane("image downloads", slots=64, most_waiting=4096, wait_seconds=30)
        self._http = PublicHttp()

    async def fetch(self, organisation_id: int, link: ImageLink, make_room: Callable[[int], None]) -> bytes:
        """The file at a link. `make_room` is told of its bytes as they come, and may raise."""
        if len(link.url) > MAX_URL_CHARACTERS or not link.url.lower().startswith("https://"):
            raise refused(link.param, _NO_URL)
        try:
            async with (
                self._lane.slot(organisation_id),
                asyncio.timeout(FETCH_SECONDS),
                self._http.session(organisation_id) as session,
            ):
                return await _follow(session, link, make_room)
        except TimeoutError:
            raise refused(link.param, f"did not arrive in {FETCH_SECONDS} seconds. Send it as base64.") from None
        except aiohttp.ClientConnectorCertificateError:
            raise refused(link.param, "is on a server whose certificate is not valid.") from None
        except aiohttp.ClientConnectorError:
            cause = "is not at a public address that answers. Private ones are never fetched: send it as base64."
            raise refused(link.param, cause) from None
        except (ValueError, IndexError):  # the parser of URLs raises both
            raise refused(link.param, "has a URL that is not valid.") from None
        except aiohttp.ClientError:
            raise refused(link.param, "is on a server that broke off its answer.") from None


async def _follow(session: aiohttp.ClientSession, link: ImageLink, make_room: Callable[[int], None]) -> bytes:
    url = url_as_given(link.url)
    for _ in range(MAX_REDIRECTS + 1):
        async with session.get(url, allow_redirects=False) as response:
            if response.status not in _REDIRECTS or "location" not in response.headers:
                return await _file_in(response, link.param, make_room)
            url = url.join(url_as_given(response.headers["location"]))
        if url.scheme != "https":
            raise refused(link.param, "is redirected to an address that is not `https`.")
    raise refused(link.param, f"is redirected more than {MAX_REDIRECTS} times.")


async def _file_in(response: aiohttp.ClientResponse, param: str, make_room: Callable[[int], None]) -> bytes:
    if response.status != 200:
        raise refused(param, f"could not be fetched: its server answered {response.status}.")
    if (response.content_length or 0) > decoder.MAX_BYTES:
        raise refused(param, decoder.TOO_LARGE)
    pieces, size = [], 0
    async for piece in response.content.iter_any():
        if (size := size + len(piece)) > decoder.MAX_BYTES:
            raise refused(param, decoder.TOO_LARGE)
        make_room(len(piece))
        pieces.append(piece)
    return b"".join(pieces)
