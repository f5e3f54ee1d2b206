"""Choosing where the networks run."""

import torch

from draftline_inference.errors import InferenceError


def pick_device(name: str) -> torch.device:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available = [*(["cuda"] if gpus else []), *gpus, *(["mps"] if torch.backends.mps.is_available() else []), "cpu"]
    if name == "auto":
        return torch.device(available[0])
    if name not in available:
        raise InferenceError(f"This machine has no device {name!r}. Set --device to auto or {', '.join(available)}.")
    return torch.device(name)
