"""The drafter's interface to the engine, and the types that pass through it."""

from abc import ABC, abstractmethod
from collections.abc import Container, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from draftline_inference.checkpoints.card import VOCABULARY_FILE, read_vocabulary
from draftline_inference.checkpoints.config import DrafterConfig
from draftline_inference.checkpoints.weights import Weights, read_mask_embedding
from draftline_inference.core.errors import InferenceError
from draftline_inference.kernels.dispatch import Kernels
from draftline_inference.networks.cache import KVCache, Span
from draftline_inference.networks.target import Target

MOST_EXTRA_TOKENS = 256


@dataclass(frozen=True, slots=True)
class Lattice:
    """The drafter's candidates for each position after the anchor, and how well each follows each one before."""

    candidates: NDArray[np.int64]  # [drafts, K]
    scores: NDArray[np.float32]  # [drafts, K before, K]; at the first position every row is the anchor's

    def confidence(self) -> list[float]:
        """The drafter's probability of each token on its best path. No draw affects it, so it can set lengths."""
        path = [0]
        for best in self.scores.argmax(-1).tolist()[:-1]:
            path.append(best[path[-1]])
        rows = self.scores[np.arange(len(path)), path]
        probs: list[float] = (1 / np.exp(rows - rows.max(-1, keepdims=True)).sum(-1)).tolist()
        return probs


class ExtraTokens:
    """The latest tokens of one text that the draft vocabulary lacks, with their rows of the target's head.

    A rare name, once used, is likely to come again. The set depends on the text alone, not on how it was batched.
    """

    def __init__(self, target: Target, listed: Container[int]) -> None:
        self._target, self._listed = target, listed
        self._latest: dict[int, None] = {}  # in the order of their last use
        self._followed = 0
        self._gather()

    def follow(self, text: Sequence[int]) -> None:
        """Take in the tokens that the text has gained since the last call."""
        unlisted = [token for token in text[self._followed :] if token not in self._listed]
        self._followed, has_changed = len(text), any(token not in self._latest for token in unlisted)
        for token in unlisted:
            self._latest.pop(token, None)
            self._latest[token] = None
        if has_changed:
            self._latest = dict.fromkeys(list(self._latest)[-MOST_EXTRA_TOKENS:])
            self._gather()

    def _gather(self) -> None:
        self.tokens = torch.tensor(sorted(self._latest), dtype=torch.long, device=self._target.device)
        self.rows = self._target.head_weight[self.tokens].to(self._target.dtype)  # [tokens, hidden]


class PendingFeatures(NamedTuple):
    """The target's features for accepted positions that the drafter's context still lacks."""

    features: Tensor  # [rows, taps * hidden]
    start: int
    pages: Sequence[int]


class Drafter(ABC):
    """A drafter checkpoint, loaded for serving. `TorchDrafter` and `NativeDrafter` run it, each in its own kernels."""

    def __init__(self, config: DrafterConfig, weights: Weights, target: Target, kernels: Kernels) -> None:
        self.config, self._target = config, target
        mask = read_mask_embedding(weights.folder, config)
        self._mask_embedding = None if mask is None else mask.to(target.device)
        vocabulary = _short_vocabulary(weights.folder, target)
        self._head = target.head if vocabulary is None else kernels.linear(target.head_weight[vocabulary])
        self._vocabulary = torch.arange(config.vocab_size, device=target.device) if vocabulary is None else vocabulary
        self._listed = range(config.vocab_size) if vocabulary is None else frozenset(vocabulary.tolist())

    @abstractmethod
    def new_cache(self, page_count: int) -> KVCache: ...

    def new_extra_tokens(self) -> ExtraTokens:
        return ExtraTokens(self._target, self._listed)

    def extend_context(self, pending: Sequence[PendingFeatures], cache: KVCache) -> None:
        spans = [Span(range(len(each.features)), each.start, each.pages) for each in pending]
        self._write_context(torch.cat([each.features for each in pending]), spans, cache)

    @abstractmethod
    def _write_context(self, features: Tensor, spans: Sequence[Span], cache: KVCache) -> None:
        """Write the keys and values for the target's features, [rows, taps * hidden]."""

    @abstractmethod
    def propose(
        self, anchors: Sequence[Span], lengths: Sequence[int], extras: Sequence[ExtraTokens], cache: KVCache
    ) -> list[Lattice]:
        """Propose `lengths` drafts for each sequence, in one pass. An anchor is its newest token."""

    def _blocks(self, anchors: Sequence[Span], lengths: Sequence[int]) -> list[Span]:
        # A block's own keys go in the cache too, where `extend_context` later overwrites them.
        return [
            anchor._replace(tokens=[*anchor.tokens, *[self.config.dflash.mask_token_id] * length])
            for anchor, length in zip(anchors, lengths, strict=True)
        ]


def _short_vocabulary(folder: Path, target: Target) -> Tensor | None:
    """The draft vocabulary, if the checkpoint has one. The whole head costs more than the rest of the drafter."""
    if not (tokens := read_vocabulary(folder)):
        return None
    if not all(0 <= token < target.config.vocab_size for token in tokens):
        raise InferenceError(f"{folder / VOCABULARY_FILE} lists tokens that the target lacks. Delete it.")
    return torch.tensor(sorted(set(tokens)), device=target.device)


def embed_blocks(tokens: Tensor, target: Target, config: DrafterConfig, mask_embedding: Tensor | None) -> Tensor:
    """Embed blocks of tokens, [...] -> [..., hidden], before `input_embedding_scale`."""
    embedded = target.embed(tokens)
    if mask_embedding is None:
        return embedded
    return torch.where(tokens[..., None] == config.dflash.mask_token_id, mask_embedding.to(embedded), embedded)
