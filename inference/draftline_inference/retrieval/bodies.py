"""The requests for embeddings and for reranking, and their answers, in vLLM's form."""

from typing import Annotated, Any, Literal, TypeVar

import msgspec
import numpy as np

from draftline_inference.retrieval.model import Floats, Input, RetrievalModel
from draftline_inference.worker.errors import invalid, not_valid, unsupported

MAX_INPUTS = 2048

Text = Annotated[str, msgspec.Meta(min_length=1)]
Texts = Annotated[list[Text], msgspec.Meta(min_length=1, max_length=MAX_INPUTS)]
Count = Annotated[int, msgspec.Meta(ge=1)]


class EmbeddingsBody(msgspec.Struct):
    input: Text | Texts
    model: str | None = None
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Count | None = None

    def inputs(self, model: RetrievalModel) -> list[Input]:
        if self.dimensions and not model.cuts:
            raise unsupported("`dimensions` for this model", "dimensions")
        if self.dimensions and self.dimensions not in model.cuts:
            allowed = f"at most {model.dimensions}" if isinstance(model.cuts, range) else f"one of {model.cuts}"
            raise invalid(f"For this model, `dimensions` must be {allowed}.", "dimensions")
        return [self.input] if isinstance(self.input, str) else list(self.input)

    def answer(self, vectors: Floats) -> dict[str, Any]:  # [inputs, dimensions]
        if self.dimensions:
            vectors = vectors[:, : self.dimensions]
            vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
        # msgspec writes bytes in base64.
        written = (
            vectors.tolist() if self.encoding_format == "float" else map(np.ndarray.tobytes, vectors.astype("<f4"))
        )
        data = [{"object": "embedding", "index": index, "embedding": each} for index, each in enumerate(written)]
        return {"object": "list", "data": data}


class RerankBody(msgspec.Struct):
    query: Text
    documents: Texts
    model: str | None = None
    top_n: Count | None = None

    def inputs(self, model: RetrievalModel) -> list[Input]:
        return [(self.query, document) for document in self.documents]

    def answer(self, logits: Floats) -> dict[str, Any]:  # [documents, 1]
        # The sigmoid, in float64: in float32, all high logits would tie at 1.
        scores = np.exp(-np.logaddexp(0, -logits[:, 0].astype(np.float64))).tolist()
        order = np.argsort(-logits[:, 0], kind="stable")[: self.top_n].tolist()
        return {"results": [{"index": index, "relevance_score": scores[index]} for index in order]}


Body = TypeVar("Body", bound=EmbeddingsBody | RerankBody)


def parse_body(content: bytearray, shape: type[Body]) -> Body:
    try:
        return msgspec.json.decode(content, type=shape)
    except msgspec.ValidationError as error:
        raise not_valid(error) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise invalid("The request body is not valid JSON.") from None
