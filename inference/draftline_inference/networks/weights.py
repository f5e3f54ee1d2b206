"""Reading a checkpoint's tensors one at a time, so that loading never holds the model twice."""

from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import Tensor

from draftline_inference.errors import InferenceError, first_line


class Weights:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file_of: dict[str, Path] = {}
        for path in sorted(folder.glob("model*.safetensors")):
            try:
                with safe_open(path, "pt") as file:
                    self._file_of |= dict.fromkeys(file.keys(), path)
            except (SafetensorError, OSError) as error:
                raise InferenceError(
                    f"{path} is truncated or damaged ({first_line(error)}). Delete it and download or copy it again."
                ) from None
        if not self._file_of:
            raise InferenceError(f"{folder} has no model.safetensors. Name a checkpoint saved as safetensors.")

    def read(self, name: str, *shape: int) -> Tensor:
        if name not in self._file_of:
            raise InferenceError(f"The checkpoint in {self._folder} lacks {name}. Download or copy it again.")
        # Opened anew for each tensor: pages of a file that stays mapped would count against our memory.
        with safe_open(self._file_of[name], "pt") as file:
            tensor: Tensor = file.get_tensor(name)
        if tensor.shape != shape:
            raise InferenceError(
                f"{name} in {self._folder} has shape {list(tensor.shape)}, but config.json implies {list(shape)}. "
                "Download or copy the checkpoint again."
            )
        return tensor.clone()
