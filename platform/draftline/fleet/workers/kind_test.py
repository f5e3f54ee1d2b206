"""Finds out, by calling a server, which kind of model it serves, and whether that sees."""

import base64
import secrets
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from draftline.fleet import probe
from draftline.fleet.probe import ProbeFailed
from draftline.protocol.types import EMBEDDING, GENERATION, KINDS, RERANK
from draftline.protocol.worker import retrieval

if TYPE_CHECKING:
    from aiohttp import ClientSession

SECONDS = 8
# How servers refuse what their model cannot do. llama.cpp uses the last two.
REFUSALS = (400, 404, 405, 422, 500, 501)
_BLACK_PNG = "iVBORw0KGgoAAAANSUhEUgAAACAAAAAgAQAAAABbAUdZAAAADElEQVR42mNgGNwAAACgAAGO+7G0AAAAAElFTkSuQmCC"


def named_in(model_entry: Mapping[str, Any]) -> str | None:
    """The kind that an entry at /v1/models names. Only Draftline's own workers name one."""
    return str(model_entry["kind"]) if model_entry.get("kind") in KINDS else None


async def call(
    session: "ClientSession", address: str, model: str, kind: str, text: str, seconds: float = SECONDS
) -> dict[str, Any]:
    """Make one call of a kind, as a gateway does. Returns the traits that its answer shows, or raises `ProbeFailed`."""
    fields: dict[str, Any]
    if kind == GENERATION:
        path, fields = "/v1/completions", {"prompt": text, "max_tokens": 1}
    else:
        path, fields = retrieval.PATHS[kind], retrieval.probe_body(kind, text)
    url, body = address + path, {"model": model, "cache_salt": secrets.token_hex(16), **fields}
    match kind, probe.object_in(await probe.fetch(session, url, body, seconds)):
        case "generation", {"choices": [_]}:
            return {"kind": kind}
        case "embedding", {"data": [{"embedding": vector}], "usage": {"prompt_tokens": int()}} if _length(vector):
            return {"kind": kind, "dimensions": _length(vector)}
        case "rerank", {
            "results": [{"relevance_score": float() | int()}],
            "usage": {"prompt_tokens": int()} | {"total_tokens": int()},
        }:
            return {"kind": kind}
    raise ProbeFailed(f"The answer of {url} lacks its result, or the count of tokens that a charge needs.")


async def recognise(
    session: "ClientSession", address: str, model: str, model_entry: Mapping[str, Any], expected: str
) -> dict[str, Any]:
    """The traits of a model that should embed or rerank, or has refused to generate.

    If it answers no call, this raises the failure of the `expected` kind.
    """
    if named := named_in(model_entry):
        return await call(session, address, model, named, "Hello")
    # vLLM also reranks with an embedding model, and llama.cpp also gives meaningless embeddings from a reranker.
    if model_entry.get("owned_by") == "vllm":
        first = EMBEDDING
    else:
        first = RERANK if await probe.is_llama_cpp(session, address) else expected
    failures = {}
    for kind in dict.fromkeys((first, expected, EMBEDDING, RERANK, GENERATION)):
        try:
            return await call(session, address, model, kind, "Hello")
        except ProbeFailed as failure:
            if not _is_other_kind(failure):
                raise
            failures[kind] = failure
    raise failures[expected]


async def other_than_generation(
    session: "ClientSession", address: str, model: str, model_entry: Mapping[str, Any], failure: ProbeFailed
) -> dict[str, Any]:
    """The traits of a model whose completion failed because it embeds or reranks. Otherwise this raises `failure`."""
    if _is_other_kind(failure) and not named_in(model_entry):
        with suppress(ProbeFailed):
            if (found := await recognise(session, address, model, model_entry, EMBEDDING))["kind"] != GENERATION:
                return found
    raise failure


async def refusal_of_image(session: "ClientSession", address: str, model: str, seconds: float) -> ProbeFailed | None:
    """Send a chat with a small image, and return the server's refusal, if any."""
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{_BLACK_PNG}"}}
    messages = [{"role": "user", "content": [image, {"type": "text", "text": "Hello"}]}]
    body = {"model": model, "messages": messages, "max_tokens": 1}
    try:
        await probe.fetch(session, f"{address}/v1/chat/completions", body, seconds)
    except ProbeFailed as failure:
        if failure.status not in REFUSALS:
            raise
        return failure
    return None


def _is_other_kind(failure: ProbeFailed) -> bool:
    """Whether a server says that its model cannot do this. One that is only failing must not pass for another kind."""
    return "logits computation" in str(failure) if failure.status == 500 else failure.status in REFUSALS  # llama.cpp


def _length(vector: object) -> int:
    """The length of a vector, which is a list or float32 in base64. 0 if it is neither."""
    with suppress(ValueError):
        if isinstance(vector, str):
            return len(base64.b64decode(vector, validate=True)) // 4
    return len(vector) if isinstance(vector, list) else 0
