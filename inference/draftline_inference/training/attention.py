"""The drafter's attention in training, where many blocks share one sequence's context."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from draftline_inference.networks.attention import Reach


@dataclass(frozen=True, slots=True)
class Context:
    """One sequence's keys and values, and the positions at which its blocks start."""

    layers: Sequence[tuple[Tensor, Tensor]]  # keys and values, each [1, kv_heads, positions, head_dim]
    anchors: Tensor  # [blocks]


class ContextAttention:
    """Attention in which a row sees the context before its anchor, and its own block."""

    def __init__(self, contexts: Sequence[Context], length: int) -> None:
        self._contexts, self._length = contexts, length
        anchors = torch.cat([context.anchors for context in contexts])
        self.positions = (anchors[:, None] + torch.arange(length, device=anchors.device)).flatten()

    def __call__(self, layer: int, queries: Tensor, keys_values: Tensor, reach: Reach) -> Tensor:
        """[rows, heads, head_dim] and [rows, 2 * kv_heads, head_dim] -> [rows, heads * head_dim]."""
        counts, mixed = [len(context.anchors) * self._length for context in self._contexts], []
        parts = (each.split_with_sizes(counts) for each in (self.positions, queries, keys_values))
        for context, rows, own_queries, own in zip(self._contexts, *parts, strict=True):
            (keys, values), (own_keys, own_values) = context.layers[layer], own.transpose(0, 1)[None].chunk(2, 1)
            past = torch.arange(keys.shape[2], device=rows.device)
            block = torch.arange(len(rows), device=rows.device) // self._length
            visible = torch.cat([past < context.anchors[block, None], block == block[:, None]], 1)
            mask = reach.limit(visible, rows[:, None], torch.cat([past, rows]))
            mixed.append(_attend(own_queries, torch.cat([keys, own_keys], 2), torch.cat([values, own_values], 2), mask))
        return torch.cat(mixed)


def _attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    """[rows, heads, head_dim] over [1, kv_heads, positions, head_dim] -> [rows, heads * head_dim]."""
    rows, heads, head_size = queries.shape
    # Heads that share a key head become rows of one head, so that each key is read once.
    grouped, mask = (
        queries.transpose(0, 1).reshape(1, keys.shape[1], -1, head_size),
        mask.repeat(heads // keys.shape[1], 1),
    )
    if queries.requires_grad and queries.is_cpu:  # the fused kernel's gradient is slow there
        bias = torch.where(mask, 0, -torch.inf).to(queries.dtype)
        mixed = torch.baddbmm(bias, grouped[0], keys[0].mT, alpha=head_size**-0.5).softmax(-1) @ values[0]
    else:
        mixed = functional.scaled_dot_product_attention(grouped, keys, values, mask)
    return mixed.reshape(heads, rows, head_size).transpose(0, 1).reshape(rows, -1)
