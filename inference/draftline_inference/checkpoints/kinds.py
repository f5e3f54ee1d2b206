"""What a checkpoint is for, by its own files."""

from pathlib import Path
from typing import Literal

from draftline_inference.checkpoints.config import read_json
from draftline_inference.core.errors import InferenceError

Kind = Literal["generation", "embedding", "rerank"]
KIND_FILES = _MODULES, _LIBRARY_CONFIG = ("modules.json", "config_sentence_transformers.json")


def read_kind(folder: Path) -> Kind:
    """An embedding model may have a generator's architecture. Only the files of sentence-transformers tell it apart."""
    architectures = read_json(folder / "config.json").get("architectures")
    saved_as = read_json(path).get("model_type") if (path := folder / _LIBRARY_CONFIG).exists() else None
    if saved_as == "CrossEncoder" or "ForSequenceClassification" in str(architectures):
        return "rerank"
    if saved_as not in (None, "SentenceTransformer"):
        raise InferenceError(f"{folder} holds a {saved_as}. Choose a model that gives one dense vector for a text.")
    return "embedding" if (folder / _MODULES).exists() else "generation"
