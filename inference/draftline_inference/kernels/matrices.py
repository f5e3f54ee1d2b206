"""A matrix, packed as `matrices.h` reads it."""

import ctypes
from ctypes import c_int32, c_void_p
from enum import IntEnum

import torch
from torch import Tensor

from draftline_inference.kernels.memory import Arena

_PACKED_AT_ONCE = 4096  # outputs. It bounds the memory that packing takes.


class MatrixFormat(IntEnum):
    FLOAT32 = 0
    BFLOAT16_WEIGHTS = 1  # multiplied in float32
    BFLOAT16 = 2  # the rows are rounded too; sums are float32
    INT8 = 3  # with a scale for each output; the rows become 16-bit integers


_STORED = {MatrixFormat.FLOAT32: torch.float32, MatrixFormat.INT8: torch.int8}


class MatrixStruct(ctypes.Structure):
    _fields_ = [
        *((name, c_void_p) for name in ("weights", "scales", "biases")),
        *((name, c_int32) for name in ("inputs", "outputs", "format")),
    ]


class Matrix:
    """A linear layer in our kernels. `weight` is [outputs, inputs], with an even number of inputs."""

    def __init__(
        self, library: ctypes.CDLL, arena: Arena, weight: Tensor, bias: Tensor | None, kind: MatrixFormat
    ) -> None:
        self._outputs, self._inputs = outputs, inputs = weight.shape
        self._library = library
        panel, together = 2 * library.lanes(), 1 if kind == MatrixFormat.FLOAT32 else 2
        padded = -(-outputs // panel) * panel
        self._weights = arena.zeros(
            padded // panel, inputs // together, panel, together, dtype=_STORED.get(kind, torch.bfloat16)
        )
        self._scales = torch.ones(padded)
        self._biases = None if bias is None else bias.float().contiguous()
        for start in range(0, outputs, _PACKED_AT_ONCE):
            part = weight[start : start + _PACKED_AT_ONCE]
            part = torch.nn.functional.pad(part, (0, 0, 0, -len(part) % panel))
            if kind == MatrixFormat.INT8:
                scales = self._scales[start : start + len(part)]
                scales.copy_(part.abs().amax(1).float().clamp_min(1e-30) / 127)
                part = (part / scales[:, None]).round()
            panels = part.view(-1, panel, inputs // together, together).transpose(1, 2)
            self._weights[start // panel :][: len(panels)] = panels
        pointers = self._weights.data_ptr(), self._scales.data_ptr(), address_of(self._biases)
        self.struct = MatrixStruct(*pointers, inputs, outputs, kind)

    def __call__(self, rows: Tensor) -> Tensor:  # [..., inputs] -> [..., outputs]
        if rows.shape[-1] != self._inputs or rows.dtype != torch.float32 or not rows.is_cpu:
            raise ValueError(f"expected float32 rows of {self._inputs} on the CPU")
        rows, result = rows.contiguous(), torch.empty(*rows.shape[:-1], self._outputs)
        count, given, to = rows.numel() // self._inputs, c_void_p(rows.data_ptr()), c_void_p(result.data_ptr())
        if count and not self._library.linear(ctypes.byref(self.struct), given, count, to, torch.get_num_threads()):
            raise MemoryError
        return result


def address_of(tensor: Tensor | None) -> int | None:
    return None if tensor is None else tensor.data_ptr()
