"""How large the check is: a published shape on a GPU, and a tiny one on a CPU."""

from dataclasses import dataclass

from draftline_inference.training.recipe import Architecture, Recipe


@dataclass(frozen=True, kw_only=True)
class Size:
    name: str
    target: dict  # on top of tests/inference/tiny.py's
    drafter: Architecture
    answer_tokens: int
    samples: int  # in the distribution test
    requests: tuple[int, ...]
    context_tokens: int  # of each request whose steps are timed
    timed_steps: int
    prefill_tokens: int
    training_target: dict
    training_steps: int
    recipe: Recipe
    plugin_vocabulary: int


QWEN3_8B = Size(
    name="Qwen3-8B",
    target={
        "vocab_size": 151_936,
        "hidden_size": 4096,
        "intermediate_size": 12_288,
        "num_hidden_layers": 36,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "max_position_embeddings": 40_960,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e6},
        "initializer_range": 0.02,
    },
    drafter=Architecture(layers=5, taps=(1, 9, 17, 25, 33), block_size=8, selector_rank=256, shares_key_heads=True),
    answer_tokens=32,
    samples=1000,
    requests=(1, 8, 32),
    context_tokens=256,
    timed_steps=12,
    prefill_tokens=2048,
    training_target={"vocab_size": 4096, "hidden_size": 256, "intermediate_size": 768, "initializer_range": 0.05},
    training_steps=300,
    recipe=Recipe(),
    plugin_vocabulary=150_000,
)

TINY = Size(
    name="tiny",
    target={"num_hidden_layers": 2, "initializer_range": 0.1},
    drafter=Architecture(layers=1, block_size=8, selector_rank=8, shares_key_heads=True),
    answer_tokens=8,
    samples=300,
    requests=(1, 8),
    context_tokens=32,
    timed_steps=2,
    prefill_tokens=160,
    training_target={"num_hidden_layers": 2},
    training_steps=60,
    recipe=Recipe(rows_a_step=512),
    plugin_vocabulary=1000,
)
