"""The answers on disk, in shards. Examples are read one at a time, so memory does not grow with the corpus."""

import io
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from draftline_inference.training.answers import Example


@dataclass(frozen=True, slots=True)
class Shard:
    path: Path
    taps: list[int]
    answer_lengths: list[int]
    seconds: float  # that the target took over it


def write_shard(path: Path, examples: Sequence[Example], taps: Sequence[int], seconds: float) -> None:
    tensors = {
        f"{index}.{field.name}": getattr(example, field.name)
        for index, example in enumerate(examples)
        for field in fields(Example)
    }
    facts = {"taps": list(taps), "answer_lengths": [each.answer_length for each in examples], "seconds": seconds}
    write_atomically(path, save(tensors, {"facts": json.dumps(facts)}))


def find_shard(path: Path, taps: Sequence[int]) -> Shard | None:
    """The shard at this path, if it exists and has these taps. It may have others too."""
    if not path.exists():
        return None
    with safe_open(path, "pt") as file:
        shard = Shard(path, **json.loads(file.metadata()["facts"]))
    return shard if set(taps) <= set(shard.taps) else None


class Corpus:
    """The answers of two tokens or more, with the features of these taps."""

    def __init__(self, shards: Sequence[Shard], taps: Sequence[int]) -> None:
        self._taps = taps
        self._places = [(shard, at) for shard in shards for at, length in enumerate(shard.answer_lengths) if length > 1]
        self.answer_tokens = sum(shard.answer_lengths[at] for shard, at in self._places)

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[Example]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Example:
        shard, at = self._places[index]
        # Opened each time, and copied: the pages of a file that stayed mapped would count against our memory.
        with safe_open(shard.path, "pt") as file:
            tokens, features, states = (file.get_tensor(f"{at}.{field.name}") for field in fields(Example))
            return Example(tokens.clone(), features[:, [shard.taps.index(tap) for tap in self._taps]], states.clone())

    def token_counts(self, vocab_size: int) -> Tensor:
        """How many answers have each token. Counting every use would favour one that a single answer loops on."""
        counts = torch.zeros(vocab_size, dtype=torch.long)
        for shard, at in self._places:
            with safe_open(shard.path, "pt") as file:
                counts[file.get_tensor(f"{at}.tokens")[-shard.answer_lengths[at] :].unique()] += 1
        return counts


def save_atomically(path: Path, tensors: object) -> None:
    torch.save(tensors, file := io.BytesIO())
    write_atomically(path, file.getbuffer())


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    """Write a file whole or not at all, so that a run which is killed, or fills the disk, loses nothing."""
    partial = path.with_suffix(".partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
