"""Measures what passes cost on this machine, once, as a worker starts."""

import time
from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate

import torch

from draftline_inference.checkpoints.config import DecoderConfig
from draftline_inference.engine.draft_length import PassCosts
from draftline_inference.engine.model import LoadedModel
from draftline_inference.engine.request import GREEDY
from draftline_inference.engine.runners.runner import Outcome, Work
from draftline_inference.engine.sampling import Draft
from draftline_inference.networks.cache import Span, pages_for
from draftline_inference.networks.drafting import PendingFeatures

_FEW_ROWS = (1, 8, 16)  # enough to pace prompts, where no drafts' lengths are chosen
_SPAN_ROWS = 8
_FAR = 1024
_BLOCKS = 4
_REPEATS = 3  # the quickest counts, as other programs can only slow one down. On a GPU, the third replays a graph


@torch.inference_mode()
def measure(model: LoadedModel, *, for_drafts: bool = True) -> PassCosts:
    # Every position lies in the same few pages: only the time matters.
    runner, pages = model.runner(model.target, 8), [*range(8)] * pages_for(_FAR)
    drafter, sizes = (model.drafter, runner.timed_rows) if for_drafts else (None, _FEW_ROWS)
    taps, sampler = drafter.config.dflash.target_layer_ids if drafter else (), runner.new_sampler(GREEDY, None)

    def verify(rows: int, start: int) -> Callable[[], list[Outcome]]:
        spans = [Span([0] * min(_SPAN_ROWS, rows - at), start, pages) for at in range(0, rows, _SPAN_ROWS)]
        return lambda: runner.run([Work(span, Draft([*span.tokens[1:]]), sampler, 0) for span in spans], taps)

    *passes, far = _quickest([*(verify(rows, 0) for rows in sizes), verify(8, _FAR)])
    costs = PassCosts(sizes, list(accumulate(reversed(passes), min))[::-1], 0, 0, 0)
    # A difference of two timings may be all noise, but attention is never cheaper than its arithmetic.
    position = max((far - passes[sizes.index(8)]) / (8 * _FAR), costs.row * _position_in_rows(model.target.config))
    if drafter is None:
        return replace(costs, position=position)

    drafter_cache, length = drafter.new_cache(8), drafter.config.dflash.block_size - 1
    features, extra = verify(3, 0)()[0].features, drafter.new_extra_tokens()

    def draft(blocks: int) -> Callable[[], object]:
        def run() -> object:
            drafter.extend_context([PendingFeatures(features, 128, pages)] * blocks, drafter_cache)
            return drafter.propose([Span([0], 131, pages)] * blocks, [length] * blocks, [extra] * blocks, drafter_cache)

        return run

    # The target runs between them, as it does in a step, so that they find the CPU's caches cold.
    _, one, several = _quickest([verify(1, 0), draft(1), draft(_BLOCKS)])
    row = max(0, several - one) / ((_BLOCKS - 1) * (length + 1))
    return replace(costs, position=position, drafter=max(0, one - row * (length + 1)), block_row=row)


def _position_in_rows(config: DecoderConfig) -> float:
    """The multiplications for attending to one position, as a share of those for one row's matrices."""
    queries, keys = (heads * config.head_size for heads in (config.num_attention_heads, config.num_key_value_heads))
    a_layer = config.hidden_size * (2 * queries + 2 * keys + 3 * config.intermediate_size)
    return 2 * queries / (a_layer + config.hidden_size * config.vocab_size / config.num_hidden_layers)


def _quickest(works: list[Callable[[], object]]) -> list[float]:
    return list(map(min, zip(*([_seconds(work) for work in works] for _ in range(_REPEATS)), strict=True)))


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
