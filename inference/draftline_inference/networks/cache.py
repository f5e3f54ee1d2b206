"""One sequence's keys and values."""

import torch
from torch import Tensor

from draftline_inference.networks.config import DecoderConfig
from draftline_inference.networks.memory import returnable_empty

PAGE_TOKENS = 128


def whole_pages(tokens: int) -> int:
    """The room that a cache takes to hold this many tokens."""
    return -(-tokens // PAGE_TOKENS) * PAGE_TOKENS


class KVCache:
    """Grows a page at a time. Only the first `length` positions count, so forgetting drafts is one assignment."""

    def __init__(self, config: DecoderConfig, device: torch.device, dtype: torch.dtype) -> None:
        empty = torch.empty(1, 2 * config.num_key_value_heads, 0, config.head_size, device=device, dtype=dtype)
        self.layers = [empty] * config.num_hidden_layers  # each [1, key heads then value heads, room, head_dim]
        self.length = 0

    def write(self, layer: int, keys_values: Tensor) -> tuple[Tensor, Tensor]:  # [rows, 2 * kv_heads, head_dim]
        """Put rows after `length`, and return all keys and all values, each [1, kv_heads, positions, head_dim]."""
        end = self.length + keys_values.shape[0]
        stored = self.layers[layer]
        if end > stored.shape[2]:
            grown = returnable_empty(stored, 1, stored.shape[1], whole_pages(end), stored.shape[3])
            grown[:, :, : self.length] = stored[:, :, : self.length]
            stored = self.layers[layer] = grown
        stored[0, :, self.length : end] = keys_values.transpose(0, 1)
        return self._up_to(layer, end)

    def contents(self) -> list[tuple[Tensor, Tensor]]:
        return [self._up_to(layer, self.length) for layer in range(len(self.layers))]

    def _up_to(self, layer: int, end: int) -> tuple[Tensor, Tensor]:
        keys, values = self.layers[layer][:, :, :end].chunk(2, 1)
        return keys, values
