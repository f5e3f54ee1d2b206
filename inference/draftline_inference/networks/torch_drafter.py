"""Proposing drafts with torch's kernels. `native_drafter.py` does the same with ours."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from draftline_inference.checkpoints.config import DrafterConfig
from draftline_inference.checkpoints.weights import Weights
from draftline_inference.kernels.dispatch import Kernels
from draftline_inference.networks import flat_batch
from draftline_inference.networks.attention import PagedAttention, TorchCache
from draftline_inference.networks.cache import KVCache, Span
from draftline_inference.networks.drafter import DrafterNetwork, Projection
from draftline_inference.networks.drafting import Drafter, ExtraTokens, Lattice, embed_blocks
from draftline_inference.networks.target import Target


class TorchDrafter(Drafter):
    def __init__(self, config: DrafterConfig, weights: Weights, target: Target, kernels: Kernels) -> None:
        super().__init__(config, weights, target, kernels)
        self._network = network = DrafterNetwork(config).requires_grad_(False)
        network.load(weights)
        for module in network.to(target.device, target.dtype).modules():
            if isinstance(module, Projection):
                module.pack(target.kernels.unquantized() if module is network.fc else kernels)

    def new_cache(self, page_count: int) -> KVCache:
        return TorchCache(self.config, page_count, self._target.device, self._target.dtype)

    def _write_context(self, features: Tensor, spans: Sequence[Span], cache: KVCache) -> None:  # [rows, taps * hidden]
        assert isinstance(cache, TorchCache)
        _, positions, slots = torch.from_numpy(flat_batch.rows_of(spans)).to(features.device)
        for layer, keys_values in enumerate(self._network.encode(features, positions)):
            cache.slots[layer].index_copy_(0, slots, keys_values)

    def propose(
        self, anchors: Sequence[Span], lengths: Sequence[int], extras: Sequence[ExtraTokens], cache: KVCache
    ) -> list[Lattice]:
        assert isinstance(cache, TorchCache)
        network, block = self._network, max(lengths) + 1

        def forward(attention: PagedAttention) -> list[Tensor]:
            tokens = attention.tokens.view(-1, block)
            embedded = embed_blocks(tokens, self._target, self.config, self._mask_embedding)
            return [network.forward(embedded, attention), tokens[:, :1, None]]

        spans = self._blocks(anchors, [block - 1] * len(anchors))
        hidden, firsts = (each[: len(anchors)] for each in cache.run(spans, block, forward))
        logits, candidates = self._top_k(hidden, extras)
        predecessors = torch.cat([firsts.expand_as(candidates[:, :1]), candidates[:, :-1]], 1)
        scores = network.scale(logits)[:, :, None].expand(-1, -1, candidates.shape[2], -1)
        if network.candidate_selector:
            scores = scores + network.candidate_selector(hidden, predecessors, candidates)
        blocks = zip(candidates.cpu().numpy(), scores.float().cpu().numpy(), lengths, strict=True)
        return [Lattice(own[:length], own_scores[:length]) for own, own_scores, length in blocks]

    def _top_k(self, hidden: Tensor, extras: Sequence[ExtraTokens]) -> tuple[Tensor, Tensor]:
        """[blocks, drafts, hidden] -> the greatest logits and their tokens, each [blocks, drafts, K]."""
        top_k = min(self.config.dflash.selector_top_k, len(self._vocabulary))
        logits, places = self._head(hidden).topk(top_k)
        tokens = self._vocabulary[places]
        if not any(len(each.tokens) for each in extras):
            return logits, tokens
        extra = pad_sequence([each.tokens for each in extras], True, -1)[:, None].expand(-1, hidden.shape[1], -1)
        scored = (hidden @ pad_sequence([each.rows for each in extras], True).mT).masked_fill_(extra < 0, -torch.inf)
        logits, places = torch.cat([logits, scored], 2).topk(top_k)
        return logits, torch.cat([tokens, extra], 2).gather(2, places)
