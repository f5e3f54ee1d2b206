"""A drafter's own embedding of the mask token, which some checkpoints bring in place of the target's."""

from pathlib import Path

import torch
from torch import Tensor

from draftline_inference.errors import InferenceError
from draftline_inference.networks.config import MASK_EMBEDDING_FILE, DrafterConfig
from draftline_inference.networks.target import Target


def read_mask_embedding(folder: Path, config: DrafterConfig) -> Tensor | None:  # [hidden]
    """The file holds a tensor, or a dict with an `embedding` and perhaps its `mask_token_id`."""
    if not (path := folder / MASK_EMBEDDING_FILE).exists():
        return None
    mask = config.dflash.mask_token_id
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)  # a pickle could otherwise run any code
    except Exception:  # torch raises many kinds for a damaged file
        raise InferenceError(f"{path} is damaged, or holds more than tensors. Download or copy it again.") from None
    fields = saved if isinstance(saved, dict) else {"embedding": saved}
    embedding = fields.get("embedding")
    if not isinstance(embedding, Tensor) or embedding.numel() != config.hidden_size:
        raise InferenceError(f"{path} holds no embedding of size {config.hidden_size}. Use this drafter's own file.")
    if fields.get("mask_token_id", mask) != mask:
        raise InferenceError(f"{path} is not for the mask token {mask} of config.json. Use this drafter's own file.")
    return embedding.detach().flatten()


def embed_blocks(tokens: Tensor, target: Target, config: DrafterConfig, mask_embedding: Tensor | None) -> Tensor:
    """[...] -> [..., hidden], before `input_embedding_scale`."""
    embedded = target.embed(tokens)
    if mask_embedding is None:
        return embedded
    return torch.where(tokens[..., None] == config.dflash.mask_token_id, mask_embedding.to(embedded), embedded)
