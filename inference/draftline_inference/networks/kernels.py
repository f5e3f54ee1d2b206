"""The matrix product, which is most of the cost of decoding. The rest of the code does not know which kernel runs."""

import platform
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

Linear = Callable[[Tensor], Tensor]  # [rows, inputs] -> [rows, outputs]

# Half the gap between float16's smallest numbers. bfloat16 weights in its range never move further than this.
_FLOAT16_FLOOR = 2.0**-25
_CHECKED_ROWS = 4096


def linear(weight: Tensor, device: torch.device, dtype: torch.dtype) -> Linear:
    """The fastest product with a fixed weight [outputs, inputs] that this machine can do without losing precision."""
    if device.type == "cpu" and dtype == torch.float32 and _has_fbgemm() and _fits_float16(weight):
        # Decoding waits on memory. FBGEMM reads 16-bit weights, half the bytes, but multiplies and adds in float32.
        packed = torch.ops.quantized.linear_prepack_fp16(weight.to(torch.float32, copy=True), None)
        product = torch.ops.quantized.linear_dynamic_fp16.default
        return lambda rows: product(rows, packed)
    return partial(functional.linear, weight=weight.to(device, dtype, copy=True))


def _has_fbgemm() -> bool:
    return (
        platform.machine().lower() in ("x86_64", "amd64")
        and "fbgemm" in torch.backends.quantized.supported_engines  # listed only where the CPU has AVX2
        and hasattr(torch.ops.quantized, "linear_prepack_fp16")
    )


def _fits_float16(weight: Tensor) -> bool:
    parts = torch.split(weight, _CHECKED_ROWS)
    return all(bool((part.half().float() - part.float()).abs().max() <= _FLOAT16_FLOOR) for part in parts)
