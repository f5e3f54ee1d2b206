"""Choosing the device, and the kernel for the matrix products, which are most of the cost of decoding."""

import ctypes
import platform
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from draftline_inference.core.defaults import Precision
from draftline_inference.core.errors import InferenceError
from draftline_inference.kernels import library
from draftline_inference.kernels.matrices import Matrix, MatrixFormat
from draftline_inference.kernels.memory import Arena

Linear = Callable[[Tensor], Tensor]  # [..., inputs] -> [..., outputs]

# Half the gap between float16's smallest numbers. bfloat16 weights in its range never move further than this.
_FLOAT16_FLOOR = 2.0**-25
_CHECKED_ROWS = 4096


@dataclass(frozen=True, slots=True)
class Kernels:
    device: torch.device
    precision: Precision  # never "auto"
    native: ctypes.CDLL | None = None
    _arena: Arena = field(default_factory=Arena)

    @property
    def dtype(self) -> torch.dtype:
        """The type of the activations between matrix products."""
        return torch.bfloat16 if self.precision == "bfloat16" and not self.native else torch.float32

    def bytes_a_weight(self, stored: torch.dtype) -> int:
        if self.precision == "float32":
            is_kept_narrow = stored == torch.bfloat16 if self.native else self.device.type == "cpu" and _has_fbgemm()
            return stored.itemsize if is_kept_narrow else 4
        return 1 if self.precision == "int8" else 2

    def for_drafting(self) -> "Kernels":
        """The kernels for a drafter. The target verifies every draft, so int8 costs no accuracy there."""
        return replace(self, precision="int8") if self.native else self

    def unquantized(self) -> "Kernels":
        return replace(self, precision="bfloat16") if self.precision == "int8" else self

    def linear(self, weight: Tensor, bias: Tensor | None = None) -> Linear:  # [outputs, inputs], [outputs]
        if self.native and weight.shape[1] % 2 == 0:
            return Matrix(self.native, self._arena, weight, bias, self._format_for(weight))
        if self.device.type == "cpu" and self.dtype == torch.float32 and _has_fbgemm() and _fits_float16(weight):
            # Decoding waits on memory. FBGEMM reads 16-bit weights, half the bytes, but multiplies and adds in float32.
            wide = weight.to(torch.float32, copy=True)
            packed = torch.ops.quantized.linear_prepack_fp16(wide, None if bias is None else bias.float())
            product = torch.ops.quantized.linear_dynamic_fp16.default
            return lambda rows: product(rows, packed)
        own_bias = None if bias is None else bias.to(self.device, self.dtype)
        return partial(functional.linear, weight=weight.to(self.device, self.dtype, copy=True), bias=own_bias)

    def _format_for(self, weight: Tensor) -> MatrixFormat:
        if self.precision == "float32":
            return MatrixFormat.BFLOAT16_WEIGHTS if weight.dtype == torch.bfloat16 else MatrixFormat.FLOAT32
        if self.precision == "int8":
            return MatrixFormat.INT8
        return MatrixFormat.BFLOAT16 if self.native and self.native.has_bfloat16() else MatrixFormat.BFLOAT16_WEIGHTS


def choose(device: torch.device, precision: Precision, stored: torch.dtype) -> Kernels:
    """The kernels for a device. `auto` never rounds a weight, and takes bfloat16 only where hardware multiplies it."""
    native = library.load() if device.type == "cpu" else None
    if precision == "int8" and not native:
        raise InferenceError("int8 needs the CPU and a C compiler with OpenMP. Choose another --precision.")
    if precision == "auto":
        is_fast = native.has_bfloat16() if native else device.type == "cuda" and torch.cuda.is_bf16_supported(False)
        precision = "bfloat16" if is_fast and stored == torch.bfloat16 else "float32"
    return Kernels(device, precision, native)


def _has_fbgemm() -> bool:
    return (
        platform.machine().lower() in ("x86_64", "amd64")
        and "fbgemm" in torch.backends.quantized.supported_engines  # listed only where the CPU has AVX2
        and hasattr(torch.ops.quantized, "linear_prepack_fp16")
    )


def _fits_float16(weight: Tensor) -> bool:
    parts = torch.split(weight, _CHECKED_ROWS)
    return all(bool((part.half().float() - part.float()).abs().max() <= _FLOAT16_FLOOR) for part in parts)


def pick_device(name: str) -> torch.device:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available = [*(["cuda"] if gpus else []), *gpus, "cpu", *(["mps"] if torch.backends.mps.is_available() else [])]
    if name == "auto":
        return torch.device(available[0])
    if name not in available:
        raise InferenceError(f"This machine has no device {name!r}. Set --device to auto or {', '.join(available)}.")
    return torch.device(name)
