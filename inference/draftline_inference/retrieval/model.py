"""An embedding or reranking model, as sentence-transformers loads, tokenises for and runs it.

The library's `encode` and `predict` tokenise and run in one call, and cut long texts short. Here their two steps are
apart, so that a text is tokenised once, is counted and checked, and can then share a pass with other requests' texts.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.base.modules import Transformer

from draftline_inference.checkpoints import hub
from draftline_inference.checkpoints.kinds import read_kind
from draftline_inference.core.errors import InferenceError, first_line
from draftline_inference.kernels.dispatch import pick_device

Input = str | tuple[str, str]  # a text to embed, or a query and a document
Floats = NDArray[np.float32]

_WHOLE_AND_UNPADDED: Any = {
    "text": {"truncation": False, "padding": False, "verbose": False},
    "common": {"return_tensors": None},
}


@dataclass(frozen=True, slots=True, eq=False)
class Row:
    """One input, tokenised."""

    length: int
    features: dict[str, Any]  # the library's. A list has a value for each token; anything else is the same in every row


class RetrievalModel:
    def __init__(self, library_model: SentenceTransformer | CrossEncoder) -> None:
        self._model = model = library_model.eval()
        self._prompt = model.prompts.get(model.default_prompt_name or "")
        self.kind = "rerank" if isinstance(model, CrossEncoder) else "embedding"
        self.device = model.device
        self.context_length: int = model.tokenizer.model_max_length
        self.weights_type = str(model.dtype).removeprefix("torch.")
        self.dimensions: int = self.run(self.tokenize(["a" if self.kind == "embedding" else ("a", "a")])).shape[1]
        # The lengths to which a Matryoshka model's vectors can be cut, read from config.json as vLLM reads them.
        config = model[0].config
        any_length = range(1, self.dimensions + 1) if getattr(config, "is_matryoshka", False) else ()
        self.cuts: Sequence[int] = getattr(config, "matryoshka_dimensions", None) or any_length

    def tokenize(self, inputs: Sequence[Input]) -> list[Row]:
        """A special token's name in a text, such as [SEP], becomes that token, as it does for the library's users."""
        features = self._model.preprocess(inputs, prompt=self._prompt, processing_kwargs=_WHOLE_AND_UNPADDED)
        return [
            Row(len(tokens), {name: each[index] if isinstance(each, list) else each for name, each in features.items()})
            for index, tokens in enumerate(features["input_ids"])
        ]

    @torch.inference_mode()
    def run(self, rows: Sequence[Row]) -> Floats:
        """One pass. Returns [rows, dimensions] of embeddings, or [rows, 1] of a reranker's logits."""
        features = {
            name: self._padded(rows, name) if isinstance(value, list) else value
            for name, value in rows[0].features.items()
        }
        outputs: torch.Tensor = self._model(features)["scores" if self.kind == "rerank" else "sentence_embedding"]
        return outputs.reshape(len(rows), -1)[:, : getattr(self._model, "truncate_dim", None)].float().cpu().numpy()

    def _padded(self, rows: Sequence[Row], name: str) -> torch.Tensor:
        tokenizer, width = self._model.tokenizer, max(row.length for row in rows)
        padding = {"input_ids": tokenizer.pad_token_id, "token_type_ids": tokenizer.pad_token_type_id}.get(name)
        values = np.full((len(rows), width), padding or 0, np.int64)
        for line, row in zip(values, rows, strict=True):
            start = width - row.length if tokenizer.padding_side == "left" else 0
            line[start : start + row.length] = row.features[name]
        return torch.from_numpy(values).to(self.device)


def load_retrieval_model(source: str, device_name: str = "auto") -> RetrievalModel:
    device = pick_device(device_name)
    folder = hub.find_retrieval_model(source)
    _check_weights(source, folder)
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    load = CrossEncoder if read_kind(folder) == "rerank" else SentenceTransformer
    # Most CPUs are slow at half precision.
    options = {"use_safetensors": True, "dtype": torch.float32 if device.type == "cpu" else "auto"}
    try:
        loaded = load(
            str(folder), device=str(device), trust_remote_code=False, local_files_only=True, model_kwargs=options
        )
        first = loaded[0]
        # A model that takes pictures or sound would open any path or address that a caller sent as text.
        if not (isinstance(first, Transformer) and set(first.modalities) <= {"text", "message"}):
            raise InferenceError(f"{source} is not a transformer for text alone. Choose one that is.")
        first.unpad_inputs = False
        if device.type == "cpu" and torch.backends.mkl.is_available():  # type: ignore[no-untyped-call]
            _multiply_with_onednn(loaded)
        model = RetrievalModel(loaded)
    except InferenceError:
        raise
    except Exception as error:  # the libraries raise errors of many types for a checkpoint that they cannot use
        if "trust_remote_code" in str(error):
            raise InferenceError(f"{source} needs code of its own, which is never run. Choose another model.") from None
        raise InferenceError(f"Cannot load {source}: {first_line(error)}. Check it, or choose another model.") from None
    if model.kind == "rerank" and model.dimensions != 1:
        raise InferenceError(f"{source} is a classifier with {model.dimensions} labels. A reranker has one score.")
    return model


def _multiply_with_onednn(model: torch.nn.Module) -> None:
    """Have the linear layers use oneDNN. torch's default for float32 is MKL, which is half as fast on AMD's CPUs."""
    # It keeps a kernel for each shape. Nearly every pass has a new one, and a thousand would take 500 MB.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "32")
    for layer in model.modules():
        if type(layer) is torch.nn.Linear:
            layer.__class__ = _OneDnnLinear


class _OneDnnLinear(torch.nn.Linear):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        output: torch.Tensor = torch.ops.mkldnn._linear_pointwise(input, self.weight, self.bias, "none", [], "")
        return output


def _check_weights(source: str, folder: Path) -> None:
    for place in {folder, *(path.parent for path in folder.glob("*/pytorch_model.bin"))}:
        if not any(place.glob("model*.safetensors")):
            raise InferenceError(
                f"{source} has no model.safetensors in {place}. Weights in other formats are not read."
            )
