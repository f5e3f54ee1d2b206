"""The formats for retrieval: OpenAI's embeddings, and Cohere's and Jina's reranking."""

from array import array
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from draftline.core import json_codec
from draftline.core.errors import DraftlineError, unsupported
from draftline.protocol.formats import fields, writing
from draftline.protocol.types import EMBEDDING, GENERATION, RERANK, EmbeddingRequest, Json, RerankRequest
from draftline.usage.labels import stored_user
from draftline.usage.models import Receipt
from draftline_billing.money import to_usd

MAX_TEXTS = 2048
_TOKEN_ARRAYS = (
    "`input` holds token ids. They would be another model's, and give wrong vectors, so send the text itself. "
    "In LangChain, give OpenAIEmbeddings `check_embedding_ctx_length=False`."
)
_NEVER_CUT = "Nothing is cut short here: split a text that is too long."
_NO_PREFIX = "Put any instruction or prefix that the model wants in the text itself."
# Other hosts' fields that would change the answer, each with what to do instead.
_REMEDIES = {
    "stream": "The answer comes whole.",
    "output_dimension": "This route takes `dimensions`.",
    "top_k": "This route takes `top_n`.",
    "rank_fields": "Give each document as one text.",
    **dict.fromkeys(("input_type", "task", "instruction"), _NO_PREFIX),
    **dict.fromkeys(("truncate_prompt_tokens", "max_tokens_per_doc", "max_chunks_per_doc"), _NEVER_CUT),
}


class _Body(Struct, kw_only=True):
    model: str
    user: str | None = None
    service_tier: str | None = None
    stream: Any = None
    instruction: Any = None
    truncate_prompt_tokens: Any = None


class EmbeddingsBody(_Body, kw_only=True):
    input: str | list[str | int | list[int]]
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: fields.Count | None = None
    output_dimension: Any = None
    input_type: Any = None
    task: Any = None


class _Document(Struct):
    text: str


class RerankBody(_Body, kw_only=True):
    query: str
    documents: Annotated[list[str | _Document], Meta(max_length=MAX_TEXTS)]
    top_n: fields.Count | None = None
    return_documents: bool | None = None
    top_k: Any = None
    rank_fields: Any = None
    max_tokens_per_doc: Any = None
    max_chunks_per_doc: Any = None


def parse_embeddings(body: bytes, request_id: str) -> tuple[EmbeddingRequest, None]:
    given = json_codec.decode(body, EmbeddingsBody)
    _refuse_other_fields(given)
    listed = [given.input] if isinstance(given.input, str) else given.input
    if len(texts := [each for each in listed if isinstance(each, str)]) < len(listed):
        raise unsupported("input", _TOKEN_ARRAYS)
    if len(texts) > MAX_TEXTS:
        raise DraftlineError(f"`input` has {len(texts):,} texts. Send at most {MAX_TEXTS:,}.", param="input")
    request = EmbeddingRequest(
        model=given.model,
        user=stored_user(given.user or ""),
        is_flex=fields.is_flex(given.service_tier),
        texts=texts,
        is_one_string=isinstance(given.input, str),
        dimensions=given.dimensions,
        is_base64=given.encoding_format == "base64",
    )
    _refuse_empty(request, "input")
    return request, None


def parse_rerank(body: bytes, request_id: str) -> tuple[RerankRequest, None]:
    given = json_codec.decode(body, RerankBody)
    _refuse_other_fields(given)
    if not given.query:
        raise _empty("query")
    request = RerankRequest(
        model=given.model,
        user=stored_user(given.user or ""),
        is_flex=fields.is_flex(given.service_tier),
        query=given.query,
        texts=[each if isinstance(each, str) else each.text for each in given.documents],
        top_n=given.top_n,
        returns_texts=given.return_documents is not False,
    )
    _refuse_empty(request, "documents")
    return request, None


def field_of(request: EmbeddingRequest | RerankRequest, index: int) -> str:
    """The name of the field that holds one of a request's texts."""
    if isinstance(request, RerankRequest):
        return f"documents[{index}]"
    return "input" if request.is_one_string else f"input[{index}]"


def for_receipt(request: EmbeddingRequest | RerankRequest) -> Json:
    """The settings for a receipt, with the number of texts."""
    if isinstance(request, RerankRequest):
        settings = {"documents": len(request.texts), "top_n": request.top_n}
    else:
        settings = {"inputs": len(request.texts), "dimensions": request.dimensions}
    return {name: value for name, value in settings.items() if value is not None}


def kind_of(receipt: Receipt) -> str:
    """The kind of a receipt's model, which may be gone, by what `for_receipt` wrote."""
    return EMBEDDING if "inputs" in receipt.sampling else RERANK if "documents" in receipt.sampling else GENERATION


def embedding_entry(request: EmbeddingRequest, index: int, vector: "array[float]") -> bytes:
    embedding = vector.tobytes() if request.is_base64 else vector.tolist()
    return json_codec.encode({"object": "embedding", "index": index, "embedding": embedding})


def embeddings_answer(request: EmbeddingRequest, entries: Sequence[bytes], receipt: Receipt) -> bytes:
    """The answer, from each text's `embedding_entry`. It is made by one `join`, which lets go of the GIL."""
    pieces = [piece for entry in entries for piece in (b",", entry)]
    pieces[0] = json_codec.encode(_head(request, receipt))[:-1] + b',"data":['
    return b"".join([*pieces, b"]}"])


def rerank_answer(request: RerankRequest, scores: Sequence[float], receipt: Receipt) -> bytes:
    best = sorted(range(len(scores)), key=lambda index: -scores[index])[: request.top_n]
    results: list[Json] = [{"index": index, "relevance_score": scores[index]} for index in best]
    for result in results if request.returns_texts else ():
        result["document"] = {"text": request.texts[result["index"]]}
    return json_codec.encode({**_head(request, receipt), "results": results})


def _head(request: EmbeddingRequest | RerankRequest, receipt: Receipt) -> Json:
    tokens = receipt.prompt_tokens
    usage = {"prompt_tokens": tokens, "total_tokens": tokens, "cost": to_usd(receipt.cost_nanos)}
    head = {"id": receipt.response_id, "object": "list", "model": request.model}
    return {**head, "service_tier": writing.openai_tier(receipt), "usage": usage}


def _refuse_other_fields(given: _Body) -> None:
    for name in fields.refused_by(type(given)):
        if getattr(given, name):
            raise unsupported(name, f"`{name}` is not supported. {_REMEDIES[name]}")


def _refuse_empty(request: EmbeddingRequest | RerankRequest, name: str) -> None:
    if not request.texts:
        raise _empty(name)
    if "" in request.texts:
        raise _empty(field_of(request, request.texts.index("")))


def _empty(param: str) -> DraftlineError:
    return DraftlineError(f"`{param}` is empty. Give it some text.", param=param)
