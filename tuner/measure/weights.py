"""NF4 weights as an operand of the tuner's products, and bitsandbytes as their rival."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cute_gemm import nf4, reference
from cute_gemm.errors import SetupError
from cute_gemm.nf4.weight import VALUES, QuantizedScales
from cute_gemm.plan import Extra
from cute_gemm.problem import BLOCKSIZE
from tuner.measure.fused import FusedWeight

LEAST_BITSANDBYTES = (0, 51)


@dataclass(frozen=True, eq=False)
class Quantized:
    """Our kernels get the weight. cuBLAS and the references get the matrix that plain torch decodes from it."""

    weight: nf4.Weight
    dense: Tensor

    @classmethod
    def of(cls, matrix: Tensor) -> "Quantized":
        weight = nf4.quantize(matrix, BLOCKSIZE)
        return cls(weight, reference.dequantize(weight, matrix.dtype))


Right = Tensor | Quantized | FusedWeight  # a product's B


def dense(b: Right) -> Tensor:
    return b if isinstance(b, Tensor) else b.dense


def memory(b: Right) -> list[Tensor]:
    """What a kernel is given of it."""
    if isinstance(b, Quantized):
        return list(b.weight.packed[:4])
    return [b] if isinstance(b, Tensor) else [b.dense, *b.vectors]


def extra(b: Right) -> Extra | None:
    if isinstance(b, Quantized):
        return b.weight.packed.scales()
    return None if isinstance(b, Tensor) else b.extra()


class Bitsandbytes:
    """The same codes and scales, double-quantised or decoded beforehand: it is faster with either in some cases."""

    def __init__(self, weights: Sequence[Right], *, double: bool) -> None:
        try:
            import bitsandbytes
        except ImportError:
            raise SetupError("bitsandbytes is not installed; the extra `bench` has it") from None
        if tuple(map(int, bitsandbytes.__version__.split(".")[:2])) < LEAST_BITSANDBYTES:
            raise SetupError(f"bitsandbytes {bitsandbytes.__version__} is too old; the extra `bench` has a newer one")
        self._library: Any = bitsandbytes
        self._operands = {b: self._converted(b, double) for b in weights}
        self._results: dict[int, Tensor] = {}

    @classmethod
    def both(cls, weights: Sequence[Right]) -> list["Bitsandbytes"]:
        return [cls(weights, double=double) for double in (True, False)]

    def __call__(self, a: Tensor, b: Right, c: Tensor) -> None:
        """It makes its own output, which each set keeps, so that outputs rotate like the others'."""
        self._results[c.data_ptr()] = self._library.matmul_4bit(a, *self._operands[b])

    def result(self, c: Tensor) -> Tensor:
        return self._results[c.data_ptr()]

    def dequantize(self, b: Right, out: Tensor) -> None:
        self._library.functional.dequantize_4bit(*self._operands[b], out=out)

    def _converted(self, b: Right, double: bool) -> tuple[Tensor, Any]:
        assert isinstance(b, Quantized)
        state, weight, scales = self._library.functional.QuantState, b.weight, b.weight.scales
        assert isinstance(scales, QuantizedScales)
        common = (torch.Size(weight.shape), scales.table.new_tensor(VALUES), weight.blocksize, "nf4", b.dense.dtype)
        if not double:
            return weight.codes[:, None], state(weight.block_scales(), *common)
        inner = state(scales.group_scales, code=scales.table, blocksize=scales.group, dtype=torch.float32)
        return weight.codes[:, None], state(scales.codes, *common, scales.table.new_tensor(scales.offset), inner)
