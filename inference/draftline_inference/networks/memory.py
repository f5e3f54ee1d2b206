"""Giving memory back to the system. The C allocator otherwise keeps hundreds of megabytes that we have freed."""

import ctypes
import math
import mmap
import sys

import torch
from torch import Tensor

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None  # only glibc has it


def returnable_empty(like: Tensor, *shape: int) -> Tensor:
    """An uninitialised tensor whose memory goes straight back when it is dropped."""
    if like.device.type != "cpu" or sys.platform == "win32":
        return like.new_empty(shape)
    pages = mmap.mmap(-1, math.prod(shape) * like.element_size(), mmap.MAP_PRIVATE)
    return torch.frombuffer(pages, dtype=like.dtype).view(shape)


def return_freed_memory() -> None:
    if _trim:
        _trim(0)
