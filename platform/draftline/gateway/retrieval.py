"""The operations that embed texts and that rerank them. Both are charged for their input alone.

A worker is sent the texts in parts, the longest first. So a text that is too long is found before much work is done,
texts of one length are batched together, other callers get turns in between, and no answer is slow to read.
"""

import time
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

from draftline.core.errors import ContextExceeded, DraftlineError, unsupported
from draftline.gateway.metering.prompt_size import SPECIAL_TOKENS, TEMPLATE_TOKENS, TYPICAL_BYTES_A_TOKEN, Size
from draftline.gateway.operation import Call, Operation
from draftline.gateway.routing.balancer import TrackedWorker
from draftline.protocol.formats import retrieval as formats
from draftline.protocol.formats.writing import response_id
from draftline.protocol.types import EmbeddingRequest, Json, RerankRequest
from draftline.protocol.worker import retrieval as worker_protocol
from draftline.protocol.worker.upstream import Upstream
from draftline.usage.models import Receipt
from draftline_billing.prices import Tokens

PART_TEXTS, PART_BYTES = 256, 256 << 10
MAX_BYTES_A_TOKEN = 64  # a text with more than this for each token of the context is refused unread
MAX_ANSWER_BYTES = 128 << 20

AnyRequest = TypeVar("AnyRequest", EmbeddingRequest, RerankRequest)
Part = list[int]  # the places of its texts in the request


class _RetrievalOperation(Operation, Generic[AnyRequest]):
    def __init__(self, call: Call, request: AnyRequest, id_prefix: str, shared_bytes: int, special_tokens: int) -> None:
        """Each text is read with `shared_bytes` more, and the model adds up to `special_tokens`."""
        self._request: AnyRequest = request
        context = self._context = call.offer.context_length
        sizes = [len(text.encode()) + shared_bytes for text in request.texts]
        longest_first = sorted(range(len(sizes)), key=lambda index: -sizes[index])
        if sizes[longest_first[0]] > MAX_BYTES_A_TOKEN * context:
            raise self._too_long(longest_first[0])
        self._parts = list(_in_parts(longest_first, sizes))
        self._likely = [min(size // TYPICAL_BYTES_A_TOKEN + 1, context) for size in sizes]
        size = Size(sum(min(size + special_tokens, context) for size in sizes), sum(self._likely))
        super().__init__(call, request, response_id(id_prefix, call.sink.request_id), prompts=[], sizes=[size])
        self.kept, self.pending.sampling = request, formats.for_receipt(request)
        self._results: list[Any] = [None] * len(sizes)
        self._tokens_owed_on_hang_up = 0

    @abstractmethod
    def _body(self, texts: list[str]) -> Json: ...

    @abstractmethod
    def _read(self, upstream: Upstream, part: Part, answer: bytes) -> tuple[Sequence[object], int]:
        """A result for each of the part's texts, and the worker's count of tokens or 0. It may run in a thread."""

    def _reserve_answer_memory(self) -> None:
        """A hook that runs after each part."""

    async def run(self, upstream: Upstream, worker: TrackedWorker) -> None:
        self._tokens_owed_on_hang_up = self._estimate(self._parts[0])
        for part in self._parts:
            if not await self._encode(upstream, part):
                self._tokens_owed_on_hang_up = self.pending.prompt_tokens
                raise self._too_long(await self._find_too_long(upstream, part))
            worker.heard_at = time.monotonic()
            if not await self.meter.cover(self.pending.tokens):
                message = f"Your {self.meter.tightest} cannot pay for all of these texts. You were not charged."
                raise DraftlineError(message, status=402, code="insufficient_quota")
            self._reserve_answer_memory()

    async def improve_estimates(self) -> None:
        """A caller who has left owes what the worker finished, or else its first part, and never the unsent ones."""
        self.pending.prompt_tokens = min(self.pending.prompt_tokens, self._tokens_owed_on_hang_up)

    async def _encode(self, upstream: Upstream, part: Part) -> bool:
        """Get a part's results, and count its tokens. Returns False if one of its texts is too long."""
        services, caller = self.call.services, self.call.caller
        body = self._body([self._request.texts[index] for index in part]) | {"cache_salt": caller.cache_salt}
        try:
            answer = await services.workers.encode(upstream, body, self.call.sink.trace.traceparent())
        except ContextExceeded:
            return False
        read = partial(self._read, upstream, part, answer)
        results, counted = await services.large_work.write(caller.organisation_id, len(answer), read)
        if counted > len(part) * self._context:  # the worker's context is longer than the one on offer
            return False
        for index, result in zip(part, results, strict=True):
            self._results[index] = result
        self._tokens_owed_on_hang_up = self.pending.prompt_tokens + (counted or self._estimate(part))
        self.pending.count(Tokens(self._tokens_owed_on_hang_up))
        self.pending.estimated |= not counted
        return True

    async def _find_too_long(self, upstream: Upstream, part: Part) -> int:
        """The place of a text that is too long. Workers do not say which it is, so the part is halved."""
        while half := len(part) // 2:
            part = part[half:] if await self._encode(upstream, part[:half]) else part[:half]
        return part[0]

    def _estimate(self, part: Part) -> int:
        return sum(self._likely[index] for index in part)

    def _too_long(self, index: int) -> DraftlineError:
        field = formats.field_of(self._request, index)
        subject = f"`{field}` with the query" if isinstance(self._request, RerankRequest) else f"`{field}`"
        message = f"{subject} is longer than the {self._context:,} tokens that this model reads. Split it."
        return DraftlineError(message, code="context_length_exceeded", param=field)


class EmbeddingOperation(_RetrievalOperation[EmbeddingRequest]):
    def __init__(self, call: Call, request: EmbeddingRequest, writer: None) -> None:
        name, own = call.offer.name, call.offer.traits.dimensions
        self._shortened_to = None if request.dimensions == own else request.dimensions
        if self._shortened_to and "dimensions" not in call.offer.traits.honoured:
            raise unsupported("dimensions", f"{name} was not trained to give shorter vectors. Leave `dimensions` out.")
        if self._shortened_to and 0 < own < self._shortened_to:
            raise DraftlineError(f"`dimensions` can be at most {own:,} for {name}.", param="dimensions")
        self._dimensions = request.dimensions or own
        super().__init__(call, request, "embd-", 0, SPECIAL_TOKENS)

    def answer(self, receipt: Receipt) -> bytes:
        return formats.embeddings_answer(self._request, self._results, receipt)

    def _body(self, texts: list[str]) -> Json:
        return worker_protocol.embedding_body(texts, self._shortened_to)

    def _read(self, upstream: Upstream, part: Part, answer: bytes) -> tuple[list[bytes], int]:
        vectors, counted = worker_protocol.vectors_in(upstream, answer, len(part), self._dimensions)
        self._dimensions = len(vectors[0])
        return list(map(partial(formats.embedding_entry, self._request), part, vectors)), counted

    def _reserve_answer_memory(self) -> None:
        """Reserve memory for the whole answer, whose size the first part shows."""
        if not self.answer_weight:
            size = len(self._results[self._parts[0][0]]) * len(self._results)
            if size > MAX_ANSWER_BYTES:
                message = f"The answer would be over {MAX_ANSWER_BYTES >> 20} MiB. Ask for `base64`, or send less."
                raise DraftlineError(message, param="input")
            self.call.sink.keep_answer(size)
            self.answer_weight = size


class RerankOperation(_RetrievalOperation[RerankRequest]):
    def __init__(self, call: Call, request: RerankRequest, writer: None) -> None:
        super().__init__(call, request, "rerank-", len(request.query.encode()), TEMPLATE_TOKENS)
        self.answer_weight = sum(map(len, request.texts)) if request.returns_texts else 0

    def answer(self, receipt: Receipt) -> bytes:
        return formats.rerank_answer(self._request, self._results, receipt)

    def _body(self, texts: list[str]) -> Json:
        return worker_protocol.rerank_body(self._request.query, texts)

    def _read(self, upstream: Upstream, part: Part, answer: bytes) -> tuple[list[float], int]:
        return worker_protocol.scores_in(upstream, answer, len(part))


def _in_parts(order: Sequence[int], sizes: Sequence[int]) -> Iterator[Part]:
    part, size = list[int](), 0
    for index in order:
        if part and (len(part) == PART_TEXTS or size + sizes[index] > PART_BYTES):
            yield part
            part, size = [], 0
        part.append(index)
        size += sizes[index]
    yield part
