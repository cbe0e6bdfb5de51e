"""What is to be multiplied, apart from how."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd
from numbers import Integral

from cute_gemm.errors import UsageError

DTYPES = ("fp16", "bf16")
DTYPE_SPELLINGS = {"float16": "fp16", "f16": "fp16", "half": "fp16", "bfloat16": "bf16"}
# BLAS's names. The first letter is T where A has K contiguous, the second N where B has.
LAYOUTS = ("TN", "NN", "NT", "TT")
ACCUMULATORS = ("fp32", "fp16")
SWIGLU, NORM, FP8 = "swiglu", "rms_norm_linear", "fp8"
ELEMENTWISE = ("relu", "gelu", "silu")
ACTIVATIONS = (*ELEMENTWISE, SWIGLU)
FUSIONS = (*ACTIVATIONS, NORM, FP8)
OPS = ("matmul", "nf4", *FUSIONS)
ELEMENT_BYTES = 2
CODES = 4  # of NF4, in the room of one element
BLOCKSIZE = 64  # of the NF4 weights that the tuner times
CHUNK = 32  # NF4 weights in a vector of codes, and the fewest that share a scale
GROUP = 256  # blocks under one group scale, as in bitsandbytes
VECTOR = 16 // ELEMENT_BYTES  # elements in the widest access a thread can make
FP8_VECTOR = 16
MAX_EXTENT = 2**31 - 2**18  # kernels count rows, columns and K in int32, the tiles past an edge included


def parse_extents(text: str, form: str) -> tuple[int, ...]:
    """The numbers of a text such as `128x128x32`, which must have as many as `form` (`MxNxK`)."""
    parts = re.split(r"\s*[x,\N{MULTIPLICATION SIGN}]\s*", text.strip().lower())
    if len(parts) != len(form.split("x")) or not all(re.fullmatch("0*[1-9][0-9]{0,17}", p) for p in parts):
        raise UsageError(f"expected {form} in positive whole numbers, not {text!r}")
    return tuple(map(int, parts))


def extents_text(extents: tuple[int, ...]) -> str:
    return "x".join(map(str, extents))


def layout_name(a_transposed: bool, b_transposed: bool) -> str:
    return ("N" if a_transposed else "T") + ("T" if b_transposed else "N")


def scale_run(k: int, blocksize: int) -> int:
    """The NF4 weights of a row that are sure to share a scale: 64 or 32. Fewer are of no use, and count as 0."""
    return gcd(k, blocksize, 2 * CHUNK) // CHUNK * CHUNK


@dataclass(frozen=True)
class Form:
    """What a kernel is compiled for, beside its config."""

    dtype: str = "fp16"
    layout: str = "TN"
    aligned: bool = True  # the rows of C start and end on 16 bytes
    addend: str = "none"  # or "row" or "matrix", with which alpha and beta apply too
    run: int = 0  # `scale_run`, where B is NF4
    fusion: str = ""  # one of FUSIONS, or none

    def transposed(self, operand: str) -> bool:
        """Whether A has M contiguous, or B has N."""
        return self.layout[0] == "N" if operand == "A" else self.layout[1] == "T"


@dataclass(frozen=True)
class Problem:
    """C (MxN) = A (MxK) times the transpose of B (NxK), for each item of a batch."""

    m: int
    n: int
    k: int
    dtype: str = "fp16"
    layout: str = "TN"
    batch: int = 1
    op: str = "matmul"  # under "swiglu" C has N / 2 columns; under "fp8" only C has the dtype

    def __post_init__(self) -> None:
        if self.dtype not in DTYPES:
            spelled = str(self.dtype).lower().removeprefix("torch.")
            if (dtype := DTYPE_SPELLINGS.get(spelled, spelled)) not in DTYPES:
                raise UsageError(f"dtype must be {' or '.join(DTYPES)}, not {self.dtype!r}")
            object.__setattr__(self, "dtype", dtype)
        if self.layout not in LAYOUTS:
            raise UsageError(f"layout must be one of {', '.join(LAYOUTS)}, not {self.layout!r}")
        if self.op not in OPS:
            raise UsageError(f"op must be one of {', '.join(OPS)}, not {self.op!r}")
        for field, axis in (("m", "M"), ("n", "N"), ("k", "K"), ("batch", "the batch")):
            if not isinstance(extent := getattr(self, field), (int, Integral)) or not 1 <= int(extent) <= MAX_EXTENT:
                raise UsageError(f"{axis} must be a whole number from 1 to {MAX_EXTENT:,}, not {extent!r}")
            object.__setattr__(self, field, int(extent))  # numpy's would overflow in `flops`
        if reason := self._op_rejection():
            raise UsageError(reason)

    def _op_rejection(self) -> str | None:
        if self.op == "nf4" and (self.layout, self.batch) != ("TN", 1):
            return "an NF4 weight is one matrix with K contiguous, so nf4 takes no layout or batch"
        if self.op in (SWIGLU, NORM, FP8) and self.batch > 1:
            return f"{self.op} has one weight for all rows, so count a batch in M"
        if self.op == SWIGLU and self.n % 2:
            return f"swiglu's N counts the gate's rows and the up projection's, so it must be even, not {self.n}"
        if self.op == NORM and self.layout[0] != "T":
            return f"{NORM} needs K contiguous in A, as under TN and TT; not {self.layout}"
        if self.op == FP8 and self.layout != "TN":
            return f"fp8 needs K contiguous in both operands, as under TN; not {self.layout}"
        if self.op == FP8 and self.k % FP8_VECTOR:
            return f"fp8 needs a K that is a multiple of {FP8_VECTOR}, not {self.k}"
        return None

    @cached_property
    def form(self) -> Form:
        """For dense tensors. A single row lies the same either way, and counts as not transposed."""
        given = Form(layout=self.layout)
        layout = layout_name(given.transposed("A") and self.m > 1, given.transposed("B") and self.n > 1)
        run = scale_run(self.k, BLOCKSIZE) if self.op == "nf4" else 0
        return Form(self.dtype, layout, self.cols % VECTOR == 0, run=run, fusion=self.op * (self.op in FUSIONS))

    @property
    def cols(self) -> int:
        """Of C."""
        return self.n // 2 if self.op == SWIGLU else self.n

    @property
    def element_bytes(self) -> int:
        """Of an element of A."""
        return 1 if self.op == FP8 else ELEMENT_BYTES

    @property
    def dense(self) -> "Problem":
        """The plain product of the same sizes."""
        return self if self.op == "matmul" else replace(self, op="matmul")

    @property
    def shape(self) -> str:
        return extents_text((self.m, self.n, self.k))

    @property
    def label(self) -> str:
        return " ".join([self.shape, *self._unusual])

    @property
    def slug(self) -> str:
        """For the names of files."""
        return f"{self.shape}-{self.kind_slug}"

    @property
    def kind_slug(self) -> str:
        """All but the shape."""
        return "-".join([self.dtype, *self._unusual]).replace(" ", "")

    @property
    def _unusual(self) -> list[str]:
        storage = [self.layout] * (self.layout != "TN") + [f"batch {self.batch}"] * (self.batch > 1)
        return storage + [self.op] * (self.op != "matmul")

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k

    @property
    def tensor_work(self) -> int:
        """The 16-bit flops that would take the tensor cores as long."""
        return self.flops * self.element_bytes // ELEMENT_BYTES

    @property
    def bytes(self) -> int:
        """The least traffic: each operand read once, the result written once."""
        return self.batch * (self.m * (self.element_bytes * self.k + ELEMENT_BYTES * self.cols) + self.b_bytes)

    @property
    def b_bytes(self) -> int:
        """Of one item. NF4 has a byte for each block's scale."""
        count = self.n * self.k
        return -(-count // 2) + count // BLOCKSIZE if self.op == "nf4" else self.element_bytes * count

    def __str__(self) -> str:
        return f"{self.label} {self.dtype}"
