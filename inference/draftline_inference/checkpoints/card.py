"""The card and the draft vocabulary, which our drafters carry beside the published format. Other engines skip both."""

import hashlib
from pathlib import Path
from typing import TypeVar

import msgspec
import torch

from draftline_inference.checkpoints.config import read_target_config
from draftline_inference.checkpoints.weights import Weights
from draftline_inference.core.errors import InferenceError, first_line

CARD_FILE = "card.json"
VOCABULARY_FILE = "draft_vocabulary.json"

Content = TypeVar("Content")


class DrafterCard(msgspec.Struct, frozen=True):
    """A drafter's record of its target and its training."""

    target: str
    target_fingerprint: str
    prompts_sha256: str
    prompts: int
    answer_tokens: int
    steps: int
    seed: int
    validation_acceptance_length: float
    target_revision: str | None = None  # its commit on the model hub
    started_from: str | None = None  # the SHA-256 of that drafter's weights
    minutes: float | None = None
    validation_prompts: int | None = None
    recipe: dict[str, float] | None = None


def fingerprint(target_folder: Path) -> str:
    """A hash that tells apart targets of one shape, wherever they are stored and in whatever precision."""
    config = read_target_config(target_folder)
    name = "model.layers.0.mlp.down_proj.weight"
    sample = Weights(target_folder).read(name, config.hidden_size, config.intermediate_size)
    return hashlib.sha256(sample.bfloat16().view(torch.int16).numpy().tobytes()).hexdigest()[:16]


def read_card(folder: Path) -> DrafterCard | None:
    return _read(folder / CARD_FILE, DrafterCard)


def read_vocabulary(folder: Path) -> list[int] | None:
    """The tokens worth drafting. The target checks every draft, so leaving a token out costs only speed."""
    return _read(folder / VOCABULARY_FILE, list[int])


def _read(path: Path, kind: type[Content]) -> Content | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except FileNotFoundError:
        return None
    except (OSError, msgspec.DecodeError) as error:
        raise InferenceError(f"Cannot read {path}: {first_line(error)}. Copy it again, or delete it.") from None
