"""Hands a request to Django, in its lane.

The body is read first and the response is spooled, so that a slow client holds no slot. `transfers.py` does
the same for files.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager, closing, suppress
from io import BytesIO
from typing import IO, Any, NamedTuple

from django.core.handlers.asgi import ASGIHandler, ASGIRequest
from django.http import HttpResponseBadRequest, HttpResponseBase
from starlette.datastructures import MutableHeaders
from starlette.types import Message, Receive, Scope, Send

from draftline.accounts import credentials
from draftline.accounts.models import User
from draftline.core import json_codec
from draftline.core.errors import DraftlineError, openai_envelope
from draftline.core.lanes import Stranger
from draftline.files.downloading import Download
from draftline.gateway.http_sink import HttpSink
from draftline.gateway.sink import HungUp
from draftline.server import access_log, uploaders
from draftline.server.lanes import Lanes
from draftline.server.spool import Spool
from draftline.server.transfers import Transfers

MAX_BODY_BYTES = 2 << 20


class _Received(NamedTuple):
    """What Django gets in place of `receive`, once the body has been read."""

    body: IO[bytes]

    async def __call__(self) -> Message:
        # Django is never told of a disconnection: it would give up the slot while its thread still ran.
        return await asyncio.Future()


class _Handler(ASGIHandler):
    async def read_body(self, receive: _Received) -> IO[bytes]:  # type: ignore[override]
        return receive.body

    def create_request(self, scope: Any, body_file: IO[bytes]) -> Any:
        try:
            return super().create_request(scope, body_file)
        except (LookupError, ValueError):  # as from a parameter in a character set that does not exist
            return None, HttpResponseBadRequest("The Content-Type cannot be read.", content_type="text/plain")

    async def get_response_async(self, request: ASGIRequest) -> HttpResponseBase:  # type: ignore[override]
        response = await super().get_response_async(request)
        # Only a user whom the view has loaded: a query cannot run here.
        users = (vars(request).get(name) for name in ("_cached_user", "user"))
        scope: Any = request.scope
        if user := next((each for each in users if type(each) is User), None):
            scope["owner"] = f"user {user.pk}"
        elif request.path.startswith("/api/v1/fleet/") and response.status_code == 200:
            scope["owner"] = scope["credential"]
        elif "_cached_user" in vars(request):  # its session has ended
            scope["owner"] = None
        if isinstance(response, Download):
            pieces = response.detach()
            if request.method != "HEAD":
                scope["download"] = pieces
        return response


class DjangoApp:
    def __init__(self) -> None:
        self.lanes, self.transfers = Lanes(), Transfers()
        self._django = _Handler()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with closing(HttpSink(scope, receive, send)) as client, closing(Spool()) as spool, suppress(HungUp):
            sending = None
            try:
                async with (
                    self._received(scope, client, receive) as (caller, body),
                    self.lanes.for_request(scope["method"], scope["path"]).slot(caller),
                ):
                    if client.gone().done():
                        return
                    sending = asyncio.create_task(spool.pass_on(send))
                    await self._run(scope, client, body, spool)
                client.keep_until_read(spool.bytes_in_memory)
                if download := scope.pop("download", None):
                    await self.transfers.download(caller, download, scope["download_start"], scope, send)
                else:
                    await sending
            except DraftlineError as error:
                await _refuse(client, error)
            finally:
                if sending:
                    sending.cancel()  # a download that failed must break off, and not look whole

    @asynccontextmanager
    async def _received(
        self, scope: Scope, client: HttpSink, receive: Receive
    ) -> AsyncIterator[tuple[Hashable, IO[bytes]]]:
        """A request's caller, and then its body: on disk if it is an upload of a file, and otherwise in memory."""
        if uploaders.is_upload(scope["method"], scope["path"]):
            organisation_id = await uploaders.organisation_of(scope, client)
            async with self.transfers.upload(organisation_id, client, receive) as body:
                yield organisation_id, body
        else:
            caller = await self._caller(scope, client)
            with BytesIO(await client.body(caller, MAX_BODY_BYTES)) as body:
                yield caller, body

    async def _caller(self, scope: Scope, client: HttpSink) -> Hashable:
        """Whose turn a request takes. A wrong API key is refused here, where that is cheap."""
        if scope["path"].startswith("/v1/") and access_log.route_of(scope["path"]).startswith("/v1/"):
            caller = await scope["state"]["services"].lookups.caller(credentials.hash_from_headers(client.headers))
            scope["owner"] = caller.organisation_id
        owner: Hashable = scope["owner"] or Stranger(scope["client"][0] if scope["client"] else "")
        return owner

    async def _run(self, scope: Scope, client: HttpSink, body: IO[bytes], spool: Spool) -> None:
        # Django reads as much as this says, and the body may have come packed or in chunks.
        MutableHeaders(scope=scope)["content-length"] = str(body.seek(0, os.SEEK_END))
        body.seek(0)

        async def keep(message: Message) -> None:
            if "download" in scope:
                scope.setdefault("download_start", message)
            else:
                await spool.keep(message)

        scope["has_client_left"] = client.gone().done  # a long download asks between its pieces
        await self._django(scope, _Received(body), keep)  # type: ignore[arg-type]


async def _refuse(client: HttpSink, error: DraftlineError) -> None:
    if "text/html" in client.headers.get("accept", ""):
        headers = {**error.headers, "content-type": "text/plain; charset=utf-8"}
        await client.respond(error.status, error.message.encode(), headers)
    else:
        await client.respond(error.status, json_codec.encode(openai_envelope(error)), error.headers)
