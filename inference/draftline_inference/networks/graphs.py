"""CUDA graphs. A step is a thousand small kernels, and launching them one by one takes longer than they do."""

import logging
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

Outputs = Sequence[Tensor]
_MOST_GRAPHS = 128  # each keeps its outputs' memory. Passes of further shapes run kernel by kernel

logger = logging.getLogger(__name__)


class _Graph(NamedTuple):
    inputs: Sequence[Tensor]
    replay: Callable[[], None]
    outputs: Outputs


class Graphs:
    """The graphs of one cache's passes. A shape is recorded when it comes a second time."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._seen: set[Hashable] = set()
        self._graphs: dict[Hashable, _Graph | None] = {}

    def run(self, name: Hashable, forward: Callable[..., Outputs], inputs: Sequence[Tensor]) -> Outputs:
        """`forward(*inputs)` on the device. What it launches may depend only on `name` and the inputs' shapes."""
        key = name, *(each.shape for each in inputs)
        if key in self._seen and key not in self._graphs and len(self._graphs) < _MOST_GRAPHS:
            kept = [each.to(self._device, copy=True) for each in inputs]
            try:
                self._graphs[key] = _Graph(kept, *self._record(lambda: forward(*kept)))
            except RuntimeError:
                logger.warning(
                    "A pass could not be recorded as a graph, so passes of its shape are slower", exc_info=True
                )
                self._graphs[key] = None
        self._seen.add(key)
        if not (graph := self._graphs.get(key)):
            return forward(*(each.to(self._device, non_blocking=True) for each in inputs))
        for place, given in zip(graph.inputs, inputs, strict=True):
            place.copy_(given, non_blocking=True)
        graph.replay()
        return [each.clone() for each in graph.outputs]  # the graphs share their memory

    def _record(self, forward: Callable[[], Outputs]) -> tuple[Callable[[], None], Outputs]:
        with torch.cuda.device(self._device):
            graph, (pool, stream) = torch.cuda.CUDAGraph(), self._pool_and_stream
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                forward()  # cuBLAS sets itself up on each stream, which it may not do while it is recorded
                with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
                    outputs = forward()
            torch.cuda.current_stream().wait_stream(stream)
        return graph.replay, outputs

    @cached_property
    def _pool_and_stream(self) -> tuple["torch.cuda._POOL_HANDLE", torch.cuda.Stream]:
        return torch.cuda.graph_pool_handle(), torch.cuda.Stream(self._device)  # type: ignore[no-untyped-call]
