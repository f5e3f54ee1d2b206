"""The target: a Llama, Qwen2 or Qwen3 decoder, for inference only."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from draftline_inference.checkpoints.config import read_target_config
from draftline_inference.checkpoints.weights import Weights
from draftline_inference.core.defaults import Precision
from draftline_inference.kernels import dispatch
from draftline_inference.networks import native_decoder, rotary
from draftline_inference.networks.attention import PagedAttention, TorchCache
from draftline_inference.networks.cache import KVCache, Span
from draftline_inference.networks.layer import target_layer
from draftline_inference.networks.native_decoder import Interrupted, Interruption


class TargetOutput(NamedTuple):
    """The result of one forward pass."""

    hidden: Tensor  # [rows, hidden], ready for the head
    features: Tensor  # [rows, taps * hidden]: the residual stream after each tapped layer


class Target:
    def __init__(self, folder: Path, device: torch.device, precision: Precision = "float32") -> None:
        self.config = config = read_target_config(folder)
        self.device = device
        if device.type == "cuda":  # cuDNN's attention plans again for each new length, and every pass has one
            torch.backends.cuda.enable_cudnn_sdp(False)
        weights = Weights(folder)
        table_shape = config.vocab_size, config.hidden_size
        # Both tables stay in the checkpoint's precision: only a few rows of them are read at a time.
        self.embedding = self.head_weight = weights.read("model.embed_tokens.weight", *table_shape).to(device)
        self.kernels = dispatch.choose(device, precision, self.embedding.dtype)
        self.dtype = self.kernels.dtype
        if not config.tie_word_embeddings:
            self.head_weight = weights.read("lm_head.weight", *table_shape).to(device)
        self.head = self.kernels.linear(self.head_weight)
        self._layers = [target_layer(weights, index, config, self.kernels) for index in range(config.num_hidden_layers)]
        self._final_norm = weights.read("model.norm.weight", config.hidden_size).to(device, self.dtype)
        self._radians = rotary.frequencies(config).to(device)
        self._native = None
        if self.kernels.native and native_decoder.can_run(config):
            self._native = native_decoder.Decoder(
                self.kernels.native, config, self._layers, self._final_norm, self._radians
            )

    @property
    def is_batch_invariant(self) -> bool:
        """Whether a row's logits are the same, to the bit, whatever else its pass holds."""
        return self._native is not None

    def new_cache(self, page_count: int) -> KVCache:
        if self._native:
            return native_decoder.NativeCache(self.config, page_count)
        return TorchCache(self.config, page_count, self.device, self.dtype)

    def embed(self, tokens: Tensor) -> Tensor:  # [...] -> [..., hidden]
        return functional.embedding(tokens, self.embedding).to(self.dtype)

    def run(
        self, spans: Sequence[Span], cache: KVCache, taps: Sequence[int] = (), interruption: Interruption | None = None
    ) -> TargetOutput:
        """Run these spans in one forward pass, and write their keys and values. `taps` are the layers to return."""
        tokens = [token for span in spans for token in span.tokens]
        if not 0 <= min(tokens) <= max(tokens) < self.config.vocab_size:
            raise ValueError("a token is outside the vocabulary")
        if self._native:
            stream = self.embed(torch.tensor(tokens))
            return TargetOutput(stream, self._native.run(stream, spans, cache, taps, interruption))
        assert isinstance(cache, TorchCache)
        # A GPU runs far behind the loop that launches its kernels, so ending that loop would save little.
        between_layers = None if cache.graphs else interruption
        outputs = cache.run(spans, tuple(taps), lambda attention: self._forward(attention, taps, between_layers))
        return TargetOutput(*(each[: len(tokens)] for each in outputs))

    def _forward(
        self, attention: PagedAttention, taps: Sequence[int], interruption: Interruption | None
    ) -> TargetOutput:
        """The forward pass in torch's kernels. `kernels/decoder.h` does the same in ours."""
        config = self.config
        heads, kv_heads, rows = config.num_attention_heads, config.num_key_value_heads, len(attention.tokens)
        rotation = rotary.rotation(attention.positions, self._radians, self.dtype)
        stream = self.embed(attention.tokens)
        tapped = {}
        for index, layer in enumerate(self._layers):
            if interruption and interruption.is_asked:
                raise Interrupted
            projected = layer.query_key_value(self._norm(stream, layer.attention_norm)).view(rows, -1, config.head_size)
            queries_keys = projected[:, : heads + kv_heads]
            for own, gains in (queries_keys[:, :heads], layer.query_norm), (queries_keys[:, heads:], layer.key_norm):
                if gains is not None:
                    own.copy_(self._norm(own, gains))
            queries_keys.copy_(rotary.rotate(queries_keys, rotation))
            stream = stream + layer.output(attention(index, projected[:, :heads], projected[:, heads:]))
            gate, up = layer.gate_up(self._norm(stream, layer.mlp_norm)).chunk(2, -1)
            stream = stream + layer.down(functional.silu(gate).mul_(up))
            if index in taps:
                tapped[index] = stream
        features = torch.cat([tapped[index] for index in taps], -1) if taps else stream[:, :0]
        return TargetOutput(self._norm(stream, self._final_norm), features)

    def _norm(self, stream: Tensor, weight: Tensor) -> Tensor:
        return torch.rms_norm(stream, weight.shape, weight, self.config.rms_norm_eps)
