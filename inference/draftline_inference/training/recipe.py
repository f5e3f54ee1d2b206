"""A new drafter's architecture, and the hyperparameters of its training. `training/search.py` compares them."""

from dataclasses import dataclass

from draftline_inference.checkpoints.config import DFlashConfig, DrafterConfig, Rope, TargetConfig
from draftline_inference.core.errors import InferenceError


@dataclass(frozen=True, kw_only=True)
class Architecture:
    layers: int = 2
    taps: tuple[int, ...] | None = None  # by default, spread through the target
    block_size: int = 12
    selector_rank: int = 64
    shares_key_heads: bool = False  # as the target does. All that a drafter knows of the text comes through its values


@dataclass(frozen=True, kw_only=True)
class Recipe:
    rate: float = 3e-3  # of the matrices
    rows_a_step: int = 2304
    # The rest of a label is the target's own distribution, which teaches more, and which sampling needs.
    label_share: float = 0.3
    # How much it matters that all of the drafter's logits, and not only the greatest, are the target's.
    state_weight: float = 0.05
    # A draft counts only if those before it were right. This much of its weight is kept after each wrong one.
    weight_after_a_miss: float = 0.4
    # The first drafts matter most, so this share of the steps has blocks of four, and more of them.
    short_block_share: float = 0.5
    hint_weight: float = 0.5
    # The selector has numbers of its own for each token, and would otherwise learn the corpus's pairs by heart.
    selector_dropout: float = 0.4


def drafter_config(architecture: Architecture, target: TargetConfig, mask_token: int) -> DrafterConfig:
    # The last layer is never tapped: other engines see it only after the final norm.
    last = max(0, target.num_hidden_layers - 2)
    # An early tap says which token is where, for copying; the late ones say what comes next.
    taps = architecture.taps or [min(last, target.num_hidden_layers * percent // 100) for percent in (5, 35, 65, 90)]
    if not all(0 <= tap <= last for tap in taps):
        raise InferenceError(f"This target's layers 0 to {last} can be tapped. Choose --taps among those.")
    return DrafterConfig(
        vocab_size=target.vocab_size,
        hidden_size=target.hidden_size,
        intermediate_size=target.intermediate_size // 3 * 2,
        num_hidden_layers=architecture.layers,
        num_attention_heads=target.num_attention_heads,
        num_key_value_heads=target.num_key_value_heads if architecture.shares_key_heads else target.num_attention_heads,
        head_size=target.head_size,
        max_position_embeddings=target.max_position_embeddings,
        rope=Rope("default", 1e6),  # slow waves leave more channels free to match text far back
        num_target_layers=target.num_hidden_layers,
        dflash=DFlashConfig(
            block_size=architecture.block_size,
            mask_token_id=mask_token,
            target_layer_ids=tuple(sorted(set(taps))),
            conv_kernel_size=2,
            conv_group_size=16,
            selector_rank=min(architecture.selector_rank, target.hidden_size),
            selector_top_k=16,
        ),
    )
