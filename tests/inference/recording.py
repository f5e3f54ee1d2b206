"""A stand-in for CUDA graphs on a CPU. As they do, it replays kernels on the same memory, and no Python."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from draftline_inference.networks.attention import TorchCache
from draftline_inference.networks.graphs import Graphs

# Recording fails on whatever waits for the device, or sends it a new tensor.
REFUSED = {"item", "_local_scalar_dense", "is_nonzero", "nonzero", "masked_select", "lift_fresh"}


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.kernels, self.replays = [], 0

    def __torch_dispatch__(self, kernel, _types, arguments=(), named=None):
        if kernel.__name__.partition(".")[0] in REFUSED:
            raise RuntimeError(f"{kernel} is not permitted while a stream is recorded")
        self.kernels.append((kernel, arguments, named or {}, results := kernel(*arguments, **named or {})))
        return results

    def replay(self):
        self.replays += 1
        for kernel, arguments, named, results in self.kernels:
            for kept, new in zip(tree_leaves(results), tree_leaves(kernel(*arguments, **named)), strict=True):
                if isinstance(kept, torch.Tensor) and kept.data_ptr() != new.data_ptr():
                    kept.copy_(new)


def record_on_the_cpu(monkeypatch):
    """Gives every cache graphs, and returns the list that their recordings go into."""
    recordings, make = [], TorchCache.__init__

    def make_with_graphs(cache, *arguments):
        make(cache, *arguments)
        cache.graphs = Graphs(cache.slots.device)
        cache.slots.fill_(torch.nan)  # as requests that failed may leave them

    def record(_, forward):
        with Recording() as recording:
            outputs = forward()
        recordings.append(recording)
        return recording.replay, outputs

    monkeypatch.setattr(TorchCache, "__init__", make_with_graphs)
    monkeypatch.setattr(Graphs, "_record", record)
    return recordings
