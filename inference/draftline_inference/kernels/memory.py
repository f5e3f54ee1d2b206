"""A device's free memory, huge pages for weights, and the C allocator's settings."""

import ctypes
import math
import mmap
import os
import sys
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

_HUGE_PAGE = 2 << 20
_ARENA_BYTES = 32 << 20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None  # only glibc has it


def keep_freed_memory() -> None:
    """Stop the allocator from returning memory. Each training step makes large tensors anew, and fresh pages fault."""
    if _trim:
        most = 1 << 30
        for setting in (_M_MMAP_THRESHOLD, _M_TRIM_THRESHOLD):
            ctypes.CDLL(None).mallopt(setting, most)


class Arena:
    """Zeroed CPU tensors in huge pages. Reading weights through small ones costs a TLB miss for every 4 KB."""

    def __init__(self) -> None:
        self._left = torch.empty(0, dtype=torch.uint8)

    def zeros(self, *shape: int, dtype: torch.dtype) -> Tensor:
        size = math.prod(shape) * dtype.itemsize
        if size > len(self._left):
            block = _huge_block(max(size, _ARENA_BYTES))
            if size >= _ARENA_BYTES:
                return block[:size].view(dtype).view(shape).zero_()
            self._left = block
        taken, self._left = self._left[:size], self._left[-(-size // 64) * 64 :]
        return taken.view(dtype).view(shape).zero_()


def _huge_block(size: int) -> Tensor:
    """Map memory in huge pages. It goes back to the system with the last tensor that lies in it."""
    pages = mmap.mmap(-1, size + _HUGE_PAGE, mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # only Linux has them
        pages.madvise(mmap.MADV_HUGEPAGE)
    block = torch.frombuffer(pages, dtype=torch.uint8)
    return block[-block.data_ptr() % _HUGE_PAGE :][:size]


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    with suppress(OSError, KeyError, ValueError):
        facts = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
        limits.append(int(facts["MemAvailable"].split()[0]) << 10)
    with suppress(OSError, KeyError, ValueError):  # a container's. Its page cache can be had back.
        group = Path("/sys/fs/cgroup")
        used = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())["anon"]
        limits.append(int((group / "memory.max").read_text()) - int(used))
    return min(limits)


def return_freed_memory() -> None:
    """Give freed memory back to the system. The C allocator otherwise keeps hundreds of megabytes."""
    if _trim:
        _trim(0)
