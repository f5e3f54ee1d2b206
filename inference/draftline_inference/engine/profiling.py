"""Measures what passes cost on this machine, once, as a worker starts."""

import time
from collections.abc import Callable
from itertools import accumulate

import torch

from draftline_inference.engine.draft_length import PassCosts
from draftline_inference.networks.cache import Span, pages_for
from draftline_inference.networks.drafting import Drafter, PendingFeatures
from draftline_inference.networks.target import Target

_ROWS = (1, 2, 3, 4, 6, 8, 9, 12, 16, 24, 32, 64)
_FAR = 1024
_BLOCKS = 4
_REPEATS = 3  # the quickest counts, as other programs can only slow one down


@torch.inference_mode()
def measure(target: Target, drafter: Drafter) -> PassCosts:
    # Every position lies in the same few pages: only the time matters.
    cache, drafter_cache, pages = target.new_cache(8), drafter.new_cache(8), [*range(8)] * pages_for(_FAR)
    taps = drafter.config.dflash.target_layer_ids
    length = drafter.config.dflash.block_size - 1
    features = target.run([Span([0] * 3, 0, pages)], cache, taps).features
    extra = drafter.new_extra_tokens()

    def verify(rows: int, start: int) -> Callable[[], object]:
        return lambda: target.head(target.run([Span([0] * rows, start, pages)], cache, taps).hidden).cpu()

    def draft(blocks: int) -> Callable[[], object]:
        def run() -> object:
            drafter.extend_context([PendingFeatures(features, 128, pages)] * blocks, drafter_cache)
            return drafter.propose([Span([0], 131, pages)] * blocks, [length] * blocks, [extra] * blocks, drafter_cache)

        return run

    works = [*(verify(rows, 0) for rows in _ROWS), verify(8, _FAR), draft(1), draft(_BLOCKS)]
    *passes, far, one, several = map(
        min, zip(*([_seconds(work) for work in works] for _ in range(_REPEATS)), strict=True)
    )
    row = max(0, several - one) / ((_BLOCKS - 1) * (length + 1))
    rising = list(accumulate(reversed(passes), min))[::-1]
    return PassCosts(
        _ROWS, rising, max(0, far - passes[_ROWS.index(8)]) / (8 * _FAR), max(0, one - row * (length + 1)), row
    )


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
