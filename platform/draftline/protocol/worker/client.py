"""The HTTP client for workers. One serves a whole process."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, closing, suppress
from functools import partial
from typing import Annotated

import aiohttp
import msgspec
from aiohttp import StreamReader

from draftline.core import json_codec
from draftline.core.errors import ContextExceeded, DraftlineError
from draftline.protocol.types import Json, Message, Request, StreamEvent, Text
from draftline.protocol.worker import bodies
from draftline.protocol.worker.errors import WorkerBusy, WorkerFailed, broken, needs_its_drafter, refusal
from draftline.protocol.worker.reader import ChunkReader
from draftline.protocol.worker.upstream import KEY_REFUSALS, Upstream, is_from_llama_cpp, worker_headers

CONNECT_SECONDS = 4  # under the silence after which a stream's status is committed
TEST_SECONDS = 30
QUESTION_SECONDS = 10
KEEP_ALIVE_SECONDS = 3  # under the 5 s after which uvicorn, and so vLLM, closes an idle connection
MAX_ERROR_BYTES = 1 << 16
READ_BUFFER_BYTES = 1 << 16  # twice this is the most that waits here for a slow reader


class _Tokenized(msgspec.Struct):
    count: Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]


class _TokenIds(msgspec.Struct):
    tokens: list[int]


class _Templated(msgspec.Struct):
    prompt: str


class WorkerClient:
    def __init__(self, current_keys: Callable[[Upstream], Awaitable[list[str]]]) -> None:
        """`current_keys` gives the keys that a worker may take now. It is asked when one refuses its key."""
        self._current_keys = current_keys
        self.late_counters: set[str] = set()  # the addresses whose text last came without counts
        self._llama_cpp: dict[str, bool] = {}  # by address, as its last answer said
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
            headers={"content-type": "application/json"},
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=READ_BUFFER_BYTES,
        )

    async def aclose(self) -> None:
        await self._session.close()

    async def is_alive(self, url: str, path: str = "/health") -> bool | None:
        """Whether a worker passes its health check, or None if it does not answer in time. A 404 passes."""
        try:
            async with asyncio.timeout(CONNECT_SECONDS), self._session.get(url + path, allow_redirects=False) as r:
                return bool(r.status < 500)
        except TimeoutError:
            return None
        except aiohttp.ClientError:
            return False

    async def can_complete(self, upstream: Upstream) -> bool:
        """Whether a worker can generate one token."""
        request = Request(model=upstream.served_model, messages=[Message("user", (Text("Hello"),))])
        fields = bodies.generation(request, bodies.prompts(request, ""), "probe") | {"max_tokens": 1}
        try:
            async with asyncio.timeout(TEST_SECONDS), aclosing(self.generate(upstream, request, fields)) as batches:
                async for events in batches:
                    if any(event.finish_reason in ("stop", "length") for event in events):
                        return True
        except DraftlineError as error:
            return error.status == 400  # as from a model that has no chat template
        except TimeoutError:
            pass
        return False

    async def check_alive(self, upstream: Upstream) -> None:
        """Raises WorkerFailed unless the engine runs. vLLM's /health alone passes while its engine hangs."""
        if not (await self.is_alive(upstream.url) and await self.is_alive(upstream.url, "/health_generate")):
            raise WorkerFailed(upstream, "does not answer", reached=False)

    async def count_prompt(self, upstream: Upstream, prompt: Json) -> int | None:
        """The prompt's length in tokens, or None from a worker that cannot count."""
        try:
            if await self._is_llama_cpp(upstream):
                return await self._count_with_llama_cpp(upstream, prompt)
            async with asyncio.timeout(QUESTION_SECONDS), await self.post(upstream, "/tokenize", prompt) as response:
                answer = await response.read()
            if response.status == 400 and isinstance(error := refusal(upstream, 400, answer), ContextExceeded):
                raise error
            return msgspec.json.decode(answer, type=_Tokenized).count
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise broken(upstream, error) from None

    async def generate(self, upstream: Upstream, request: Request, fields: Json) -> AsyncGenerator[list[StreamEvent]]:
        """Yield the events that arrive together. Closing this closes the connection, which stops the worker."""
        path = "/v1/completions" if request.prompts else "/v1/chat/completions"
        reader, has_spoken = ChunkReader(upstream, request), False
        # This worker may have come, or been restarted with a drafter, since the request was let in.
        must_not_draft = request.speculation_off and not upstream.can_switch_drafts_off
        if must_not_draft and upstream.may_draft:
            raise needs_its_drafter(request.model)
        try:
            async with asyncio.timeout(upstream.silence_seconds):
                if await self._is_llama_cpp(upstream):
                    fields = bodies.for_llama_cpp(fields, keep_caches_apart=upstream.keeps_caches_apart)
                response = await self.post(upstream, path, fields)
            self._note_server(upstream.url, response)
            async with response:
                with closing(WatchedBody(response.content, upstream.silence_seconds)) as body:
                    if response.status != 200:
                        raise refusal(upstream, response.status, await body.read_up_to(MAX_ERROR_BYTES))
                    while not reader.is_done:
                        events = reader.read(await body.read())
                        if must_not_draft and any(each.speculation and each.speculation.drafted for each in events):
                            raise needs_its_drafter(request.model)
                        if not has_spoken and (spoken := next((event for event in events if event.size), None)):
                            has_spoken = True
                            is_counted = spoken.tokens and (spoken.tokens.completion or request.echo)
                            (self.late_counters.discard if is_counted else self.late_counters.add)(upstream.url)
                        if events:
                            yield events
                        if reader.error:
                            raise reader.error
                await _read_to_the_end(response)
        except DraftlineError as error:
            raise (WorkerBusy(error) if error.status == 503 else error) from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise broken(upstream, error) from None

    async def _is_llama_cpp(self, upstream: Upstream) -> bool:
        if upstream.url not in self._llama_cpp:
            async with asyncio.timeout(QUESTION_SECONDS):
                async with self._session.get(f"{upstream.url}/health", allow_redirects=False) as response:
                    self._note_server(upstream.url, response)
        return self._llama_cpp[upstream.url]

    def _note_server(self, url: str, response: aiohttp.ClientResponse) -> None:
        self._llama_cpp[url] = is_from_llama_cpp(response)

    async def _count_with_llama_cpp(self, upstream: Upstream, prompt: Json) -> int:
        """Count a prompt's tokens with llama.cpp. Its /tokenize takes only text, and finds none in any other field."""
        async with asyncio.timeout(QUESTION_SECONDS):
            if (text := prompt.get("prompt")) is None:
                async with await self.post(upstream, "/apply-template", prompt) as response:
                    text = msgspec.json.decode(await response.read(), type=_Templated).prompt
            async with await self.post(upstream, "/tokenize", {"content": text, "add_special": True}) as response:
                return len(msgspec.json.decode(await response.read(), type=_TokenIds).tokens)

    async def post(self, upstream: Upstream, path: str, fields: Json) -> aiohttp.ClientResponse:
        """POST to a worker. In a key rotation it may refuse the key that we have, and is then asked with the other."""
        body = json_codec.encode({"model": upstream.served_model, **fields})
        send = partial(self._session.post, upstream.url + path, data=body, allow_redirects=False)
        response = await send(headers=worker_headers(upstream.key))
        if response.status in KEY_REFUSALS:
            for key in await self._current_keys(upstream):
                if key != upstream.key and response.status in KEY_REFUSALS:
                    response.release()
                    response = await send(headers=worker_headers(key))
        return response


async def _read_to_the_end(response: aiohttp.ClientResponse) -> None:
    """Read what follows `[DONE]`, so that the connection can be used again."""
    if not response.content.at_eof():
        with suppress(aiohttp.ClientError, TimeoutError):
            async with asyncio.timeout(0.05):
                await response.content.readany()


class WatchedBody:
    """A response's body, whose reads time out. aiohttp's own time-out would cost a new timer for each chunk."""

    def __init__(self, content: StreamReader, seconds: float) -> None:
        self._content, self._seconds = content, seconds
        self._waiting_since: float | None = None
        self._timer = asyncio.get_running_loop().call_later(seconds, self._check)

    async def read(self) -> bytes:
        """Whatever has come, or nothing at the end."""
        self._waiting_since = time.monotonic()
        data = await self._content.readany()
        self._waiting_since = None
        return data

    async def read_up_to(self, limit_bytes: int) -> bytes:
        body = b""
        while len(body) < limit_bytes and (data := await self.read()):
            body += data
        return body[:limit_bytes]

    def close(self) -> None:
        self._timer.cancel()

    def _check(self) -> None:
        waited = 0 if self._waiting_since is None else time.monotonic() - self._waiting_since
        if waited >= self._seconds:
            self._content.set_exception(TimeoutError())
        else:
            self._timer = asyncio.get_running_loop().call_later(self._seconds - waited, self._check)
