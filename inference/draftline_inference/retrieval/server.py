"""The routes and the server of a worker that embeds or reranks."""

import asyncio
import gc
import socket
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from draftline_inference.retrieval.batching import CPU_LIMITS, GPU_LIMITS, Batcher
from draftline_inference.retrieval.bodies import EmbeddingsBody, RerankBody, parse_body
from draftline_inference.retrieval.model import Input, RetrievalModel, Row
from draftline_inference.vllm_plugin.draftline_vllm.keys import accepted_keys
from draftline_inference.worker.async_engine import MAX_REQUESTS
from draftline_inference.worker.errors import ApiError, other_model, overloaded, too_large
from draftline_inference.worker.intake import MAX_BODY_BYTES
from draftline_inference.worker.serving import Keys, ModelApp, Server, WhileConnected

_INPUTS_A_TURN = 32  # at the tokeniser, so that a small request does not wait for all of a large one
_CHARACTERS_A_TOKEN = 32  # far more than any ordinary text has


class RetrievalApp(ModelApp):
    def __init__(self, model: RetrievalModel, batcher: Batcher, name: str, keys: Keys) -> None:
        path = "/v1/rerank" if model.kind == "rerank" else "/v1/embeddings"
        super().__init__(name, keys, [Route(path, self.answer, methods=["POST"])])
        self._model, self._batcher = model, batcher
        self._tokenizer = ThreadPoolExecutor(1, "tokenizer")  # the library's is not safe in two threads
        self._open_requests = 0

    async def health(self, _: Request) -> Response:
        return JSONResponse({"status": "ok", "device": str(self._model.device), "drafter": None})

    def describe(self) -> dict[str, Any]:
        model = self._model
        return {
            "kind": model.kind,
            "max_model_len": model.context_length,
            **({"dimensions": model.dimensions} if model.kind == "embedding" else {}),
            "quantization": model.weights_type,
            "drafter": None,
            "supported_parameters": ["dimensions"] if model.cuts and model.kind == "embedding" else [],
        }

    def figures(self) -> dict[str, float]:
        return {
            "num_requests_running": self._batcher.running,
            "num_requests_waiting": self._open_requests - self._batcher.running,
            "prompt_tokens_total": self._batcher.tokens,
            "iteration_tokens_total_count": self._batcher.passes,
        }

    async def answer(self, request: Request) -> Response:
        self._authorise(request)
        content = bytearray()
        async for piece in request.stream():
            content += piece
            if len(content) > MAX_BODY_BYTES:
                raise too_large()
        body = parse_body(content, RerankBody) if self._model.kind == "rerank" else parse_body(content, EmbeddingsBody)
        if body.model not in (None, self._name):
            raise other_model(self._name)
        inputs = body.inputs(self._model)

        async def respond(scope: Scope, receive: Receive, send: Send) -> None:
            if self._open_requests >= MAX_REQUESTS + self._batcher.running:
                raise overloaded()
            self._open_requests += 1
            try:
                rows = await self._tokenize(inputs)
                outputs = await self._batcher.run(rows)
            finally:
                self._open_requests -= 1
            tokens = sum(row.length for row in rows)
            usage = {"prompt_tokens": tokens, "total_tokens": tokens}
            answer = msgspec.json.encode({"model": self._name, **body.answer(outputs), "usage": usage})
            await Response(answer, media_type="application/json")(scope, receive, send)

        return WhileConnected(respond)

    async def _tokenize(self, inputs: Sequence[Input]) -> list[Row]:
        loop, rows = asyncio.get_running_loop(), []
        for start in range(0, len(inputs), _INPUTS_A_TURN):
            some = inputs[start : start + _INPUTS_A_TURN]
            rows += await loop.run_in_executor(self._tokenizer, _rows_that_fit, self._model, some)
        return rows


def _rows_that_fit(model: RetrievalModel, inputs: Sequence[Input]) -> list[Row]:
    # Megabytes take seconds to tokenise, and the beginning of such a text is enough to refuse it.
    most = _CHARACTERS_A_TOKEN * model.context_length
    for each in inputs:
        beginning = each[:most] if isinstance(each, str) else (each[0][:most], each[1][:most])
        if beginning != each and model.tokenize([beginning])[0].length > model.context_length:
            raise _too_long(model, "more")
    rows = model.tokenize(inputs)
    if (longest := max(row.length for row in rows)) > model.context_length:
        raise _too_long(model, f"{longest} tokens")
    return rows


def _too_long(model: RetrievalModel, size: str) -> ApiError:
    what, param = ("a document with the query", "documents") if model.kind == "rerank" else ("an input", "input")
    message = (
        f"This model's maximum context length is {model.context_length} tokens. However, {what} has {size}. "
        "Shorten it, or split it."
    )
    return ApiError(400, "context_length_exceeded", message, param)


class RetrievalServer(Server):
    def __init__(self, model: RetrievalModel, name: str, max_concurrency: int, keys: Keys) -> None:
        self._batcher = Batcher(model.run, CPU_LIMITS if model.device.type == "cpu" else GPU_LIMITS, max_concurrency)
        super().__init__(RetrievalApp(model, self._batcher, name, keys))

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._batcher.stop()  # first, or uvicorn would wait for large requests to end
        await super().shutdown(sockets)


def serve(model: RetrievalModel, listener: socket.socket, name: str, max_concurrency: int) -> None:
    gc.freeze()  # a full collection would otherwise visit all of torch's and transformers' objects
    asyncio.run(RetrievalServer(model, name, max_concurrency, accepted_keys).serve_on(listener))
