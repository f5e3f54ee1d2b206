"""The one ASGI application: the gateway's routes go to Starlette, and all else to Django."""

import asyncio

from django.core.handlers.asgi import ASGIHandler
from starlette.types import Message, Receive, Scope, Send

from draftline import json_codec
from draftline.errors import DraftlineError, openai_envelope
from draftline.gateway import app as gateway
from draftline.gateway.client import Client, HungUp
from draftline.request_ids import new_request_id

# Django gives each request a thread and a database connection, so this bounds both.
DJANGO_REQUESTS_AT_ONCE = 16
DJANGO_BODY_BYTES = 2 << 20
_API_PREFIXES = ("/v1/", "/api/v1/")


class Application:
    """Django must be set up before this module is imported."""

    def __init__(self) -> None:
        self._gateway = gateway.build()
        self._django = ASGIHandler()
        self._django_slots = asyncio.Semaphore(DJANGO_REQUESTS_AT_ONCE)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._gateway(scope, receive, send)
        scope["request_id"] = request_id = new_request_id()
        if scope["path"].startswith(_API_PREFIXES):
            scope["path"] = scope["path"].rstrip("/")

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", request_id.encode())]
            await send(message)

        app = self._gateway if scope["path"] in gateway.PATHS else self._to_django
        return await app(scope, receive, send_with_id)

    async def _to_django(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The body is read first and the response written last, so that a slow client holds no slot.
        client = Client(scope, receive, send)
        try:
            body = await client.body(DJANGO_BODY_BYTES)
        except HungUp:
            return
        except DraftlineError as error:
            await client.respond(error.status, json_codec.encode(openai_envelope(error)))
            return
        if "content-length" not in client.headers:  # DRF takes a chunked body for an empty one
            scope["headers"] = [*scope["headers"], (b"content-length", b"%d" % len(body))]
        unread: list[Message] = [{"type": "http.request", "body": body}]
        response: list[Message] = []

        async def receive_body() -> Message:
            # Django is never told of a disconnection: it would give up the slot while its thread still ran.
            return unread.pop() if unread else await asyncio.Future()

        async def keep(message: Message) -> None:
            response.append(message)

        async with self._django_slots:
            await self._django(scope, receive_body, keep)  # type: ignore[arg-type]
        for message in response:
            await send(message)
