"""Reads requests and turns them into jobs, without holding up the event loop, the decoding thread or other callers."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

import msgspec

from draftline_inference.core.threads import lower_priority
from draftline_inference.text.text_model import TextModel
from draftline_inference.worker.bodies import CompletionBody, parse_body
from draftline_inference.worker.errors import ApiError, invalid, other_model, too_large
from draftline_inference.worker.job import CompletionJob, make_job
from draftline_inference.worker.large_bodies import LargeBodies
from draftline_inference.worker.prompting import tokenize_prompts

MAX_BODY_BYTES = 16 * 2**20
MAX_BODY_MARKS = 1_000_000  # quotes and opening brackets. Each may become an object of a hundred bytes.
LARGE_BYTES = 64 * 2**10  # a larger body goes to the child process
HUGE_BYTES = 2**20  # larger ones are read one at a time
READ_SECONDS = 30  # for a huge body, once it has its turn
_THREADS = 8

Result = TypeVar("Result")


class Intake:
    def __init__(self, model: TextModel, name: str) -> None:
        self._model, self._name = model, name
        self._threads = ThreadPoolExecutor(_THREADS, "intake", lower_priority)
        self._large = LargeBodies(model)
        self._huge = asyncio.Lock()
        self._turns: WeakValueDictionary[tuple[str | None, bool], asyncio.Lock] = WeakValueDictionary()

    async def job(self, pieces: AsyncIterator[bytes], chat: bool) -> CompletionJob:
        return await self._prepare(pieces, partial(_job, chat=chat))

    async def count(self, pieces: AsyncIterator[bytes]) -> bytes:
        """The answer of `/tokenize`, as JSON."""
        return await self._prepare(pieces, _count)

    def close(self) -> None:
        self._large.close()
        self._threads.shutdown(cancel_futures=True)

    async def _prepare(
        self, pieces: AsyncIterator[bytes], work: Callable[[CompletionBody, TextModel], Result]
    ) -> Result:
        async with self._reading(pieces) as content:
            if len(content) > LARGE_BYTES:
                return await self._large.run(partial(_parse_and, work, self._name), content)
        loop = asyncio.get_running_loop()
        body = await loop.run_in_executor(self._threads, _parse, content, self._name)
        # A caller has one thread for prompts, and one for schemas, of which even a small one can take seconds.
        async with self._turns.setdefault((body.cache_salt, bool(body.tools or body.response_format)), asyncio.Lock()):
            return await loop.run_in_executor(self._threads, work, body, self._model)

    @asynccontextmanager
    async def _reading(self, pieces: AsyncIterator[bytes]) -> AsyncIterator[bytearray]:
        content = bytearray()
        async with AsyncExitStack() as turn:
            try:
                async with asyncio.timeout(None) as deadline:
                    async for piece in pieces:
                        content += piece
                        if len(content) > MAX_BODY_BYTES:
                            raise too_large()
                        if len(content) > HUGE_BYTES and deadline.when() is None:
                            await turn.enter_async_context(self._huge)
                            deadline.reschedule(asyncio.get_running_loop().time() + READ_SECONDS)
                yield content
            except TimeoutError:
                raise ApiError(408, "invalid_request", "The request body came too slowly. Send it again.") from None
            finally:
                if len(content) > LARGE_BYTES:
                    content.clear()  # an error's traceback would keep it until the next full collection


def _parse(content: bytearray, name: str) -> CompletionBody:
    if len(content) > MAX_BODY_MARKS and sum(map(content.count, b'"[{')) > MAX_BODY_MARKS:
        raise ApiError(413, "request_too_large", "The request body has over a million quotes and brackets. Send less.")
    body = parse_body(content)
    if body.model not in (None, name):
        raise other_model(name)
    return body


def _parse_and(
    work: Callable[[CompletionBody, TextModel], Result], name: str, content: bytearray, model: TextModel
) -> Result:
    return work(_parse(content, name), model)


def _job(body: CompletionBody, model: TextModel, chat: bool) -> CompletionJob:
    return make_job(body, tokenize_prompts(body, model, chat), model, chat)


def _count(body: CompletionBody, model: TextModel) -> bytes:
    prompts = tokenize_prompts(body, model, body.messages is not None)
    if len(prompts) > 1:
        raise invalid("`/tokenize` counts one prompt. Send them one at a time.", "prompt")
    tokens = list(prompts[0].tokens)
    return msgspec.json.encode({"count": len(tokens), "max_model_len": model.context_length, "tokens": tokens})
