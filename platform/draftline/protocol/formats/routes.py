"""Each wire format, and the route that takes it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from draftline.core.errors import DraftlineError, anthropic_envelope, openai_envelope
from draftline.protocol.formats import chat, completions, retrieval
from draftline.protocol.formats.anthropic import reading as anthropic
from draftline.protocol.formats.responses import reading as responses
from draftline.protocol.types import EMBEDDING, GENERATION, RERANK, BaseRequest, Json

AnyRequest = TypeVar("AnyRequest", bound=BaseRequest)
AnyWriter = TypeVar("AnyWriter")


@dataclass(frozen=True)
class Format(Generic[AnyRequest, AnyWriter]):
    path: str
    body: type  # what the OpenAPI description is made from
    parse: Callable[[bytes, str], tuple[AnyRequest, AnyWriter]]  # from a body and the request's id
    # The format's own names for the chat format's fields, where they differ.
    field_names: Mapping[str, str] = field(default_factory=dict)
    error_envelope: Callable[[DraftlineError], Json] = openai_envelope
    kind: str = GENERATION  # of the models that it takes


_RESPONSES_NAMES = {
    "messages": "input",
    "response_format": "text.format",
    "logprobs": "top_logprobs",
    "max_tokens": "max_output_tokens",
}
_ANTHROPIC_NAMES = {
    "stop": "stop_sequences",
    "response_format": "output_config.format",
    "parallel_tool_calls": "tool_choice.disable_parallel_tool_use",
    "continue_final_message": "messages",
}

RESPONSES = Format("/v1/responses", responses.ResponsesBody, responses.parse, _RESPONSES_NAMES)
GENERATING: list[Format[Any, Any]] = [
    Format("/v1/chat/completions", chat.ChatBody, chat.parse),
    Format("/v1/completions", completions.CompletionsBody, completions.parse, {"messages": "prompt"}),
    RESPONSES,
    Format("/v1/messages", anthropic.MessagesBody, anthropic.parse, _ANTHROPIC_NAMES, anthropic_envelope),
]
COUNT_TOKENS = Format(
    "/v1/messages/count_tokens", anthropic.MessagesBody, anthropic.parse_for_count, _ANTHROPIC_NAMES, anthropic_envelope
)
EMBEDDINGS = Format("/v1/embeddings", retrieval.EmbeddingsBody, retrieval.parse_embeddings, kind=EMBEDDING)
RERANKING = Format("/v1/rerank", retrieval.RerankBody, retrieval.parse_rerank, kind=RERANK)
METERED: dict[str, Format[Any, Any]] = {wire.path: wire for wire in (*GENERATING, EMBEDDINGS, RERANKING)}
PATH_FOR = {wire.kind: wire.path for wire in (GENERATING[0], EMBEDDINGS, RERANKING)}


def wrong_route(model: str, kind: str) -> DraftlineError:
    message = f"{model} is a model of the kind {kind}, which this route does not take. Call it at {PATH_FOR[kind]}."
    return DraftlineError(message, code="wrong_route", param="model")
