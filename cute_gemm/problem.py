"""What is to be multiplied, apart from how."""

import re
from dataclasses import dataclass

from cute_gemm.errors import UsageError

DTYPES = ("fp16", "bf16")
ACCUMULATORS = ("fp32", "fp16")
ELEMENT_BYTES = 2
VECTOR = 16 // ELEMENT_BYTES  # elements in the widest access a thread can make
MAX_EXTENT = 2**31 - 2**18  # kernels count rows, columns and K in int32, the tiles past an edge included


def parse_extents(text: str, form: str) -> tuple[int, ...]:
    """The numbers of a text such as `128x128x32`, which must have as many as `form` (`MxNxK`)."""
    parts = re.split(r"\s*[x,\N{MULTIPLICATION SIGN}]\s*", text.strip().lower())
    if len(parts) != len(form.split("x")) or not all(re.fullmatch("0*[1-9][0-9]{0,17}", p) for p in parts):
        raise UsageError(f"expected {form} in positive whole numbers, not {text!r}")
    return tuple(map(int, parts))


def extents_text(extents: tuple[int, ...]) -> str:
    return "x".join(map(str, extents))


@dataclass(frozen=True)
class Problem:
    """C (MxN) = A (MxK) times the transpose of B (NxK), with K contiguous in both operands."""

    m: int
    n: int
    k: int
    dtype: str = "fp16"

    def __post_init__(self) -> None:
        if self.dtype not in DTYPES:
            raise UsageError(f"dtype must be {' or '.join(DTYPES)}, not {self.dtype!r}")
        for axis, extent in zip("MNK", (self.m, self.n, self.k), strict=True):
            if not isinstance(extent, int) or not 1 <= extent <= MAX_EXTENT:
                raise UsageError(f"{axis} must be a whole number from 1 to {MAX_EXTENT:,}, not {extent!r}")
            if axis != "M" and extent % VECTOR:
                raise UsageError(f"{axis} must be a multiple of {VECTOR} for 16-byte accesses, not {extent}")

    @property
    def shape(self) -> str:
        return extents_text((self.m, self.n, self.k))

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k

    @property
    def bytes(self) -> int:
        """The least traffic: each operand read once, the result written once."""
        return ELEMENT_BYTES * (self.m * self.k + self.n * self.k + self.m * self.n)

    def __str__(self) -> str:
        return f"{self.shape} {self.dtype}"
