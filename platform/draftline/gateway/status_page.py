"""`/status/` while the database is down. Django's page needs a session, a free slot and SQL; this one needs none."""

import asyncio
import base64
import hashlib
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from django.contrib.staticfiles import finders
from django.template.loader import render_to_string
from starlette.responses import HTMLResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from draftline.core.errors import DraftlineError
from draftline.gateway.database import Queries
from draftline.gateway.database_health import DatabaseHealth
from draftline.site import incidents, profile
from draftline.site.models import DEFAULT_NAME

PATH = "/status/"
REMEMBER_SECONDS = 10
VERDICT_SECONDS = 2  # within which the probes notice a fault
_STYLES = ("theme", "layout", "components", "pages")


class _Site(NamedTuple):
    name: str = DEFAULT_NAME
    support_email: str = ""
    incidents: tuple[str, ...] = ()


class StatusPage:
    def __init__(self, health: DatabaseHealth, queries: Queries) -> None:
        self._health, self._queries = health, queries
        self._site = _Site()
        self._rendering: set[asyncio.Future[Any]] = set()

    async def remember(self) -> None:
        """Read what the page will say of the site when nothing can be read."""
        self._site = await self._queries.run(_read_site)

    async def serve(self, django: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        """Send Django's page, unless the database is down or turns out to be meanwhile."""
        try:
            if not self._health.fault:
                for message in await self._health.unless_down(self._page_of(django, scope, receive)):
                    await send(message)
                return
        except DraftlineError:
            pass
        page, headers = _down_page(self._site, self._health.takes_writes)
        await HTMLResponse(page, 503, headers)(scope, receive, send)

    async def _page_of(self, django: ASGIApp, scope: Scope, receive: Receive) -> list[Message]:
        messages: list[Message] = []

        async def keep(message: Message) -> None:
            messages.append(message)

        self._rendering.add(rendering := asyncio.ensure_future(django(scope, receive, keep)))
        rendering.add_done_callback(self._rendering.discard)
        await asyncio.shield(rendering)  # its slot must stay taken for as long as its thread runs
        if messages and messages[0]["status"] == 500:  # it may have met the fault before the probes
            await asyncio.sleep(VERDICT_SECONDS)
        return messages


def _read_site() -> _Site:
    site = profile.read()
    return _Site(site.name, site.support_email, tuple(incidents.unresolved().values_list("message", flat=True)))


@lru_cache(maxsize=2)
def _down_page(site: _Site, takes_calls: bool) -> tuple[str, dict[str, str]]:
    """The page and its headers. Its styles are inside it, because static files too wait for one of Django's slots."""
    styles = "".join(Path(str(finders.find(f"draftline/css/{name}.css"))).read_text() for name in _STYLES)
    digest = base64.b64encode(hashlib.sha256(styles.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{digest}'; img-src data:; base-uri 'none'; frame-ancestors 'none'"
    context = {"profile": site, "takes_calls": takes_calls, "styles": styles}
    headers = {"content-security-policy": policy, "cache-control": "no-store", "retry-after": "5"}
    return render_to_string("draftline/public/down.html", context), headers
