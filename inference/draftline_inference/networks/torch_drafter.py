"""Proposing drafts with torch's kernels. `native_drafter.py` does the same with ours."""

from collections.abc import Sequence

import torch
from torch import Tensor

from draftline_inference.checkpoints.config import DrafterConfig
from draftline_inference.checkpoints.weights import Weights
from draftline_inference.kernels.dispatch import Kernels
from draftline_inference.networks.cache import KVCache, Span
from draftline_inference.networks.drafter import Context, DrafterNetwork, Projection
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

    def _write_context(self, features: Tensor, spans: Sequence[Span], cache: KVCache) -> None:  # [rows, taps * hidden]
        positions = torch.tensor([at for span in spans for at in range(span.start, span.end)], device=features.device)
        slots = cache.slots(spans)
        for layer, keys_values in enumerate(self._network.encode(features, positions)):
            cache.write(layer, slots, keys_values)

    def propose(
        self, anchors: Sequence[Span], lengths: Sequence[int], extras: Sequence[ExtraTokens], cache: KVCache
    ) -> list[Lattice]:
        network = self._network
        tokens = torch.tensor([anchor.tokens[0] for anchor in anchors], device=self._target.device)
        inputs = network.block_tokens(tokens)[:, : max(lengths) + 1]
        embedded = embed_blocks(inputs, self._target, self.config, self._mask_embedding)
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
        top_k = min(self.config.dflash.selector_top_k, len(self._vocabulary))
        logits, places = self._head(hidden).topk(top_k)
        tokens = self._vocabulary[places]
        for block, extra in enumerate(extras):
            if len(extra.tokens):
                logits[block], places = torch.cat([logits[block], hidden[block] @ extra.rows.T], 1).topk(top_k)
                tokens[block] = torch.cat([tokens[block], extra.tokens.expand(len(places), -1)], 1).gather(1, places)
        return logits, tokens

    def _context(self, anchor: Span, cache: KVCache) -> Context:
        table = cache.table(anchor.pages, anchor.start)
        layers = [cache.gather(layer, table, anchor.start) for layer in range(self.config.num_hidden_layers)]
        return Context(layers, torch.tensor([anchor.start], device=self._target.device))
