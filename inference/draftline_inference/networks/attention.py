"""Causal attention for a pass that holds rows of several sequences."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from draftline_inference.networks.cache import KVCache, Span


class PagedAttention:
    """Attention over the paged KV cache. Each span of rows continues the sequence in its own pages."""

    def __init__(self, spans: Sequence[Span], cache: KVCache) -> None:
        group_size = cache.config.num_attention_heads // cache.config.num_key_value_heads
        self._spans, self._cache = spans, cache
        self._slots = cache.slots(spans)
        self._tables = [cache.table(span.pages, span.end) for span in spans]
        self._masks = [_causal_mask(span.start, len(span.tokens), group_size, cache.keys) for span in spans]
        self.positions = torch.cat([torch.arange(span.start, span.end) for span in spans]).to(cache.keys.device)

    def __call__(self, layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
        """[rows, heads, head_dim] and [rows, 2 * kv_heads, head_dim] -> [rows, heads * head_dim]."""
        self._cache.write(layer, self._slots, keys_values)
        each = queries.split_with_sizes([len(span.tokens) for span in self._spans])
        return torch.cat(
            [
                attend(own, *self._cache.gather(layer, table, span.end), mask)
                for own, span, table, mask in zip(each, self._spans, self._tables, self._masks, strict=True)
            ]
        )


def attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
    """[rows, heads, head_dim] over [1, kv_heads, positions, head_dim] -> [rows, heads * head_dim]."""
    rows, heads, head_size = queries.shape
    # Heads that share a key head become rows of one head, so that each key is read once.
    grouped = queries.transpose(0, 1).reshape(1, keys.shape[1], -1, head_size)
    if queries.requires_grad and queries.is_cpu and mask is not None:  # the fused kernel's gradient is slow there
        bias = torch.where(mask, 0, -torch.inf).to(queries.dtype)
        mixed = torch.baddbmm(bias, grouped[0], keys[0].mT, alpha=head_size**-0.5).softmax(-1) @ values[0]
    else:
        mixed = functional.scaled_dot_product_attention(grouped, keys, values, mask)
    return mixed.reshape(heads, rows, head_size).transpose(0, 1).reshape(rows, -1)


def _causal_mask(start: int, count: int, group_size: int, like: Tensor) -> Tensor | None:
    if count == 1:
        return None
    return like.new_full((count, start + count), -torch.inf).triu(start + 1).repeat(group_size, 1)
