"""The paged KV cache. It is allocated at once, and any page can be given to any sequence."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from draftline_inference.checkpoints.config import DecoderConfig
from draftline_inference.kernels.memory import Arena

PAGE_TOKENS = 32


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE_TOKENS)


def bytes_a_token(config: DecoderConfig, dtype: torch.dtype) -> int:
    return 2 * config.num_hidden_layers * config.num_key_value_heads * config.head_size * dtype.itemsize


class Span(NamedTuple):
    """Tokens that continue a sequence. Whatever its pages hold from `start` on is overwritten."""

    tokens: Sequence[int]
    start: int
    pages: Sequence[int]

    @property
    def end(self) -> int:
        return self.start + len(self.tokens)


class KVCache:
    def __init__(self, config: DecoderConfig, page_count: int, device: torch.device, dtype: torch.dtype) -> None:
        self.config, self.page_count = config, page_count
        pages = config.num_hidden_layers, config.num_key_value_heads, page_count
        # Keys lie crosswise, so that a vector holds one channel of many positions. Zeroing claims the memory now.
        zeros = Arena().zeros if device.type == "cpu" else partial(torch.zeros, device=device)
        self.keys: Tensor = zeros(*pages, config.head_size, PAGE_TOKENS, dtype=dtype)
        self.values: Tensor = zeros(*pages, PAGE_TOKENS, config.head_size, dtype=dtype)

    def check(self, config: DecoderConfig, spans: Sequence[Span]) -> None:
        for span in spans:
            is_inside = span.tokens and span.start >= 0 and pages_for(span.end) <= len(span.pages)
            if config is not self.config or not (
                is_inside and 0 <= min(span.pages) <= max(span.pages) < self.page_count
            ):
                raise ValueError("a span does not lie in this cache's pages")

    def slots(self, spans: Sequence[Span]) -> Tensor:
        """The page and the offset of each position in the spans, [2, positions]."""
        slots = [
            (span.pages[at // PAGE_TOKENS], at % PAGE_TOKENS) for span in spans for at in range(span.start, span.end)
        ]
        return torch.tensor(slots, device=self.keys.device).T

    def write(self, layer: int, slots: Tensor, keys_values: Tensor) -> None:  # [rows, 2 * kv_heads, head_dim]
        keys, values = keys_values.chunk(2, 1)
        self.keys[layer].permute(1, 3, 0, 2)[slots[0], slots[1]] = keys
        self.values[layer].permute(1, 2, 0, 3)[slots[0], slots[1]] = values

    def copy(self, pages: Sequence[int], to: Sequence[int]) -> None:
        for half in (self.keys, self.values):
            half[:, :, list(to)] = half[:, :, list(pages)]

    def table(self, pages: Sequence[int], length: int) -> Tensor:
        return torch.tensor(pages[: pages_for(length)], device=self.keys.device)

    def gather(self, layer: int, table: Tensor, length: int) -> tuple[Tensor, Tensor]:
        """A sequence's keys and values, each [1, kv_heads, length, head_dim]."""
        keys, values = self.keys[layer].index_select(1, table).mT, self.values[layer].index_select(1, table)
        return keys.flatten(1, 2)[None, :, :length], values.flatten(1, 2)[None, :, :length]
