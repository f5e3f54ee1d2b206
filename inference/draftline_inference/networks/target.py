"""The target: a Llama decoder, for inference only."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from draftline_inference.networks import kernels, rotary
from draftline_inference.networks.attention import Attention, CachedAttention
from draftline_inference.networks.cache import KVCache
from draftline_inference.networks.config import read_target_config
from draftline_inference.networks.weights import Weights


@dataclass(frozen=True, slots=True)
class _Layer:
    attention_norm: Tensor
    query_key_value: kernels.Linear
    output: kernels.Linear
    mlp_norm: Tensor
    gate_up: kernels.Linear
    down: kernels.Linear


@dataclass(frozen=True, slots=True)
class Reading:
    """What the target made of some rows."""

    hidden: Tensor  # [rows, hidden], ready for the head
    features: Tensor  # [rows, taps * hidden]: the residual stream after each tapped layer


class Target:
    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype = torch.float32) -> None:
        self.config = config = read_target_config(folder)
        self.device = device
        self.dtype = dtype
        weights = Weights(folder)
        table_shape = config.vocab_size, config.hidden_size
        # Both tables stay in the checkpoint's precision: only a few rows of them are read at a time.
        self.embedding = self.head_weight = weights.read("model.embed_tokens.weight", *table_shape).to(device)
        if not config.tie_word_embeddings:
            self.head_weight = weights.read("lm_head.weight", *table_shape).to(device)
        self.head = kernels.linear(self.head_weight, device, dtype)
        self._layers = [self._load_layer(weights, index) for index in range(config.num_hidden_layers)]
        self._final_norm = weights.read("model.norm.weight", config.hidden_size).to(device, dtype)
        self._radians = rotary.frequencies(config).to(device)

    def new_cache(self) -> KVCache:
        return KVCache(self.config, self.device, self.dtype)

    def embed(self, tokens: Tensor) -> Tensor:
        return functional.embedding(tokens, self.embedding).to(self.dtype)

    def read(self, spans: Sequence[Sequence[int]], caches: Sequence[KVCache], taps: Sequence[int] = ()) -> Reading:
        """Continue each cache with its span of tokens, all in one pass. If the pass fails, no cache has moved."""
        group_size = self.config.num_attention_heads // self.config.num_key_value_heads
        attention = CachedAttention(caches, [len(span) for span in spans], group_size)
        tokens = torch.tensor([token for span in spans for token in span], device=self.device)
        reading = self.forward(tokens, attention, taps)
        for span, cache in zip(spans, caches, strict=True):
            cache.length += len(span)
        return reading

    def forward(self, tokens: Tensor, attention: Attention, taps: Sequence[int]) -> Reading:  # [rows]
        config = self.config
        heads, kv_heads, rows = config.num_attention_heads, config.num_key_value_heads, tokens.shape[0]
        rotation = rotary.rotation(attention.positions, self._radians, self.dtype)
        stream = self.embed(tokens)
        tapped = {}
        for index, layer in enumerate(self._layers):
            projected = layer.query_key_value(self._norm(stream, layer.attention_norm)).view(rows, -1, config.head_size)
            queries_keys = projected[:, : heads + kv_heads]
            queries_keys.copy_(rotary.rotate(queries_keys, rotation))
            stream = stream + layer.output(attention(index, projected[:, :heads], projected[:, heads:]))
            gate, up = layer.gate_up(self._norm(stream, layer.mlp_norm)).chunk(2, -1)
            stream = stream + layer.down(functional.silu(gate).mul_(up))
            if index in taps:
                tapped[index] = stream
        features = torch.cat([tapped[index] for index in taps], -1) if taps else stream[:, :0]
        return Reading(self._norm(stream, self._final_norm), features)

    def _norm(self, stream: Tensor, weight: Tensor) -> Tensor:
        return torch.rms_norm(stream, weight.shape, weight, self.config.rms_norm_eps)

    def _load_layer(self, weights: Weights, index: int) -> _Layer:
        config = self.config
        hidden, inner = config.hidden_size, config.intermediate_size
        queries, keys = config.num_attention_heads * config.head_size, config.num_key_value_heads * config.head_size

        def norm(name: str) -> Tensor:
            return weights.read(f"model.layers.{index}.{name}.weight", hidden).to(self.device, self.dtype)

        def fused(part: str, inputs: int, **outputs: int) -> kernels.Linear:
            prefix = f"model.layers.{index}.{part}"
            matrices = [weights.read(f"{prefix}.{name}.weight", size, inputs) for name, size in outputs.items()]
            return kernels.linear(torch.cat(matrices), self.device, self.dtype)

        return _Layer(
            attention_norm=norm("input_layernorm"),
            query_key_value=fused("self_attn", hidden, q_proj=queries, k_proj=keys, v_proj=keys),
            output=fused("self_attn", queries, o_proj=hidden),
            mlp_norm=norm("post_attention_layernorm"),
            gate_up=fused("mlp", hidden, gate_proj=inner, up_proj=inner),
            down=fused("mlp", inner, down_proj=hidden),
        )
