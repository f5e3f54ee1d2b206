"""How fast this machine can read memory, which bounds plain decoding."""

import ctypes
import subprocess
import time
from itertools import product
from pathlib import Path

import torch

from draftline_inference.kernels.memory import Arena

LINE_BYTES = 64
# One stream a thread seldom keeps enough reads in flight, and the best way differs between CPUs.
STREAMS = (1, 2, 3, 4, 6, 8, 12)
LINES_AHEAD = (0, 16, 64)
REPEATS = 3


def weight_bytes(target):
    """Of the matrices that one pass reads. Scales, norms and the KV cache are left out."""
    config = target.config
    attention = 2 * (config.num_attention_heads + config.num_key_value_heads) * config.head_size
    rows = config.num_hidden_layers * (attention + 3 * config.intermediate_size) + config.vocab_size
    return rows * config.hidden_size * target.kernels.bytes_a_weight(target.embedding.dtype)


def build_reader(folder):
    source, built = Path(__file__).with_name("read_memory.c"), folder / "read_memory.so"
    subprocess.run(["cc", "-O3", "-march=native", "-fopenmp", "-fPIC", "-shared", source, "-o", built], check=True)
    reader = ctypes.CDLL(str(built)).read_memory
    reader.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_size_t]
    return reader


def peak(reader, size, threads):
    """Bytes a second in the quickest read of all, through huge pages as the weights are."""
    buffer, best = Arena().zeros(size // 8, dtype=torch.int64), 0
    torch.arange(len(buffer), out=buffer)  # a host may back equal pages with one
    for _, streams, ahead in product(range(REPEATS), STREAMS, LINES_AHEAD):
        lines = size // (LINE_BYTES * threads * streams)
        started = time.perf_counter()
        reader(buffer.data_ptr(), lines, threads, streams, ahead)
        best = max(best, lines * LINE_BYTES * threads * streams / (time.perf_counter() - started))
    return best
