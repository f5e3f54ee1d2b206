"""What a worker is sent for embeddings and reranking, and the checks on what it answers."""

import math
from array import array
from collections.abc import Sequence
from typing import TypeVar

import msgspec
from msgspec import Struct

from draftline.protocol.types import EMBEDDING, RERANK, Json
from draftline.protocol.worker.errors import WorkerFailed
from draftline.protocol.worker.upstream import Upstream

PATHS = {EMBEDDING: "/v1/embeddings", RERANK: "/v1/rerank"}


class _Usage(Struct):
    prompt_tokens: int | None = None
    total_tokens: int | None = None


class _Vector(Struct):
    index: int
    embedding: bytes | list[float]  # some servers ignore `encoding_format`


class _Score(Struct):
    index: int
    relevance_score: float


class _Answer(Struct):
    data: list[_Vector] = []
    results: list[_Score] = []
    usage: _Usage | None = None

    @property
    def tokens(self) -> int:
        return max(0, (self.usage.prompt_tokens or self.usage.total_tokens or 0) if self.usage else 0)


Entry = TypeVar("Entry", _Vector, _Score)


def embedding_body(texts: Sequence[str], dimensions: int | None = None) -> Json:
    return {"input": texts, "encoding_format": "base64", **({"dimensions": dimensions} if dimensions else {})}


def rerank_body(query: str, texts: Sequence[str]) -> Json:
    return {"query": query, "documents": texts}


def probe_body(kind: str, text: str) -> Json:
    """The smallest call that shows whether a worker of this kind works."""
    return embedding_body([text]) if kind == EMBEDDING else rerank_body("Hello", [text])


def vectors_in(upstream: Upstream, body: bytes, count: int, dimensions: int) -> "tuple[list[array[float]], int]":
    """Each text's vector, and the tokens that the worker counted, or 0. With `dimensions` 0, any one length will do."""
    answer = _decoded(upstream, body)
    try:
        vectors = [array("f", each.embedding) for each in _in_order(upstream, answer.data, count)]
    except ValueError:
        raise WorkerFailed(upstream, "sent a vector that is not of 32-bit numbers") from None
    if not vectors[0] or {len(vector) for vector in vectors} != {dimensions or len(vectors[0])}:
        raise WorkerFailed(upstream, "sent a vector of the wrong length")
    if not all(math.isfinite(sum(vector)) for vector in vectors):
        raise WorkerFailed(upstream, "sent a vector that is not finite")
    return vectors, answer.tokens


def scores_in(upstream: Upstream, body: bytes, count: int) -> tuple[list[float], int]:
    """Each text's score, and the tokens that the worker counted, or 0."""
    answer = _decoded(upstream, body)
    return [each.relevance_score for each in _in_order(upstream, answer.results, count)], answer.tokens


def _decoded(upstream: Upstream, body: bytes) -> _Answer:
    try:
        return msgspec.json.decode(body, type=_Answer)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise WorkerFailed(upstream, "sent an answer that cannot be read") from None


def _in_order(upstream: Upstream, entries: list[Entry], count: int) -> list[Entry]:
    entries.sort(key=lambda entry: entry.index)
    if [entry.index for entry in entries] != list(range(count)):
        raise WorkerFailed(upstream, "did not answer once for each text")
    return entries
