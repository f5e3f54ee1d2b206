"""The gateway's one client for all workers. It speaks the subset of vLLM's protocol in docs/architecture.md."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Annotated, Any

import aiohttp
import msgspec

from draftline.errors import DraftlineError, unavailable
from draftline.fleet.probe import worker_headers
from draftline.gateway.catalogue import Route
from draftline.gateway.messages import Event, Request, Speculation
from draftline_billing.prices import Tokens

CONNECT_SECONDS = 5
SILENCE_SECONDS = 300  # nothing comes during prefill, which on a busy CPU can take minutes
QUESTION_SECONDS = 10
KEEP_ALIVE_SECONDS = 3  # under the 5 s after which uvicorn, and so vLLM, closes an idle connection
MAX_LINE_BYTES = 1 << 20
MAX_ERROR_BYTES = 1 << 16

logger = logging.getLogger(__name__)
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]


class WorkerFailed(DraftlineError):
    def __init__(self, route: Route, cause: str, *, reached: bool = True) -> None:
        super().__init__(
            "The worker failed before it finished. You were not charged. Try again.", status=502, code="worker_failed"
        )
        self.reached = reached
        logger.warning("The worker %s %s.", route.url, cause)


class _Delta(msgspec.Struct):
    content: str | None = None


class _Choice(msgspec.Struct):
    delta: _Delta | None = None
    finish_reason: str | None = None


class _PromptDetails(msgspec.Struct):
    cached_tokens: _Count | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: _Count
    completion_tokens: _Count | None = None
    prompt_tokens_details: _PromptDetails | None = None


class _Speculation(msgspec.Struct):
    num_spec_steps: _Count
    num_draft_tokens: _Count
    num_accepted_draft_tokens: _Count


class _Metrics(msgspec.Struct):
    speculative_decoding: _Speculation | None = None


class _Chunk(msgspec.Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    metrics: _Metrics | None = None
    error: Any = None


class _Tokenized(msgspec.Struct):
    count: _Count


_decode_chunk = msgspec.json.Decoder(_Chunk).decode


class Workers:
    def __init__(self) -> None:
        self.late_counters: set[str] = set()  # the addresses whose text last came without counts
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=SILENCE_SECONDS),
            headers={"content-type": "application/json", **worker_headers()},
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def close(self) -> None:
        await self._session.close()

    async def is_healthy(self, url: str) -> bool:
        with suppress(aiohttp.ClientError, TimeoutError):
            async with asyncio.timeout(CONNECT_SECONDS), self._session.get(f"{url}/health", allow_redirects=False) as r:
                return r.status == 200
        return False

    async def count_prompt(self, route: Route, request: Request) -> int | None:
        """The prompt's length in tokens, or None from a worker that cannot count."""
        body = msgspec.json.encode({"model": route.served_model, "messages": request.messages})
        try:
            async with asyncio.timeout(QUESTION_SECONDS), self._post(route, "/tokenize", body) as response:
                answer = await response.read()
            if response.status == 400:
                refusal = _refusal(route, 400, _error_of(answer))
                if refusal.code == "context_length_exceeded":
                    raise refusal
            return msgspec.json.decode(answer, type=_Tokenized).count
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _broken(route, error) from None

    async def generate(
        self, route: Route, request: Request, *, max_tokens: int | None, cache_salt: str
    ) -> AsyncGenerator[list[Event]]:
        """Yield the events that arrive together. Closing this closes the connection, which stops the worker."""
        body = msgspec.json.encode(_fields(route, request, max_tokens, cache_salt))
        try:
            async with self._post(route, "/v1/chat/completions", body) as response:
                if response.status != 200:
                    raise _refusal(route, response.status, _error_of(await response.content.read(MAX_ERROR_BYTES)))
                unfinished = b""
                async for data in response.content.iter_any():
                    *lines, unfinished = (unfinished + data).split(b"\n")
                    if len(unfinished) > MAX_LINE_BYTES:
                        raise WorkerFailed(route, "sent an endless line")
                    events, end = _parse(route, lines)
                    if spoken := next((event for event in events if event.text), None):
                        (self.late_counters.discard if spoken.tokens else self.late_counters.add)(route.url)
                    if events:
                        yield events
                    if isinstance(end, DraftlineError):
                        raise end
                    if end:
                        await _read_to_the_end(response)
                        return
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _broken(route, error) from None

    def _post(self, route: Route, path: str, body: bytes) -> Any:
        return self._session.post(route.url + path, data=body, allow_redirects=False)


def _fields(route: Route, request: Request, max_tokens: int | None, cache_salt: str) -> dict[str, Any]:
    """Built field by field, as vLLM also takes fields that only its operator should set."""
    optional = {
        "max_tokens": max_tokens,
        "stop": request.stop,
        "speculation": {"mode": "off"} if request.speculation_off else None,
    }
    return {
        "model": route.served_model,
        "messages": request.messages,
        "stream": True,
        "stream_options": {"include_usage": True, "continuous_usage_stats": True},
        "cache_salt": cache_salt,
        **request.sampling,
        **{name: value for name, value in optional.items() if value},
    }


def _parse(route: Route, lines: list[bytes]) -> tuple[list[Event], DraftlineError | bool]:
    """The lines' events, and what came after them: an error, the end of the stream (True), or neither."""
    events: list[Event] = []
    for line in lines:
        if not line.startswith(b"data:"):
            continue
        data = line[5:].strip()
        if data == b"[DONE]":
            return events, True
        try:
            chunk = _decode_chunk(data)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return events, WorkerFailed(route, "sent a chunk that cannot be read")
        if chunk.error is not None:
            error = _error_of(data)
            return events, _refusal(route, 400 if error.get("code") == 400 else 500, error)
        events.append(_event(chunk))
    return events, False


def _event(chunk: _Chunk) -> Event:
    choice = chunk.choices[0] if chunk.choices else _Choice()
    tokens = speculation = None
    if usage := chunk.usage:
        cached = (usage.prompt_tokens_details and usage.prompt_tokens_details.cached_tokens) or 0
        tokens = Tokens(usage.prompt_tokens, usage.completion_tokens or 0, min(cached, usage.prompt_tokens))
    if figures := chunk.metrics and chunk.metrics.speculative_decoding:
        speculation = Speculation(figures.num_spec_steps, figures.num_draft_tokens, figures.num_accepted_draft_tokens)
    return Event((choice.delta and choice.delta.content) or "", choice.finish_reason or "", tokens, speculation)


async def _read_to_the_end(response: aiohttp.ClientResponse) -> None:
    """So that the connection can be used again."""
    with suppress(aiohttp.ClientError, TimeoutError):
        async with asyncio.timeout(0.05):
            await response.content.readany()


def _error_of(body: bytes) -> dict[str, Any]:
    try:
        envelope = msgspec.json.decode(body, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return {}
    error = envelope.get("error", envelope)
    return error if isinstance(error, dict) else {"message": error}


def _refusal(route: Route, status: int, error: dict[str, Any]) -> DraftlineError:
    if status in (429, 503):
        return unavailable("The worker is overloaded.")
    if status not in (400, 413, 422):
        # Only the status is logged: a worker's message may quote the prompt.
        return WorkerFailed(route, f"answered with the error {status}")
    message = str(error.get("message") or "The worker refused the request.")[:1000]
    param = error["param"] if isinstance(error.get("param"), str) else None
    if error.get("code") == "context_length_exceeded" or "maximum context length" in message:
        return DraftlineError(message, code="context_length_exceeded", param="messages")
    code = "unsupported_parameter" if error.get("code") == "unsupported_parameter" else "invalid_request"
    return DraftlineError(message, code=code, param=param)


def _broken(route: Route, error: Exception) -> WorkerFailed:
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
        return WorkerFailed(route, "cannot be reached", reached=False)
    return WorkerFailed(route, f"broke off ({type(error).__name__})")
