"""A drafter in our own kernels. Its work is small, so calls into torch would cost more than the arithmetic."""

import ctypes
from collections.abc import Sequence
from ctypes import c_float, c_int32, c_void_p
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor

from draftline_inference.checkpoints.config import DrafterConfig
from draftline_inference.checkpoints.weights import Weights
from draftline_inference.kernels.dispatch import Kernels
from draftline_inference.kernels.matrices import Matrix
from draftline_inference.networks import native_decoder, rotary
from draftline_inference.networks.cache import KVCache, Span
from draftline_inference.networks.drafting import Drafter, ExtraTokens, Lattice, embed_blocks
from draftline_inference.networks.layer import drafter_layer
from draftline_inference.networks.target import Target

_MOST_CANDIDATES = 1024  # they are kept on the stack


class _Selector(ctypes.Structure):
    _fields_ = [
        *((name, c_void_p) for name in ("vocabulary", "predecessors", "successors")),
        *((name, c_int32) for name in ("size", "top_k", "rank", "hidden")),
        *((name, c_float) for name in ("multiplier", "cap")),
    ]


def can_run(config: DrafterConfig, kernels: Kernels) -> bool:
    is_plain = (
        "sliding_attention" not in (config.layer_types or ()) and config.dflash.selector_top_k <= _MOST_CANDIDATES
    )
    return bool(kernels.native) and native_decoder.can_run(config) and is_plain


class NativeDrafter(Drafter):
    def __init__(self, config: DrafterConfig, weights: Weights, target: Target, kernels: Kernels) -> None:
        super().__init__(config, weights, target, kernels)
        assert kernels.native
        self._library = kernels.native
        dflash, hidden, indices = config.dflash, config.hidden_size, range(config.num_hidden_layers)
        layers = [drafter_layer(weights, index, config, kernels) for index in indices]
        final_norm, self._context_norm = (
            weights.read(f"{name}.weight", hidden).float() for name in ("norm", "hidden_norm")
        )
        self._decoder = native_decoder.Decoder(
            self._library, config, layers, final_norm, rotary.frequencies(config), is_causal=bool(config.is_causal)
        )
        # Not in int8: the weights for the target's few huge channels are tiny, and would round to nothing.
        self._join = target.kernels.unquantized().linear(
            weights.read("fc.weight", hidden, len(dflash.target_layer_ids) * hidden)
        )
        self._keys_values = [_keys_values(config, weights, index, kernels) for index in indices]

        self._gate, self._codebooks, rank = None, [torch.empty(0)] * 2, dflash.selector_rank
        if rank:
            self._gate = kernels.linear(weights.read("candidate_selector.hidden_projection.weight", rank, hidden))
            names = [f"candidate_selector.{side}_codebook" for side in ("predecessor", "successor")]
            self._codebooks = [weights.read(name, config.vocab_size, rank).float().contiguous() for name in names]
        self._selector = _Selector(
            *(tensor.data_ptr() for tensor in (self._vocabulary, *self._codebooks)),
            *(len(self._vocabulary), min(dflash.selector_top_k, len(self._vocabulary)), rank, hidden),
            *(dflash.output_multiplier, dflash.final_logit_softcapping or 0),
        )

    def new_cache(self, page_count: int) -> KVCache:
        return native_decoder.NativeCache(self.config, page_count)

    def _write_context(self, features: Tensor, spans: Sequence[Span], cache: KVCache) -> None:  # [rows, taps * hidden]
        self._decoder.keep_context(self._join(features), spans, cache, self._context_norm, self._keys_values)

    def propose(
        self, anchors: Sequence[Span], lengths: Sequence[int], extras: Sequence[ExtraTokens], cache: KVCache
    ) -> list[Lattice]:
        dflash, top_k = self.config.dflash, self._selector.top_k
        spans = self._blocks(anchors, lengths)
        inputs = torch.tensor([token for span in spans for token in span.tokens])
        stream = embed_blocks(inputs, self._target, self.config, self._mask_embedding)
        self._decoder.run(stream.mul_(dflash.input_embedding_scale), spans, cache, ())
        starts = list(accumulate(lengths, initial=0))
        hidden = torch.from_numpy(np.delete(stream.numpy(), [at + n for n, at in enumerate(starts[:-1])], 0))
        logits, gates = self._head(hidden), self._gate(hidden) if self._gate else hidden

        tokens = np.full(len(hidden), -1, np.int64)
        tokens[starts[:-1]] = [anchor.tokens[0] for anchor in anchors]
        candidates, scores = np.empty((len(hidden), top_k), np.int64), np.empty((len(hidden), top_k, top_k), np.float32)
        extras_by_row = np.repeat(
            [(each.tokens.data_ptr(), each.rows.data_ptr(), len(each.tokens)) for each in extras], lengths, 0
        )
        self._library.build_lattices(
            *(ctypes.byref(self._selector), c_void_p(extras_by_row.ctypes.data), c_void_p(hidden.data_ptr())),
            *(c_void_p(logits.data_ptr()), c_void_p(gates.data_ptr()), c_void_p(tokens.ctypes.data), len(hidden)),
            *(c_void_p(candidates.ctypes.data), c_void_p(scores.ctypes.data), torch.get_num_threads()),
        )
        return [Lattice(candidates[start:end], scores[start:end]) for start, end in pairwise(starts)]


def _keys_values(config: DrafterConfig, weights: Weights, index: int, kernels: Kernels) -> Matrix:
    shape = config.num_key_value_heads * config.head_size, config.hidden_size
    matrix = kernels.linear(
        torch.cat([weights.read(f"layers.{index}.self_attn.{side}_proj.weight", *shape) for side in "kv"])
    )
    assert isinstance(matrix, Matrix)
    return matrix
