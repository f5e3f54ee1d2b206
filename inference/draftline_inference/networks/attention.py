"""Causal attention for a pass that holds rows of several sequences."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from draftline_inference.networks.cache import KVCache


class Attention(Protocol):
    """Where the rows of one pass stand, and what each of them sees."""

    positions: Tensor  # [rows]

    def __call__(self, layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
        """[rows, heads, head_dim] and [rows, 2 * kv_heads, head_dim] -> [rows, heads * head_dim]."""
        ...


class CachedAttention:
    """Each span of rows continues the sequence in its own cache. The caller advances the caches afterwards."""

    def __init__(self, caches: Sequence[KVCache], counts: Sequence[int], group_size: int) -> None:
        like = caches[0].layers[0]
        self._caches = caches
        self._counts = list(counts)
        spans = [(cache.length, count) for cache, count in zip(caches, counts, strict=True)]
        self._masks = [_causal_mask(start, count, group_size, like) for start, count in spans]
        self.positions = torch.cat([torch.arange(start, start + count) for start, count in spans]).to(like.device)

    def __call__(self, layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
        if len(self._caches) == 1:
            return attend(queries, *self._caches[0].write(layer, keys_values), self._masks[0])
        rows = queries.split_with_sizes(self._counts), keys_values.split_with_sizes(self._counts)
        return torch.cat(
            [
                attend(own_queries, *cache.write(layer, own_keys_values), mask)
                for cache, mask, own_queries, own_keys_values in zip(self._caches, self._masks, *rows, strict=True)
            ]
        )


def attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
    """[rows, heads, head_dim] over [1, kv_heads, positions, head_dim] -> [rows, heads * head_dim]."""
    rows, heads, head_size = queries.shape
    # Heads that share a key head become rows of one head, so that each key is read once.
    grouped = queries.transpose(0, 1).reshape(1, keys.shape[1], -1, head_size)
    mixed = functional.scaled_dot_product_attention(grouped, keys, values, mask)
    return mixed.reshape(heads, rows, head_size).transpose(0, 1).reshape(rows, -1)


def _causal_mask(start: int, count: int, group_size: int, like: Tensor) -> Tensor | None:
    if count == 1:
        return None
    return like.new_full((count, start + count), -torch.inf).triu(start + 1).repeat(group_size, 1)
