"""Reading a checkpoint's tensors one at a time, so that loading never holds the model twice."""

import math
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from draftline_inference.checkpoints.config import MASK_EMBEDDING_FILE, DrafterConfig, read_json
from draftline_inference.core.errors import InferenceError, first_line


class Weights:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._file_of: dict[str, Path] = {}
        self.parameters = 0
        for path in sorted(folder.glob("model*.safetensors")):
            try:
                with safe_open(path, "pt") as file:
                    self._file_of |= dict.fromkeys(file.keys(), path)
                    self.parameters += sum(math.prod(file.get_slice(name).get_shape()) for name in file.keys())  # noqa: SIM118
            except (SafetensorError, OSError) as error:
                raise InferenceError(
                    f"{path} is truncated or damaged ({first_line(error)}). Delete it and download or copy it again."
                ) from None
        if not self._file_of:
            raise InferenceError(f"{folder} has no model.safetensors. Name a checkpoint saved as safetensors.")
        if (index := folder / "model.safetensors.index.json").exists() and not (folder / "model.safetensors").exists():
            for name in read_json(index).get("weight_map") or ():
                self._path_of(name)  # a missing shard is found now, and not after the others have loaded

    @property
    def names(self) -> list[str]:
        return list(self._file_of)

    def dtype_of(self, name: str) -> torch.dtype:
        with safe_open(self._path_of(name), "pt") as file:
            first_row: Tensor = file.get_slice(name)[:1]
        return first_row.dtype

    def read(self, name: str, *shape: int) -> Tensor:
        # Opened anew for each tensor: pages of a file that stays mapped would count against our memory.
        with safe_open(self._path_of(name), "pt") as file:
            tensor: Tensor = file.get_tensor(name)
        if tensor.shape != shape:
            raise InferenceError(
                f"{name} in {self.folder} has shape {list(tensor.shape)}, but config.json implies {list(shape)}. "
                "Download or copy the checkpoint again."
            )
        return tensor.clone()

    def _path_of(self, name: str) -> Path:
        if name not in self._file_of:
            raise InferenceError(f"The checkpoint in {self.folder} lacks {name}. Download or copy it again.")
        return self._file_of[name]


def read_mask_embedding(folder: Path, config: DrafterConfig) -> Tensor | None:  # [hidden]
    """A drafter's own embedding of the mask token, if it has one in place of the target's.

    The file holds a tensor, or a dict with an `embedding` and perhaps its `mask_token_id`.
    """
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
