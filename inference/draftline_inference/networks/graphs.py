"""CUDA graphs. A step is a thousand small kernels, and launching them one by one takes longer than they do."""

import logging
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

Outputs = Sequence[Tensor]
_MOST_GRAPHS = 128  # each keeps its outputs' memory
_SIGHTINGS_TO_DISPLACE = 32  # the graph that is longest unused. Recording costs several steps
_SIGHTINGS_TO_RETRY = 1000  # memory may have been short only for a moment

logger = logging.getLogger(__name__)


class _Graph(NamedTuple):
    inputs: Sequence[Tensor]
    replay: Callable[[], None]
    outputs: Outputs


class Graphs:
    """The graphs of one cache's passes. A shape is recorded when it comes a second time."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._sightings = Counter[Hashable]()  # of the shapes that have no graph
        self._graphs: dict[Hashable, _Graph] = {}  # in the order of their last use
        self._pool: tuple[torch.cuda._POOL_HANDLE, torch.cuda.Stream] | None = None

    def run(self, name: Hashable, forward: Callable[..., Outputs], inputs: Sequence[Tensor]) -> Outputs:
        """`forward(*inputs)` on the device. What it launches may depend only on `name` and the inputs' shapes."""
        key = name, *(each.shape for each in inputs)
        if not (graph := self._graphs.pop(key, None) or self._record_if_due(key, forward, inputs)):
            return forward(*(each.to(self._device, non_blocking=True) for each in inputs))
        self._graphs[key] = graph
        if len(self._graphs) > _MOST_GRAPHS:
            del self._graphs[next(iter(self._graphs))]
        for place, given in zip(graph.inputs, inputs, strict=True):
            place.copy_(given, non_blocking=True)
        graph.replay()
        return [each.clone() for each in graph.outputs]  # the graphs share their memory

    def _record_if_due(self, key: Hashable, forward: Callable[..., Outputs], inputs: Sequence[Tensor]) -> _Graph | None:
        self._sightings[key] += 1
        if self._sightings[key] < (2 if len(self._graphs) < _MOST_GRAPHS else _SIGHTINGS_TO_DISPLACE):
            return None
        del self._sightings[key]
        kept = [each.to(self._device, copy=True) for each in inputs]
        try:
            return _Graph(kept, *self._record(lambda: forward(*kept)))
        except RuntimeError:
            logger.warning("A pass could not be recorded as a graph, so passes of its shape are slower", exc_info=True)
            self._sightings[key], self._pool = -_SIGHTINGS_TO_RETRY, None  # the pool may be left half used
            return None

    def _record(self, forward: Callable[[], Outputs]) -> tuple[Callable[[], None], Outputs]:
        with torch.cuda.device(self._device):
            self._pool = self._pool or (torch.cuda.graph_pool_handle(), torch.cuda.Stream())  # type: ignore[no-untyped-call]
            graph, (pool, stream) = torch.cuda.CUDAGraph(), self._pool
            stream.wait_stream(torch.cuda.current_stream())
            try:
                with torch.cuda.stream(stream):
                    forward()  # cuBLAS sets itself up on each stream, which it may not do while it is recorded
                    with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
                        return graph.replay, forward()
            finally:
                torch.cuda.current_stream().wait_stream(stream)
