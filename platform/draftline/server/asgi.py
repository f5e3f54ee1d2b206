"""The one ASGI application: the gateway's routes go to Starlette, and all else to Django."""

import asyncio
import time
from functools import partial

from starlette.middleware.cors import CORSMiddleware
from starlette.types import Message, Receive, Scope, Send

from draftline.batches import runner
from draftline.core import request_ids
from draftline.gateway import app as gateway
from draftline.gateway import status_page
from draftline.gateway.body_budget import BodyBudget
from draftline.server import access_log
from draftline.server.django_app import DjangoApp
from draftline.server.known_callers import KnownCallers, credential_in
from draftline.server.refusal_pace import RefusalPace
from draftline.usage import idempotency

# Anyone may send Django a body, so those cannot take the memory of prompts.
GATEWAY_BODIES_BYTES = 160 << 20
DJANGO_BODIES_BYTES = 48 << 20
_UNPACED = ("/readyz", status_page.PATH)
_API_PREFIXES = ("/v1/", "/api/v1/")
_HEADERS_FOR_SCRIPTS = [
    *("x-request-id", "request-id", "retry-after", "x-should-retry", idempotency.EARLIER_ID_HEADER),
    *(f"x-ratelimit-{part}-{unit}" for part in ("limit", "remaining", "reset") for unit in ("requests", "tokens")),
]


class Application:
    """Gives each request an id and a log line, and routes it. Django must be set up before this module is imported."""

    def __init__(self) -> None:
        self.is_stopping = False  # it still serves, but sends load balancers and kept connections elsewhere
        self._gateway = gateway.build(partial(runner.running, is_stopping=lambda: self.is_stopping))
        self.django = DjangoApp()
        self.gateway_bodies, self.django_bodies = BodyBudget(GATEWAY_BODIES_BYTES), BodyBudget(DJANGO_BODIES_BYTES)
        self.known, self._refusals = KnownCallers(), RefusalPace()
        # Any page may call the routes that take a key, since they ignore cookies.
        self._route_for_any_origin = CORSMiddleware(
            self._route, ["*"], ["GET", "POST", "DELETE"], ["*"], expose_headers=_HEADERS_FOR_SCRIPTS, max_age=7200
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
        credential = scope["credential"] = credential_in(scope["headers"])
        scope["owner"] = self.known.owner_of(credential)  # Django corrects this once it has checked
        # Anthropic's SDKs look for it under a name of their own.
        id_names = (b"x-request-id", b"request-id") if path.startswith(gateway.ANTHROPIC_PREFIX) else (b"x-request-id",)

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                owner = None if status == 401 else scope["log_fields"].get("organisation") or scope["owner"]
                self.known.note(credential, owner)
                if status >= 400 and path not in _UNPACED and (seconds := self._refusals.wait_for(owner)):
                    scope["discard_body"]()
                    await asyncio.sleep(seconds)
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
            del scope["send_body"], scope["discard_body"]  # which would leave it and its connection to the collector

    async def _route(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_gateways = scope["path"] in gateway.PATHS
        scope["budget"] = self.gateway_bodies if is_gateways else self.django_bodies
        if scope["method"] == "POST" and (call := gateway.CALLS.get(scope["path"])):
            await call(scope, receive, send)
        elif scope["path"] == status_page.PATH:
            await scope["state"]["services"].status_page.serve(self.django, scope, receive, send)
        else:
            await (self._gateway if is_gateways else self.django)(scope, receive, send)
