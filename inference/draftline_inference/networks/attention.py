"""Attention over the paged cache in torch's kernels, for all of a pass's sequences at once."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from draftline_inference.checkpoints.config import DecoderConfig
from draftline_inference.networks import flat_batch
from draftline_inference.networks.cache import PAGE_TOKENS, KVCache, Span
from draftline_inference.networks.graphs import Graphs, Outputs


class Reach(NamedTuple):
    """Which of its sequence's positions a row sees."""

    is_causal: bool = True
    window: int | None = None

    def limit(self, visible: Tensor, rows: Tensor, keys: Tensor) -> Tensor:  # the last two are positions
        if self.is_causal:
            visible = visible & (keys <= rows)
        return visible & (keys > rows - self.window) & (keys < rows + self.window) if self.window else visible


CAUSAL = Reach()


class TorchCache(KVCache):
    """A cache in which each position's keys and values lie together, in a slot."""

    def __init__(self, config: DecoderConfig, page_count: int, device: torch.device, dtype: torch.dtype) -> None:
        # One page more, for padding to write to.
        shape = config.num_hidden_layers, page_count + 1, PAGE_TOKENS, 2 * config.num_key_value_heads, config.head_size
        pages = torch.zeros(shape, device=device, dtype=dtype)
        super().__init__(config, page_count, pages.transpose(0, 1))
        self.slots = pages.flatten(1, 2)
        self.graphs = Graphs(device) if device.type == "cuda" else None

    def run(self, spans: Sequence[Span], name: Hashable, forward: Callable[["PagedAttention"], Outputs]) -> Outputs:
        """Run a pass over these spans. It may be padded: its outputs then have further rows, which mean nothing."""
        self.check(self.config, spans)  # on a GPU, one bad index would end every later pass too

        def on_device(rows: Tensor, *groups: Tensor) -> Outputs:
            return forward(PagedAttention(self.slots, rows, groups, self.config))

        if self.graphs and (arrays := flat_batch.padded(spans, self.page_count * PAGE_TOKENS)):
            return self.graphs.run(name, on_device, [*map(torch.from_numpy, arrays)])
        return on_device(*(torch.from_numpy(each).to(self.slots.device) for each in flat_batch.grouped(spans)))


class _Group:
    """Sequences that share one call of attention."""

    def __init__(self, queries: Tensor, pages: Tensor, positions: Tensor) -> None:  # [spans, rows], [spans, pages]
        self.queries, self._positions = queries, positions[queries][..., None]
        self._keys = torch.arange(pages.shape[1] * PAGE_TOKENS, device=pages.device)
        # Past its end a span reads its last slot again. What lies there is another request's, and need not be finite.
        read = torch.minimum(self._keys, self._positions[:, -1])
        self.slots = (pages.gather(1, read // PAGE_TOKENS) * PAGE_TOKENS + read % PAGE_TOKENS).flatten()
        self._masks: dict[Reach, Tensor] = {}

    def mask(self, reach: Reach, sharing: int, like: Tensor) -> Tensor:
        """What is added to the scores, [spans, 1, rows * sharing, positions]."""
        if reach not in self._masks:
            own = (self._keys <= self._positions[:, -1:]).expand(-1, self.queries.shape[1], -1)
            mask = like.new_full(own.shape, -torch.inf).masked_fill_(reach.limit(own, self._positions, self._keys), 0)
            self._masks[reach] = mask[:, None, :, None].expand(-1, -1, -1, sharing, -1).flatten(2, 3).contiguous()
        return self._masks[reach]


class PagedAttention:
    """One pass's attention. Nothing in it waits for the device, so a graph can record it."""

    def __init__(self, slots: Tensor, rows: Tensor, groups: Sequence[Tensor], config: DecoderConfig) -> None:
        self._cache, self._kv_heads = slots, config.num_key_value_heads
        self.tokens, self.positions, self._slots, self._places = rows
        self._groups = [_Group(*each, self.positions) for each in zip(groups[::2], groups[1::2], strict=True)]

    def __call__(self, layer: int, queries: Tensor, keys_values: Tensor, reach: Reach = CAUSAL) -> Tensor:
        """[rows, heads, head_dim] and [rows, 2 * kv_heads, head_dim] -> [rows, heads * head_dim]."""
        self._cache[layer].index_copy_(0, self._slots, keys_values)
        mixed = [self._attend(self._cache[layer], queries, group, reach) for group in self._groups]
        return (torch.cat(mixed) if len(mixed) > 1 else mixed[0]).index_select(0, self._places)

    def _attend(self, cache: Tensor, queries: Tensor, group: _Group, reach: Reach) -> Tensor:
        (spans, rows), kv_heads, head_size = group.queries.shape, self._kv_heads, queries.shape[2]
        keys, values = cache.index_select(0, group.slots).view(spans, -1, 2, kv_heads, head_size).permute(2, 0, 3, 1, 4)
        # Heads that share a key head become rows of one head, so that each key is read once.
        own = queries[group.queries].reshape(spans, rows, kv_heads, -1, head_size).transpose(1, 2)
        mask = group.mask(reach, own.shape[3], queries)
        mixed = functional.scaled_dot_product_attention(own.flatten(2, 3), keys, values, mask)
        return torch.unflatten(mixed, 2, (rows, -1)).transpose(1, 2).reshape(spans * rows, -1)
