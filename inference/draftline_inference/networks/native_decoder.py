"""The binding to the decoder in `kernels/decoder.h`. C trusts its caller, so every index is checked here."""

import ctypes
from collections.abc import Sequence
from ctypes import c_float, c_int32, c_void_p

import torch
from torch import Tensor

from draftline_inference.checkpoints.config import DecoderConfig
from draftline_inference.kernels.matrices import Matrix, MatrixStruct, address_of
from draftline_inference.kernels.memory import Arena
from draftline_inference.networks.cache import PAGE_TOKENS, KVCache, Span, pages_for
from draftline_inference.networks.layer import PackedConvolution, PackedLayer

HEAD_SIZE_STEP = 32  # the widest panel
_NORMS = ("attention_norm", "mlp_norm", "query_norm", "key_norm")
_MATRICES = ("query_key_value", "output", "gate_up", "down")
_CONVOLUTIONS = ("attention_conv", "mlp_conv")


class _Convolution(ctypes.Structure):
    _fields_ = [("base", c_void_p), ("projection", MatrixStruct), ("taps", c_int32)]


class _Layer(ctypes.Structure):
    _fields_ = [
        *((name, c_void_p) for name in _NORMS),
        *((name, MatrixStruct) for name in _MATRICES),
        *((name, _Convolution) for name in _CONVOLUTIONS),
    ]


class _Decoder(ctypes.Structure):
    _fields_ = [
        *((name, c_void_p) for name in ("layers", "final_norm", "radians")),
        *(
            (name, c_int32)
            for name in ("layer_count", "heads", "kv_heads", "head_size", "hidden", "inner", "is_causal")
        ),
        ("epsilon", c_float),
    ]


class Interruption(ctypes.Structure):
    """Lets another thread end a pass between two layers, by setting `is_asked`. The pass then raises `Interrupted`."""

    _fields_ = [("is_asked", c_int32), ("has_happened", c_int32)]


class Interrupted(Exception):
    pass


class _Pass(ctypes.Structure):
    _fields_ = [
        ("interruption", ctypes.POINTER(Interruption)),
        *((name, c_void_p) for name in ("spans", "pages", "taps", "keys", "values", "stream", "features")),
        *((name, c_int32) for name in ("span_count", "rows", "page_count", "tap_count", "threads")),
    ]


def can_run(config: DecoderConfig) -> bool:
    """Whether our kernels take these sizes. Matrices are packed two inputs at a time."""
    return config.head_size % HEAD_SIZE_STEP == config.hidden_size % 2 == config.intermediate_size % 2 == 0


class NativeCache(KVCache):
    """A cache in which each head's pages lie together. `kernels/attention.h` says how a page is laid out."""

    def __init__(self, config: DecoderConfig, page_count: int) -> None:
        shape = 2, config.num_hidden_layers, config.num_key_value_heads, page_count, PAGE_TOKENS * config.head_size
        both = Arena().zeros(*shape, dtype=torch.float32)  # zeroing claims the memory now
        super().__init__(config, page_count, both.movedim(3, 0))
        self.keys, self.values = both[0], both[1]


class Decoder:
    def __init__(
        self,
        library: ctypes.CDLL,
        config: DecoderConfig,
        layers: Sequence[PackedLayer],
        final_norm: Tensor,
        radians: Tensor,
        *,
        is_causal: bool = True,
    ) -> None:
        self._library, self._config = library, config
        self._kept_alive = layers, final_norm, radians
        self._layers = (_Layer * len(layers))(*map(_struct_of, layers))
        self._struct = _Decoder(
            *(ctypes.addressof(self._layers), final_norm.data_ptr(), radians.data_ptr()),
            *(len(layers), config.num_attention_heads, config.num_key_value_heads, config.head_size),
            *(config.hidden_size, config.intermediate_size, is_causal, config.rms_norm_eps),
        )

    def run(
        self,
        stream: Tensor,
        spans: Sequence[Span],
        cache: KVCache,
        taps: Sequence[int],
        interruption: Interruption | None = None,
    ) -> Tensor:
        """Turns embeddings [rows, hidden] into hidden states, in place. Returns the features."""
        features = torch.empty(len(stream), len(taps) * stream.shape[1])
        self._call("read_spans", stream, spans, cache, taps, features, interruption=interruption)
        if interruption and interruption.has_happened:
            raise Interrupted
        return features

    def keep_context(
        self, joined: Tensor, spans: Sequence[Span], cache: KVCache, gains: Tensor, keys_values: Sequence[Matrix]
    ) -> None:
        """Write a drafter's keys and values for the target's features, once those are projected to [rows, hidden]."""
        structs = (MatrixStruct * len(keys_values))(*(matrix.struct for matrix in keys_values))
        self._call("keep_context", joined, spans, cache, (), joined, c_void_p(gains.data_ptr()), structs)

    def _call(
        self,
        function: str,
        stream: Tensor,
        spans: Sequence[Span],
        cache: KVCache,
        taps: Sequence[int],
        features: Tensor,
        *more: object,
        interruption: Interruption | None = None,
    ) -> None:
        described, pages, row = list[int](), list[int](), 0
        for span in spans:
            described += row, len(span.tokens), span.start, len(pages)
            pages += span.pages[: pages_for(span.end)]
            row += len(span.tokens)
        assert isinstance(cache, NativeCache)
        cache.check(self._config, spans)
        if stream.shape != (row, self._config.hidden_size):
            raise ValueError("there must be one row for each token")
        arrays = [(c_int32 * len(numbers))(*numbers) for numbers in (described, pages, taps)]
        this = _Pass(
            ctypes.pointer(interruption) if interruption else None,
            *map(ctypes.addressof, arrays),
            *(tensor.data_ptr() for tensor in (cache.keys, cache.values, stream, features)),
            *(len(spans), row, cache.page_count, len(taps), torch.get_num_threads()),
        )
        if not getattr(self._library, function)(ctypes.byref(self._struct), ctypes.byref(this), *more):
            raise MemoryError


def _struct_of(layer: PackedLayer) -> _Layer:
    return _Layer(
        *(address_of(getattr(layer, name)) for name in _NORMS),
        *(getattr(layer, name).struct for name in _MATRICES),
        *(_convolution_of(getattr(layer, name)) for name in _CONVOLUTIONS),
    )


def _convolution_of(convolution: PackedConvolution | None) -> _Convolution:
    if convolution is None:
        return _Convolution()
    assert isinstance(convolution.projection, Matrix)
    return _Convolution(convolution.base.data_ptr(), convolution.projection.struct, convolution.base.shape[1])
