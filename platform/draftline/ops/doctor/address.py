"""Checks of the public address, through whatever proxy is in front of the site."""

import asyncio
import time

import aiohttp
from django.conf import settings

from draftline.gateway import doctor_stream
from draftline.ops.doctor.findings import TIMEOUT_SECONDS, CheckFailed, CheckNote

_REMEDY = "Check DRAFTLINE_PUBLIC_URL, its DNS and its certificate, and that the proxy and `draftline serve` are up."


def reaches_us() -> str:
    if not settings.PUBLIC_URL:
        raise CheckNote("None is set, so links use each request's own. Set DRAFTLINE_PUBLIC_URL before a launch.")
    _, first_event = asyncio.run(_read(whole=False))
    if settings.PUBLIC_URL.startswith("https:") and first_event != b"data: https":
        remedy = "Have the proxy send X-Forwarded-Proto, and put its address in DRAFTLINE_TRUSTED_PROXIES."
        raise CheckFailed("The gateway cannot tell that requests came by https, or from whom.", remedy)
    return f"{settings.PUBLIC_URL} reaches this installation."


def streams() -> str:
    seconds, _ = asyncio.run(_read(whole=True))
    if seconds < doctor_stream.PAUSE_SECONDS / 4:
        raise CheckFailed(
            f"Events sent {doctor_stream.PAUSE_SECONDS:g} s apart came together, so answers would come whole.",
            "Turn buffering and compression off for /v1/ in the proxy and in any CDN. In nginx: proxy_buffering off.",
        )
    return "Events come through as they are sent."


async def _read(*, whole: bool) -> tuple[float, bytes]:
    """The time from the stream's first event to its end, and that event."""
    url, timeout = settings.PUBLIC_URL + doctor_stream.PATH, aiohttp.ClientTimeout(total=2 * TIMEOUT_SECONDS)
    try:
        async with (
            aiohttp.ClientSession(timeout=timeout) as session,
            session.post(url, headers=doctor_stream.headers(), allow_redirects=False) as response,
        ):
            if response.status == 401:
                remedy = "Check DRAFTLINE_PUBLIC_URL, and give every process the same DRAFTLINE_SECRET_KEY."
                raise CheckFailed(f"{settings.PUBLIC_URL} asks for a password, or has another secret key.", remedy)
            first_event, first_at = await response.content.readline(), time.monotonic()
            if response.status != 200 or not first_event.startswith(b"data: http"):
                raise CheckFailed(
                    f"{settings.PUBLIC_URL} answers {response.status}, and not as this site would.", _REMEDY
                )
            if whole:
                await response.read()
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        raise CheckFailed(f"Cannot reach {settings.PUBLIC_URL}: {error or 'no answer'}", _REMEDY) from None
    return time.monotonic() - first_at, first_event.strip()
