"""The answers on disk, in shards: each is written whole or not at all, so a stopped run resumes."""

import random
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from safetensors.torch import load_file, save_file

from draftline_inference.training.answers import Example

SHARD_PROMPTS = 48
# Prompts are sorted by length within this many shards: little padding, yet any first part is a fair sample.
_SORTED_SHARDS = 4


def plan_shards(prompts: Sequence[list[int]], seed: int) -> list[list[list[int]]]:
    shuffled = random.Random(seed).sample(list(prompts), len(prompts))
    window = SHARD_PROMPTS * _SORTED_SHARDS
    groups = (sorted(shuffled[start : start + window], key=len) for start in range(0, len(shuffled), window))
    return [group[start : start + SHARD_PROMPTS] for group in groups for start in range(0, len(group), SHARD_PROMPTS)]


def shard_path(work: Path, index: int) -> Path:
    return work / f"answers-{index:05}.safetensors"


def write_shard(path: Path, examples: Sequence[Example]) -> None:
    tensors = {
        f"{index}.{field.name}": getattr(example, field.name)
        for index, example in enumerate(examples)
        for field in fields(Example)
    }
    partial = path.with_suffix(".partial")
    save_file(tensors, partial)
    partial.replace(path)


def read_shard(path: Path) -> list[Example]:
    """The tensors are mapped from the file, so the corpus need not fit in memory."""
    tensors = load_file(path)
    names = [field.name for field in fields(Example)]
    return [Example(*(tensors[f"{index}.{name}"] for name in names)) for index in range(len(tensors) // len(names))]
