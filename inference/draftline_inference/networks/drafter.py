"""The DFlash2 network. The same code trains and serves; its parameters carry the published checkpoint's names."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from draftline_inference.checkpoints.config import DrafterConfig
from draftline_inference.checkpoints.weights import Weights
from draftline_inference.kernels import dispatch
from draftline_inference.networks import rotary
from draftline_inference.networks.attention import Reach

Attend = Callable[[Tensor, Tensor], Tensor]  # one layer's attention, from its queries and its keys and values


class Attention(Protocol):
    """How a pass's rows see their contexts: through the paged cache in serving, and directly in training."""

    positions: Tensor  # [rows]

    def __call__(self, layer: int, queries: Tensor, keys_values: Tensor, reach: Reach) -> Tensor: ...


class Projection(nn.Module):
    """A linear layer that can be trained, until `pack` hands it to the serving kernel."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(outputs, inputs))
        self._packed: dispatch.Linear | None = None

    def pack(self, chosen: dispatch.Kernels) -> None:
        weight = self.weight.detach()
        narrow = weight.bfloat16()  # as it is in a published checkpoint
        self._packed = chosen.linear(narrow if torch.equal(narrow.to(weight.dtype), weight) else weight)
        del self.weight

    def forward(self, rows: Tensor) -> Tensor:  # [..., inputs] -> [..., outputs]
        return self._packed(rows) if self._packed else functional.linear(rows, self.weight)


class Convolution(nn.Module):
    """Two short causal convolutions along the block, one before a part of a layer and one after it."""

    def __init__(self, config: DrafterConfig) -> None:
        super().__init__()
        self._taps = config.dflash.conv_kernel_size
        self._groups = config.hidden_size // config.dflash.conv_group_size
        self.base_kernel = nn.Parameter(torch.empty(2, self._taps, config.hidden_size))
        self.kernel_projection = Projection(config.hidden_size, 2 * self._taps * self._groups)

    def forward(self, rows: Tensor, part: Callable[[Tensor], Tensor]) -> Tensor:  # [blocks, block, hidden]
        before, after = self.kernel_projection(rows).unflatten(-1, (2, self._taps, self._groups, 1)).unbind(2)
        return self._convolve(part(self._convolve(rows, self.base_kernel[0], before)), self.base_kernel[1], after)

    def _convolve(self, rows: Tensor, base: Tensor, dynamic: Tensor) -> Tensor:  # [blocks, block, hidden]
        weights = [
            (fixed.view(self._groups, -1) + varying).flatten(2)
            for fixed, varying in zip(base, dynamic.unbind(2), strict=True)
        ]
        mixed: Tensor = weights[0] * rows
        for lag in range(1, self._taps):
            mixed = torch.addcmul(mixed, weights[lag], functional.pad(rows, (0, 0, lag, -lag)))
        return mixed


class BlockAttention(nn.Module):
    def __init__(self, config: DrafterConfig) -> None:
        super().__init__()
        self._head_size = size = config.head_size
        self.q_proj = Projection(config.hidden_size, config.num_attention_heads * size)
        self.k_proj = Projection(config.hidden_size, config.num_key_value_heads * size)
        self.v_proj = Projection(config.hidden_size, config.num_key_value_heads * size)
        self.o_proj = Projection(config.num_attention_heads * size, config.hidden_size)
        self.q_norm = nn.RMSNorm(size, config.rms_norm_eps)
        self.k_norm = nn.RMSNorm(size, config.rms_norm_eps)

    def keys_values(self, rows: Tensor, rotation: rotary.Rotation) -> Tensor:
        """[rows, hidden] -> [rows, 2 * kv_heads, head_dim]."""
        keys = rotary.rotate(self.k_norm(self._heads(self.k_proj(rows))), rotation)
        return torch.cat([keys, self._heads(self.v_proj(rows))], 1)

    def forward(self, blocks: Tensor, rotation: rotary.Rotation, attend: Attend) -> Tensor:  # [blocks, block, hidden]
        rows = blocks.flatten(0, 1)
        queries = rotary.rotate(self.q_norm(self._heads(self.q_proj(rows))), rotation)
        output: Tensor = self.o_proj(attend(queries, self.keys_values(rows, rotation)))
        return output.view_as(blocks)

    def _heads(self, rows: Tensor) -> Tensor:  # [rows, heads * head_dim] -> [rows, heads, head_dim]
        return rows.view(len(rows), -1, self._head_size)


class Mlp(nn.Module):
    def __init__(self, config: DrafterConfig) -> None:
        super().__init__()
        self.gate_proj = Projection(config.hidden_size, config.intermediate_size)
        self.up_proj = Projection(config.hidden_size, config.intermediate_size)
        self.down_proj = Projection(config.intermediate_size, config.hidden_size)

    def forward(self, rows: Tensor) -> Tensor:  # [..., inputs] -> [..., outputs]
        output: Tensor = self.down_proj(functional.silu(self.gate_proj(rows)) * self.up_proj(rows))
        return output


class Layer(nn.Module):
    def __init__(self, config: DrafterConfig) -> None:
        super().__init__()
        self.input_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.attention_conv = Convolution(config) if config.dflash.conv_kernel_size else None
        self.self_attn = BlockAttention(config)
        self.post_attention_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.mlp_conv = Convolution(config) if config.dflash.conv_kernel_size else None
        self.mlp = Mlp(config)

    def forward(self, stream: Tensor, rotation: rotary.Rotation, attend: Attend) -> Tensor:  # [blocks, block, hidden]
        def attention(rows: Tensor) -> Tensor:
            return self.self_attn.forward(rows, rotation, attend)

        rows = self.input_layernorm(stream)
        stream = stream + (self.attention_conv.forward(rows, attention) if self.attention_conv else attention(rows))
        rows = self.post_attention_layernorm(stream)
        return stream + (self.mlp_conv.forward(rows, self.mlp) if self.mlp_conv else self.mlp.forward(rows))


class Selector(nn.Module):
    """Scores how well a candidate follows the token chosen before it."""

    def __init__(self, config: DrafterConfig) -> None:
        super().__init__()
        rank = config.dflash.selector_rank
        self.hidden_projection = Projection(config.hidden_size, rank)
        self.predecessor_codebook = nn.Parameter(torch.empty(config.vocab_size, rank))
        self.successor_codebook = nn.Parameter(torch.empty(config.vocab_size, rank))

    def forward(self, hidden: Tensor, predecessors: Tensor, candidates: Tensor, dropout: float = 0) -> Tensor:
        """[..., hidden], tokens [..., P] and tokens [..., K] -> a score for each pair, [..., P, K]."""
        gate = functional.dropout(self.hidden_projection.forward(hidden), dropout)[..., None, :]
        before = functional.embedding(predecessors, self.predecessor_codebook) * gate
        return before @ functional.embedding(candidates, self.successor_codebook).mT


class DrafterNetwork(nn.Module):
    def __init__(self, config: DrafterConfig) -> None:
        super().__init__()
        self.config = config
        self.fc = Projection(len(config.dflash.target_layer_ids) * config.hidden_size, config.hidden_size)
        self.hidden_norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self._layers = [Layer(config) for _ in range(config.num_hidden_layers)]
        self.layers = nn.ModuleList(self._layers)
        self.norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.candidate_selector = Selector(config) if config.dflash.selector_rank else None
        self._radians = rotary.frequencies(config)  # not a buffer, which would be rounded along with the weights

    @torch.no_grad()
    def load(self, weights: Weights) -> None:
        for name, parameter in self.named_parameters():
            parameter.copy_(weights.read(name, *parameter.shape))

    def encode(self, features: Tensor, positions: Tensor) -> list[Tensor]:
        """The target's features [rows, taps * hidden] -> each layer's [rows, 2 * kv_heads, head_dim]."""
        rows = self.hidden_norm(self.fc(features))
        rotation = self._rotation(positions, rows)
        return [layer.self_attn.keys_values(rows, rotation) for layer in self._layers]

    def block_tokens(self, anchors: Tensor) -> Tensor:
        """Anchor tokens [blocks] -> each followed by masks, [blocks, block]."""
        dflash = self.config.dflash
        return functional.pad(anchors[:, None], (0, dflash.block_size - 1), value=dflash.mask_token_id)

    def forward(self, embedded: Tensor, attention: Attention) -> Tensor:
        """Embedded blocks [blocks, block, hidden] -> the drafts' hidden states, [blocks, block - 1, hidden]."""
        rotation = self._rotation(attention.positions, embedded)
        stream = embedded * self.config.dflash.input_embedding_scale
        for index, layer in enumerate(self._layers):
            stream = layer(stream, rotation, partial(attention, index, reach=self._reach(index)))
        hidden: Tensor = self.norm(stream[:, 1:])
        return hidden

    def scale(self, logits: Tensor) -> Tensor:  # [..., K]
        """Apply the checkpoint's multiplier and soft cap to the logits of the target's head."""
        logits = logits * self.config.dflash.output_multiplier
        cap = self.config.dflash.final_logit_softcapping
        return torch.tanh(logits / cap) * cap if cap else logits

    def _rotation(self, positions: Tensor, like: Tensor) -> rotary.Rotation:
        self._radians = self._radians.to(like.device)  # once, since a graph cannot record a copy from the CPU
        return rotary.rotation(positions, self._radians, like.dtype)

    def _reach(self, layer: int) -> Reach:
        config = self.config
        sliding = config.layer_types is not None and config.layer_types[layer] == "sliding_attention"
        return Reach(
            sliding if config.is_causal is None else config.is_causal, config.sliding_window if sliding else None
        )
