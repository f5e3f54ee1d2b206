"""One layer's weights, packed for serving. Qwen2 adds biases to Llama's, Qwen3 head norms, and DFlash2 convolutions."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from draftline_inference.checkpoints.config import DecoderConfig, DrafterConfig, TargetConfig
from draftline_inference.checkpoints.weights import Weights
from draftline_inference.kernels.dispatch import Kernels, Linear


class PackedConvolution(NamedTuple):
    base: Tensor  # [2, taps, hidden]
    projection: Linear


class _Extras(NamedTuple):
    head_norms: bool
    query_key_value_bias: bool = False
    output_bias: bool = False
    mlp_bias: bool = False


@dataclass(frozen=True, slots=True)
class PackedLayer:
    attention_norm: Tensor
    query_key_value: Linear
    query_norm: Tensor | None
    key_norm: Tensor | None
    output: Linear
    mlp_norm: Tensor
    gate_up: Linear
    down: Linear
    attention_conv: PackedConvolution | None = None
    mlp_conv: PackedConvolution | None = None


def target_layer(weights: Weights, index: int, config: TargetConfig, kernels: Kernels) -> PackedLayer:
    is_qwen2, biased = config.family == "Qwen2", config.attention_bias
    extras = _Extras(config.family == "Qwen3", is_qwen2 or biased, biased and not is_qwen2, config.mlp_bias)
    return _load(weights, f"model.layers.{index}", config, kernels, extras)


def drafter_layer(weights: Weights, index: int, config: DrafterConfig, kernels: Kernels) -> PackedLayer:
    hidden, taps = config.hidden_size, config.dflash.conv_kernel_size

    def convolution(name: str) -> PackedConvolution | None:
        if not taps:
            return None
        prefix, outputs = f"layers.{index}.{name}", 2 * taps * (hidden // config.dflash.conv_group_size)
        projection = kernels.linear(weights.read(f"{prefix}.kernel_projection.weight", outputs, hidden))
        return PackedConvolution(weights.read(f"{prefix}.base_kernel", 2, taps, hidden).float(), projection)

    layer = _load(weights, f"layers.{index}", config, kernels, _Extras(head_norms=True))
    return replace(layer, attention_conv=convolution("attention_conv"), mlp_conv=convolution("mlp_conv"))


def _load(weights: Weights, prefix: str, config: DecoderConfig, kernels: Kernels, extras: _Extras) -> PackedLayer:
    hidden, inner = config.hidden_size, config.intermediate_size
    queries, keys = config.num_attention_heads * config.head_size, config.num_key_value_heads * config.head_size

    def norm(name: str, size: int) -> Tensor:
        return weights.read(f"{prefix}.{name}.weight", size).to(kernels.device, kernels.dtype)

    def fused(part: str, inputs: int, has_bias: bool, **outputs: int) -> Linear:
        names = {f"{prefix}.{part}.{name}": size for name, size in outputs.items()}
        bias = torch.cat([weights.read(f"{name}.bias", size) for name, size in names.items()]) if has_bias else None
        return kernels.linear(
            torch.cat([weights.read(f"{name}.weight", size, inputs) for name, size in names.items()]), bias
        )

    return PackedLayer(
        attention_norm=norm("input_layernorm", hidden),
        query_key_value=fused(
            "self_attn", hidden, extras.query_key_value_bias, q_proj=queries, k_proj=keys, v_proj=keys
        ),
        query_norm=norm("self_attn.q_norm", config.head_size) if extras.head_norms else None,
        key_norm=norm("self_attn.k_norm", config.head_size) if extras.head_norms else None,
        output=fused("self_attn", queries, extras.output_bias, o_proj=hidden),
        mlp_norm=norm("post_attention_layernorm", hidden),
        gate_up=fused("mlp", hidden, extras.mlp_bias, gate_proj=inner, up_proj=inner),
        down=fused("mlp", inner, extras.mlp_bias, down_proj=hidden),
    )
