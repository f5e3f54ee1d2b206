"""Proposing drafts with torch's kernels. `native_drafter.py` does the same with ours."""

from collections.abc import Container, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from draftline_inference.checkpoints.config import DrafterConfig
from draftline_inference.checkpoints.weights import Weights, read_mask_embedding
from draftline_inference.kernels.dispatch import Kernels
from draftline_inference.networks.cache import KVCache, Span
from draftline_inference.networks.drafter import Context, DrafterNetwork, Projection
from draftline_inference.networks.target import Target

MOST_EXTRA_TOKENS = 256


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


def embed_blocks(tokens: Tensor, target: Target, config: DrafterConfig, mask_embedding: Tensor | None) -> Tensor:
    """Embed blocks of tokens, [...] -> [..., hidden], before `input_embedding_scale`."""
    embedded = target.embed(tokens)
    if mask_embedding is None:
        return embedded
    return torch.where(tokens[..., None] == config.dflash.mask_token_id, mask_embedding.to(embedded), embedded)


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


class TorchDrafter:
    def __init__(
        self, config: DrafterConfig, weights: Weights, target: Target, kernels: Kernels, vocabulary: Tensor | None
    ) -> None:
        self._config, self._target = config, target
        self._mask_embedding = read_mask_embedding(weights.folder, config)
        self._network = network = DrafterNetwork(config).requires_grad_(False)
        network.load(weights)
        for module in network.to(target.device, target.dtype).modules():
            if isinstance(module, Projection):
                module.pack(target.kernels.unquantized() if module is network.fc else kernels)
        self._head = target.head if vocabulary is None else kernels.linear(target.head_weight[vocabulary])
        self._vocabulary = torch.arange(config.vocab_size, device=target.device) if vocabulary is None else vocabulary

    def extend_context(self, features: Tensor, spans: Sequence[Span], cache: KVCache) -> None:  # [rows, taps * hidden]
        positions = torch.tensor([at for span in spans for at in range(span.start, span.end)], device=features.device)
        slots = cache.slots([(span.pages, span.start, span.end) for span in spans])
        for layer, keys_values in enumerate(self._network.encode(features, positions)):
            cache.write(layer, slots, keys_values)

    def propose(
        self, anchors: Sequence[Span], lengths: Sequence[int], extras: Sequence[ExtraTokens], cache: KVCache
    ) -> list[Lattice]:
        network = self._network
        tokens = torch.tensor([anchor.tokens[0] for anchor in anchors], device=self._target.device)
        inputs = network.block_tokens(tokens)[:, : max(lengths) + 1]
        embedded = embed_blocks(inputs, self._target, self._config, self._mask_embedding)
        hidden = network.forward(embedded, [self._context(anchor, cache) for anchor in anchors])
        logits, candidates = self._top_k(hidden, extras)
        predecessors = torch.cat([tokens[:, None, None].expand_as(candidates[:, :1]), candidates[:, :-1]], 1)
        scores = network.scale(logits)[:, :, None].expand(-1, -1, candidates.shape[2], -1)
        if network.candidate_selector:
            scores = scores + network.candidate_selector(hidden, predecessors, candidates)
        blocks = zip(candidates.cpu().numpy(), scores.float().cpu().numpy(), lengths, strict=True)
        return [Lattice(own[:length], own_scores[:length]) for own, own_scores, length in blocks]

    def _top_k(self, hidden: Tensor, extras: Sequence[ExtraTokens]) -> tuple[Tensor, Tensor]:
        """[blocks, drafts, hidden] -> the greatest logits and their tokens, each [blocks, drafts, K]."""
        top_k = min(self._config.dflash.selector_top_k, len(self._vocabulary))
        logits, places = self._head(hidden).topk(top_k)
        tokens = self._vocabulary[places]
        for block, extra in enumerate(extras):
            if len(extra.tokens):
                logits[block], places = torch.cat([logits[block], hidden[block] @ extra.rows.T], 1).topk(top_k)
                tokens[block] = torch.cat([tokens[block], extra.tokens.expand(len(places), -1)], 1).gather(1, places)
        return logits, tokens

    def _context(self, anchor: Span, cache: KVCache) -> Context:
        table = cache.table(anchor.pages, anchor.start)
        layers = [cache.gather(layer, table, anchor.start) for layer in range(self._config.num_hidden_layers)]
        return Context(layers, torch.tensor([anchor.start], device=self._target.device))
