"""The HTTP client for workers. One serves a whole process."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Annotated

import msgspec

from draftline.core import json_codec
from draftline.core.errors import ContextExceeded, DraftlineError
from draftline.protocol.types import GENERATION, Json, Message, Request, StreamEvent, Text
from draftline.protocol.worker import bodies, retrieval
from draftline.protocol.worker.connections import Connections, HttpError, Response
from draftline.protocol.worker.errors import WorkerBusy, WorkerFailed, broken, needs_its_drafter, refusal
from draftline.protocol.worker.reader import ChunkReader
from draftline.protocol.worker.upstream import KEY_REFUSALS, Upstream, is_from_llama_cpp

HEALTH_SECONDS = 4
TEST_SECONDS = 30
QUESTION_SECONDS = 10
MAX_ERROR_BYTES = 1 << 16
MAX_ANSWER_BYTES = 1 << 27  # /tokenize lists each of a prompt's tokens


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
        self.counts_as_it_goes: dict[str, bool] = {}  # by address: whether its last text came with counts
        self._llama_cpp: dict[str, bool] = {}  # by address, as its last answer said
        self._connections = Connections()

    async def aclose(self) -> None:
        self._connections.close()

    async def is_alive(self, url: str, path: str = "/health") -> bool | None:
        """Whether a worker passes its health check, or None if it does not answer in time. A 404 passes."""
        try:
            async with asyncio.timeout(HEALTH_SECONDS):
                with await self._connections.request(url, path, QUESTION_SECONDS) as response:
                    return response.status < 500
        except TimeoutError:
            return None
        except HttpError:
            return False

    async def can_complete(self, upstream: Upstream) -> bool:
        """Whether a worker can generate one token, or embed or score one word."""
        try:
            async with asyncio.timeout(TEST_SECONDS):
                if upstream.kind == GENERATION:
                    return await self._generates_a_token(upstream)
                return bool(await self.encode(upstream, retrieval.probe_body(upstream.kind, "Hello")))
        except DraftlineError as error:
            return error.status == 400  # as from a model that has no chat template
        except TimeoutError:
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
            async with asyncio.timeout(QUESTION_SECONDS):
                status, answer = await self._ask(upstream, "/tokenize", prompt)
            if status == 400 and isinstance(error := refusal(upstream, 400, answer), ContextExceeded):
                raise error
            return msgspec.json.decode(answer, type=_Tokenized).count
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None
        except (HttpError, TimeoutError) as error:
            raise broken(upstream, error) from None

    async def generate(
        self, upstream: Upstream, request: Request, fields: Json, traceparent: str = ""
    ) -> AsyncGenerator[list[StreamEvent]]:
        """Yield the events that arrive together. Closing this closes the connection, which stops the worker."""
        path = "/v1/completions" if request.prompts else "/v1/chat/completions"
        reader, has_spoken = ChunkReader(upstream, request), False
        # This worker may have come, or been restarted with a drafter, since the request was let in.
        must_not_draft = request.speculation_off and not upstream.can_switch_drafts_off
        if must_not_draft and upstream.may_draft:
            raise needs_its_drafter(request.model)
        try:
            if await self._is_llama_cpp(upstream):
                fields = bodies.for_llama_cpp(fields, keep_caches_apart=upstream.keeps_caches_apart)
            with await self._post(upstream, path, fields, upstream.silence_seconds, traceparent) as response:
                self._llama_cpp[upstream.url] = is_from_llama_cpp(response.headers)
                if response.status != 200:
                    raise refusal(upstream, response.status, await response.read_up_to(MAX_ERROR_BYTES))
                while not reader.is_done:
                    events = reader.read(await response.read())
                    if must_not_draft and any(each.speculation and each.speculation.drafted for each in events):
                        raise needs_its_drafter(request.model)
                    if not has_spoken and (spoken := next((event for event in events if event.size), None)):
                        has_spoken = True
                        is_counted = spoken.tokens and (spoken.tokens.completion or request.echo)
                        self.counts_as_it_goes[upstream.url] = bool(is_counted)
                    if events:
                        yield events
                    if reader.error:
                        raise reader.error
                response.abandon()
        except DraftlineError as error:
            raise (WorkerBusy(error) if error.status == 503 else error) from None
        except (HttpError, TimeoutError) as error:
            raise broken(upstream, error) from None

    async def encode(self, upstream: Upstream, fields: Json, traceparent: str = "") -> bytes:
        """The answer of a worker that embeds or reranks. Cancelling this closes the connection."""
        path = retrieval.PATHS[upstream.kind]
        try:
            with await self._post(upstream, path, fields, upstream.silence_seconds, traceparent) as response:
                if response.status == 200:
                    return await response.read_up_to(MAX_ANSWER_BYTES)
                error = refusal(upstream, response.status, await response.read_up_to(MAX_ERROR_BYTES))
        except (HttpError, TimeoutError) as failure:
            raise broken(upstream, failure) from None
        raise WorkerBusy(error) if error.status == 503 else error

    async def _generates_a_token(self, upstream: Upstream) -> bool:
        request = Request(model=upstream.served_model, messages=[Message("user", (Text("Hello"),))])
        fields = bodies.generation(request, bodies.prompts(request, ""), "probe") | {"max_tokens": 1}
        async with aclosing(self.generate(upstream, request, fields)) as batches:
            async for events in batches:
                if any(event.finish_reason in ("stop", "length") for event in events):
                    return True
        return False

    async def _is_llama_cpp(self, upstream: Upstream) -> bool:
        if upstream.url not in self._llama_cpp:
            seconds = min(QUESTION_SECONDS, upstream.silence_seconds)
            with await self._connections.request(upstream.url, "/health", seconds) as response:
                self._llama_cpp[upstream.url] = is_from_llama_cpp(response.headers)
        return self._llama_cpp[upstream.url]

    async def _count_with_llama_cpp(self, upstream: Upstream, prompt: Json) -> int | None:
        """Count a prompt's tokens with llama.cpp. Its /tokenize takes only text, and finds none in any other field."""
        async with asyncio.timeout(QUESTION_SECONDS):
            if (text := prompt.get("prompt")) is None:
                _, answer = await self._ask(upstream, "/apply-template", prompt)
                text = msgspec.json.decode(answer, type=_Templated).prompt
                if "<__media" in text:  # its mark for an image, whose tokens it does not count
                    return None
            _, answer = await self._ask(upstream, "/tokenize", {"content": text, "add_special": True})
            return len(msgspec.json.decode(answer, type=_TokenIds).tokens)

    async def _ask(self, upstream: Upstream, path: str, fields: Json) -> tuple[int, bytes]:
        with await self._post(upstream, path, fields, QUESTION_SECONDS) as response:
            return response.status, await response.read_up_to(MAX_ANSWER_BYTES)

    async def _post(
        self, upstream: Upstream, path: str, fields: Json, seconds: float, traceparent: str = ""
    ) -> Response:
        """POST to a worker. In a key rotation it may refuse the key that we have, and is then asked with the other."""
        body = json_codec.encode({"model": upstream.served_model, **fields})
        response = await self._connections.request(upstream.url, path, seconds, body, upstream.key, traceparent)
        if response.status in KEY_REFUSALS:
            response.abandon()
            for key in await self._current_keys(upstream):
                if key != upstream.key and response.status in KEY_REFUSALS:
                    response.abandon()
                    response = await self._connections.request(upstream.url, path, seconds, body, key, traceparent)
        return response
