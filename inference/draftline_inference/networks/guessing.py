"""A drafter as it serves through torch's kernels. `native/drafter.py` does the same in ours."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from draftline_inference.networks.cache import KVStore, Span
from draftline_inference.networks.config import DrafterConfig
from draftline_inference.networks.drafter import Context, DrafterNetwork, Projection
from draftline_inference.networks.extra_tokens import ExtraTokens
from draftline_inference.networks.kernels import Kernels
from draftline_inference.networks.mask_embedding import embed_blocks, read_mask_embedding
from draftline_inference.networks.target import Target
from draftline_inference.networks.weights import Weights

# One block's candidates, [drafts, K], and the score of each after each one before it, [drafts, K, K].
Guesses = tuple[NDArray[np.int64], NDArray[np.float32]]


class TorchGuesser:
    def __init__(
        self, config: DrafterConfig, weights: Weights, target: Target, kernels: Kernels, vocabulary: Tensor | None
    ) -> None:
        self._config, self._target = config, target
        self._mask_embedding = read_mask_embedding(weights.folder, config)
        self._network = network = DrafterNetwork(config).requires_grad_(False)
        for name, parameter in network.named_parameters():
            parameter.copy_(weights.read(name, *parameter.shape))
        for module in network.to(target.device, target.dtype).modules():
            if isinstance(module, Projection):
                module.pack(target.kernels.unquantized() if module is network.fc else kernels)
        self._head = target.head if vocabulary is None else kernels.linear(target.head_weight[vocabulary])
        self._vocabulary = torch.arange(config.vocab_size, device=target.device) if vocabulary is None else vocabulary

    def observe(self, features: Tensor, spans: Sequence[Span], store: KVStore) -> None:  # [rows, taps * hidden]
        positions = torch.tensor([at for span in spans for at in range(span.start, span.end)], device=features.device)
        slots = store.slots([(span.pages, span.start, span.end) for span in spans])
        for layer, keys_values in enumerate(self._network.encode(features, positions)):
            store.write(layer, slots, keys_values)

    def guess(
        self, anchors: Sequence[Span], lengths: Sequence[int], extras: Sequence[ExtraTokens], store: KVStore
    ) -> list[Guesses]:
        network = self._network
        tokens = torch.tensor([anchor.tokens[0] for anchor in anchors], device=self._target.device)
        inputs = network.block_tokens(tokens)[:, : max(lengths) + 1]
        embedded = embed_blocks(inputs, self._target, self._config, self._mask_embedding)
        hidden = network.forward(embedded, [self._context(anchor, store) for anchor in anchors])
        logits, candidates = self._likeliest(hidden, extras)
        predecessors = torch.cat([tokens[:, None, None].expand_as(candidates[:, :1]), candidates[:, :-1]], 1)
        scores = network.scale(logits)[:, :, None].expand(-1, -1, candidates.shape[2], -1)
        if network.candidate_selector:
            scores = scores + network.candidate_selector(hidden, predecessors, candidates)
        blocks = zip(candidates.cpu().numpy(), scores.float().cpu().numpy(), lengths, strict=True)
        return [(own[:length], own_scores[:length]) for own, own_scores, length in blocks]

    def _likeliest(self, hidden: Tensor, extras: Sequence[ExtraTokens]) -> tuple[Tensor, Tensor]:
        """[blocks, drafts, hidden] -> the greatest logits and their tokens, each [blocks, drafts, K]."""
        top_k = min(self._config.dflash.selector_top_k, len(self._vocabulary))
        logits, places = self._head(hidden).topk(top_k)
        tokens = self._vocabulary[places]
        for block, extra in enumerate(extras):
            if len(extra.tokens):
                logits[block], places = torch.cat([logits[block], hidden[block] @ extra.rows.T], 1).topk(top_k)
                tokens[block] = torch.cat([tokens[block], extra.tokens.expand(len(places), -1)], 1).gather(1, places)
        return logits, tokens

    def _context(self, anchor: Span, store: KVStore) -> Context:
        table = store.table(anchor.pages, anchor.start)
        layers = [store.gather(layer, table, anchor.start) for layer in range(self._config.num_hidden_layers)]
        return Context(layers, torch.tensor([anchor.start], device=self._target.device))
