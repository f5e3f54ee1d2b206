"""Rotary position embeddings."""

import math

import torch
from torch import Tensor

from draftline_inference.checkpoints.config import DecoderConfig

Rotation = tuple[Tensor, Tensor]  # cosines and signed sines, each [..., 1, head_dim]


def frequencies(config: DecoderConfig) -> Tensor:
    """Radians for each position, [head_dim / 2]."""
    rope = config.rope
    base: Tensor = 1.0 / rope.rope_theta ** (torch.arange(0, config.head_size, 2).float() / config.head_size)
    if rope.rope_type != "llama3":
        return base
    # Llama 3 slows the long waves, keeps the short ones and blends those between.
    turns = rope.original_max_position_embeddings * base / (2 * math.pi)
    kept = ((turns - rope.low_freq_factor) / (rope.high_freq_factor - rope.low_freq_factor)).clamp(0, 1)
    return base * (kept + (1 - kept) / rope.factor)


def rotation(positions: Tensor, radians: Tensor, dtype: torch.dtype) -> Rotation:  # [...] and [head_dim / 2]
    angles = positions[..., None, None].float() * radians
    cos, sin = angles.cos().to(dtype), angles.sin().to(dtype)
    return torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)


def rotate(heads: Tensor, by: Rotation) -> Tensor:  # [..., heads, head_dim]
    cos, signed_sin = by
    return torch.addcmul(heads * cos, heads.roll(heads.shape[-1] // 2, -1), signed_sin)
