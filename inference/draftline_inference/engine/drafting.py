"""A drafter checkpoint, loaded for serving."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import torch
from torch import Tensor

from draftline_inference.checkpoints.card import VOCABULARY_FILE, read_vocabulary
from draftline_inference.checkpoints.config import read_drafter_config
from draftline_inference.checkpoints.weights import Weights
from draftline_inference.core.errors import InferenceError
from draftline_inference.networks import native_drafter
from draftline_inference.networks.cache import KVCache, Span
from draftline_inference.networks.target import Target
from draftline_inference.networks.torch_drafter import ExtraTokens, Lattice, TorchDrafter


class PendingFeatures(NamedTuple):
    """The target's features for accepted positions that the drafter's context still lacks."""

    features: Tensor  # [rows, taps * hidden]
    start: int
    pages: Sequence[int]


class Drafter:
    def __init__(self, folder: Path, target: Target, *, selects: bool = True) -> None:
        """Without `selects`, each position takes its own likeliest token, as in plain DFlash."""
        config = read_drafter_config(folder)
        if not selects:
            config = msgspec.structs.replace(config, dflash=msgspec.structs.replace(config.dflash, selector_rank=0))
        self.config, self._target = config, target
        kernels = target.kernels if target.kernels.precision == "float32" else target.kernels.for_drafting()
        kind = native_drafter.NativeDrafter if native_drafter.can_run(config, kernels) else TorchDrafter
        vocabulary = _short_vocabulary(folder, target)
        self._backend = kind(config, Weights(folder), target, kernels, vocabulary)
        self._listed = range(config.vocab_size) if vocabulary is None else frozenset(vocabulary.tolist())

    def new_cache(self, page_count: int) -> KVCache:
        return KVCache(self.config, page_count, self._target.device, self._target.dtype)

    def new_extra_tokens(self) -> ExtraTokens:
        return ExtraTokens(self._target, self._listed)

    def extend_context(self, pending: Sequence[PendingFeatures], cache: KVCache) -> None:
        spans = [Span(range(len(each.features)), each.start, each.pages) for each in pending]
        self._backend.extend_context(torch.cat([each.features for each in pending]), spans, cache)

    def propose(
        self, anchors: Sequence[Span], lengths: Sequence[int], extras: Sequence[ExtraTokens], cache: KVCache
    ) -> list[Lattice]:
        """Propose `lengths` drafts for each sequence, in one pass. An anchor is its newest token."""
        return self._backend.propose(anchors, lengths, extras, cache)


def _short_vocabulary(folder: Path, target: Target) -> Tensor | None:
    """The draft vocabulary, if the checkpoint has one. The whole head costs more than the rest of the drafter."""
    if not (tokens := read_vocabulary(folder)):
        return None
    if not all(0 <= token < target.config.vocab_size for token in tokens):
        raise InferenceError(f"{folder / VOCABULARY_FILE} lists tokens that the target lacks. Delete it.")
    return torch.tensor(sorted(set(tokens)), device=target.device)
