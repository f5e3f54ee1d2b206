"""ASGI middleware for vLLM's API server."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

from .description import describe
from .keys import accepted_keys, is_authorised
from .rendering import escape_control_tokens

Message = dict[str, Any]
Send = Callable[[Message], Awaitable[None]]

HEALTH_ROUTES = ("/health", "/health_generate")
_REFUSAL = {"error": {"message": "Send the worker's API key as a Bearer token.", "code": "invalid_api_key"}}


class WorkerRoutes:
    """Puts every route but health behind the worker's key, and adds what this engine can do to `/v1/models`.

    vLLM's own key guards only some paths: `/invocations` generates without it. This is also the only hook
    in the API server's process, so it sets up the escaping of control tokens.
    """

    def __init__(self, app: Callable[..., Awaitable[None]]) -> None:
        self._app = app
        self._escapes: bool | None = None

    async def __call__(self, scope: Message, receive: object, send: Send) -> None:
        if self._escapes is None and scope["type"] == "http":  # there is no renderer yet when middleware is made
            state = scope["app"].state
            has_turns = state.vllm_config.model_config.runner_type != "pooling"
            self._escapes = has_turns and escape_control_tokens(state.engine_client.renderer, state.args.chat_template)
        if scope["type"] == "lifespan" or scope["path"] in HEALTH_ROUTES:
            await self._app(scope, receive, send)
        elif not is_authorised(dict(scope["headers"]).get(b"authorization", b""), accepted_keys()):
            await (_respond(send, 401, _REFUSAL) if scope["type"] == "http" else send({"type": "websocket.close"}))
        elif (scope.get("method"), scope["path"]) == ("GET", "/v1/models"):
            await self._list_models(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    async def _list_models(self, scope: Message, receive: object, send: Send) -> None:
        sent: list[Message] = []

        async def keep(message: Message) -> None:
            sent.append(message)

        await self._app(scope, receive, keep)
        start, *parts = sent
        listing = json.loads(b"".join(part.get("body", b"") for part in parts))
        state = scope["app"].state
        for entry in listing.get("data", ()):
            entry.update(describe(state.vllm_config, state.args, bool(getattr(state, "serving_embedding", None))))
            entry["escapes_control_tokens"] = self._escapes
        await _respond(send, start["status"], listing)


async def _respond(send: Send, status: int, content: object) -> None:
    await send({"type": "http.response.start", "status": status, "headers": [(b"content-type", b"application/json")]})
    await send({"type": "http.response.body", "body": json.dumps(content).encode()})
