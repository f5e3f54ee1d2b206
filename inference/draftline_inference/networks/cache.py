"""The paged KV cache. It is allocated at once, and any page can be given to any sequence."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from draftline_inference.checkpoints.config import DecoderConfig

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
    """What every cache has. `NativeCache` and `TorchCache` each lay it out as their kernels read it."""

    def __init__(self, config: DecoderConfig, page_count: int, by_page: Tensor) -> None:  # a view, [pages, ...]
        self.config, self.page_count, self._by_page = config, page_count, by_page

    def check(self, config: DecoderConfig, spans: Sequence[Span]) -> None:
        for span in spans:
            is_inside = span.tokens and span.start >= 0 and pages_for(span.end) <= len(span.pages)
            if config is not self.config or not (
                is_inside and 0 <= min(span.pages) <= max(span.pages) < self.page_count
            ):
                raise ValueError("a span does not lie in this cache's pages")

    def copy(self, pages: Sequence[int], to: Sequence[int]) -> None:
        self._by_page[list(to)] = self._by_page[list(pages)]
