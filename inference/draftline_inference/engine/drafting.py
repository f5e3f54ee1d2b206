"""A drafter checkpoint, loaded for serving."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from draftline_inference.card import VOCABULARY_FILE, read_vocabulary
from draftline_inference.engine.sampling import Lattice
from draftline_inference.errors import InferenceError
from draftline_inference.networks import kernels
from draftline_inference.networks.cache import KVCache
from draftline_inference.networks.config import read_drafter_config
from draftline_inference.networks.drafter import Context, DrafterNetwork, Projection
from draftline_inference.networks.target import Target
from draftline_inference.networks.weights import Weights


class Drafter:
    def __init__(self, folder: Path, target: Target) -> None:
        self.config = read_drafter_config(folder)
        self._target = target
        self._network = network = DrafterNetwork(self.config).requires_grad_(False)
        weights = Weights(folder)
        for name, parameter in network.named_parameters():
            parameter.copy_(weights.read(name, *parameter.shape))
        for module in network.to(target.device, target.dtype).modules():
            if isinstance(module, Projection):
                module.pack()

        # The whole head costs more than the rest of the drafter, so a short vocabulary is used where there is one.
        self._vocabulary, self._head = torch.arange(self.config.vocab_size, device=target.device), target.head
        if short := read_vocabulary(folder):
            if not all(0 <= token < self.config.vocab_size for token in short):
                raise InferenceError(f"{folder / VOCABULARY_FILE} lists tokens that the target lacks. Delete it.")
            self._vocabulary = self._vocabulary[sorted(set(short))]
            self._head = kernels.linear(target.head_weight[self._vocabulary], target.device, target.dtype)

    def new_cache(self) -> KVCache:
        return KVCache(self.config, self._target.device, self._target.dtype)

    def observe(self, features: Tensor, cache: KVCache) -> None:  # [rows, taps * hidden]
        """Add positions that the target has read, and kept, to a sequence's context."""
        positions = torch.arange(cache.length, cache.length + len(features), device=features.device)
        for layer, keys_values in enumerate(self._network.encode(features, positions)):
            cache.write(layer, keys_values)
        cache.length += len(features)

    def propose(self, anchors: Sequence[int], caches: Sequence[KVCache]) -> list[Lattice]:
        """A block for each sequence, all in one pass."""
        network, device = self._network, self._target.device
        tokens = torch.tensor(anchors, device=device)
        contexts = [Context(cache.contents(), torch.tensor([cache.length], device=device)) for cache in caches]
        hidden = network(self._target.embed(network.block_tokens(tokens)), contexts)
        best = self._head(hidden).topk(min(self.config.dflash.selector_top_k, len(self._vocabulary)))
        candidates = self._vocabulary[best.indices]  # [sequences, drafts, K]
        predecessors = torch.cat([tokens[:, None, None].expand_as(candidates[:, :1]), candidates[:, :-1]], 1)
        scores = self._scale(best.values)[:, :, None] + network.candidate_selector(hidden, predecessors, candidates)
        return [Lattice(*own) for own in zip(candidates.cpu().numpy(), scores.float().cpu().numpy(), strict=True)]

    def _scale(self, logits: Tensor) -> Tensor:
        logits = logits * self.config.dflash.output_multiplier
        cap = self.config.dflash.final_logit_softcapping
        return torch.tanh(logits / cap) * cap if cap else logits
