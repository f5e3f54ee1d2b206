"""The one ASGI application: the gateway's routes go to Starlette, and all else to Django."""

import asyncio
import time
from contextlib import closing

from django.core.handlers.asgi import ASGIHandler
from starlette.datastructures import MutableHeaders
from starlette.middleware.cors import CORSMiddleware
from starlette.types import Message, Receive, Scope, Send

from draftline.core import json_codec, request_ids
from draftline.core.errors import DraftlineError, openai_envelope
from draftline.gateway import app as gateway
from draftline.gateway.http_sink import HttpSink
from draftline.gateway.sink import HungUp
from draftline.server import access_log
from draftline.server.spool import Spool

# Django gives each request a thread and a database connection, so this bounds both.
DJANGO_REQUESTS_AT_ONCE = 16
DJANGO_BODY_BYTES = 2 << 20
_API_PREFIXES = ("/v1/", "/api/v1/")
_HEADERS_FOR_SCRIPTS = [
    *("x-request-id", "request-id", "retry-after"),
    *(f"x-ratelimit-{part}-{unit}" for part in ("limit", "remaining", "reset") for unit in ("requests", "tokens")),
]


class Application:
    """Gives each request an id and a log line, and routes it. Django must be set up before this module is imported."""

    def __init__(self) -> None:
        self.is_stopping = False  # it still serves, but sends load balancers and kept connections elsewhere
        self._gateway = gateway.build()
        self._django = ASGIHandler()
        self._django_slots = asyncio.Semaphore(DJANGO_REQUESTS_AT_ONCE)
        # Any page may call the routes that take a key, since they ignore cookies.
        self._route_for_any_origin = CORSMiddleware(
            self._route, ["*"], ["GET", "POST"], ["*"], expose_headers=_HEADERS_FOR_SCRIPTS, max_age=7200
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._gateway(scope, receive, send)
        started, status = time.perf_counter(), access_log.CLIENT_LEFT
        request_id = request_ids.new_request_id()
        request_ids.current.set(request_id)
        # Clients join a base URL that ends in a slash to a path that begins with one.
        tidy = "/" + "/".join(filter(None, scope["path"].split("/")))
        path = tidy if tidy.startswith(_API_PREFIXES) else scope["path"]
        # Only a response's start is changed on its way out, so a stream's chunks can go straight to the server.
        scope.update(path=path, request_id=request_id, log_fields={}, send_body=send, is_stopping=self.is_stopping)
        # Anthropic's SDKs look for it under a name of their own.
        id_names = (b"x-request-id", b"request-id") if path.startswith(gateway.ANTHROPIC_PREFIX) else (b"x-request-id",)

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), *((name, request_id.encode()) for name in id_names)]
                if self.is_stopping:
                    message["headers"].append((b"connection", b"close"))
            await send(message)

        app = self._route_for_any_origin if path.startswith("/v1/") else self._route
        try:
            return await app(scope, receive, send_with_id)
        finally:
            route = path if path in gateway.PATHS else access_log.route_of(path)
            access_log.record(scope, route, status, time.perf_counter() - started)

    async def _route(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._gateway if scope["path"] in gateway.PATHS else self._to_django)(scope, receive, send)

    async def _to_django(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The body is read first and the response spooled, so that a slow client holds no slot.
        client = HttpSink(scope, receive, send)
        try:
            body = await client.body(DJANGO_BODY_BYTES)
        except HungUp:
            return
        except DraftlineError as error:
            await client.respond(error.status, json_codec.encode(openai_envelope(error)))
            return
        # Django reads as much as this says, and the body may have come packed or in chunks.
        MutableHeaders(scope=scope)["content-length"] = str(len(body))
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive_body() -> Message:
            # Django is never told of a disconnection: it would give up the slot while its thread still ran.
            return unread.pop() if unread else await asyncio.Future()

        scope["has_client_left"] = lambda: client.gone().done()  # a long download asks between its pieces
        with closing(Spool()) as spool, closing(client):
            sending = asyncio.create_task(spool.pass_on(send))
            try:
                async with self._django_slots:
                    await self._django(scope, receive_body, spool.keep)  # type: ignore[arg-type]
                await sending
            finally:
                sending.cancel()  # a download that failed must break off, and not look whole
