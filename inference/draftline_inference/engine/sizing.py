"""Whether a model fits its device, and how large a cache it gets. Both are known before any weight is read."""

from pathlib import Path

import torch

from draftline_inference.checkpoints.config import read_drafter_config, read_target_config
from draftline_inference.checkpoints.weights import Weights
from draftline_inference.core.defaults import Precision
from draftline_inference.core.errors import InferenceError
from draftline_inference.kernels import dispatch, memory
from draftline_inference.networks.cache import PAGE_TOKENS, bytes_a_token, pages_for

LEAST_CONTEXT = 1024
# Of what the weights leave. A CPU's memory is shared with other programs.
_CACHE_SHARE = {"cuda": 0.8, "cpu": 0.25, "mps": 0.25}
_WORKING_BYTES = 256 << 20


def cache_tokens(
    target: Path, drafter: Path | None, device: torch.device, precision: Precision, asked: int | None
) -> int:
    """The KV cache's size in tokens: by default one whole context, or as much of one as fits."""
    config, weights = read_target_config(target), Weights(target)
    stored = weights.dtype_of("model.embed_tokens.weight")
    chosen = dispatch.choose(device, precision, stored)
    a_token = bytes_a_token(config, chosen.dtype)
    tables = config.vocab_size * config.hidden_size * stored.itemsize * (1 if config.tie_word_embeddings else 2)
    needed = _WORKING_BYTES + tables + weights.parameters * chosen.bytes_a_weight(stored)
    if drafter:
        a_token += bytes_a_token(read_drafter_config(drafter), chosen.dtype)
        needed += Weights(drafter).parameters * 4  # it is loaded in float32, and packed afterwards
    free, least = memory.free_bytes(device), asked or min(LEAST_CONTEXT, config.max_position_embeddings)
    if (total := needed + least * a_token) > free:
        remedy = "a smaller --cache-tokens" if needed < free and asked else "a smaller model or --precision"
        raise InferenceError(
            f"This model needs about {total / 1e9:.1f} GB with a cache of {least:,} tokens, but the {device} has "
            f"{free / 1e9:.1f} GB free. Choose {remedy}."
        )
    fitting = int((free - needed) * _CACHE_SHARE[device.type]) // a_token
    return pages_for(asked or max(least, min(fitting, config.max_position_embeddings))) * PAGE_TOKENS
