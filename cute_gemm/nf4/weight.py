"""A matrix as 4-bit codes, with a scale for each block of consecutive elements."""

from dataclasses import dataclass, field, replace
from numbers import Integral

import torch
from torch import Tensor

from cute_gemm.errors import UsageError
from cute_gemm.nf4.packed import Packed
from cute_gemm.problem import GROUP

# What the codes stand for: QLoRA's quantiles of a normal distribution.
VALUES = (
    -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453,
    -0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0,
    0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
    0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0,
)  # fmt: skip
BLOCKSIZES = tuple(2**bits for bits in range(5, 13))
TABLE_SIZE = 256


def pieces(count: int, size: int) -> int:
    """The last may be short."""
    return -(-count // size)


def block_count(shape: tuple[int, ...], blocksize: int) -> int:
    if len(shape) != 2 or min(shape) < 1:
        raise UsageError(f"an NF4 weight is a matrix with at least one element, not of shape {shape}")
    if not isinstance(blocksize, Integral) or blocksize not in BLOCKSIZES:
        raise UsageError(f"the block size must be a power of two from 32 to 4096, not {blocksize}")
    return pieces(shape[0] * shape[1], blocksize)


def spread(scales: Tensor, size: int, count: int) -> Tensor:
    """Each scale for each of the `size` things that share it, `count` in all."""
    return scales.repeat_interleave(min(size, count))[:count]


@dataclass(frozen=True, eq=False)
class QuantizedScales:
    """Double quantisation: a block's scale is `table[code] * group_scale + offset`."""

    codes: Tensor  # uint8, one a block
    group_scales: Tensor  # these two are held in fp32
    table: Tensor
    offset: float
    group: int = GROUP  # blocks that share a group scale

    def __post_init__(self) -> None:
        if not isinstance(self.group, Integral) or self.group < 1:
            raise UsageError(f"a group must have at least one block, not {self.group!r}")
        _set(self, codes=_held(self.codes, torch.uint8), group=int(self.group))
        _set(self, group_scales=_held(self.group_scales, torch.float32), table=_held(self.table, torch.float32))
        _require(self.group_scales, pieces(len(self.codes), self.group), "group scales")
        _require(self.table, TABLE_SIZE, "entries in the table of scales")

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return QuantizedScales, (self.codes, self.group_scales, self.table, self.offset, self.group)

    def decoded(self) -> Tensor:
        """In fp32, with the product rounded before the offset is added, as in bitsandbytes."""
        group_scales = spread(self.group_scales, self.group, len(self.codes))
        return self.table[self.codes.int()] * group_scales + self.offset

    def to(self, device: torch.device | str) -> "QuantizedScales":
        codes, group_scales, table = (tensor.to(device) for tensor in (self.codes, self.group_scales, self.table))
        return replace(self, codes=codes, group_scales=group_scales, table=table)


@dataclass(frozen=True, eq=False, repr=False)
class Weight:
    """Blocks run through the matrix in row-major order, and take no notice of where a row ends."""

    shape: tuple[int, int]
    blocksize: int
    codes: Tensor  # uint8, two a byte, the first in the high nibble
    scales: Tensor | QuantizedScales  # a tensor is fp32: single quantisation
    packed: Packed = field(init=False)  # as the kernels take it; only its table is a copy

    def __post_init__(self) -> None:
        blocks = block_count(self.shape, self.blocksize)
        _set(
            self, shape=tuple(map(int, self.shape)), blocksize=int(self.blocksize), codes=_held(self.codes, torch.uint8)
        )
        if isinstance(self.scales, Tensor):
            _set(self, scales=_held(self.scales, torch.float32))
        _require(self.codes, pieces(self.shape[0] * self.shape[1], 2), "bytes of codes")
        _require(self.scales if isinstance(self.scales, Tensor) else self.scales.codes, blocks, "block scales")
        _set(self, packed=self._packed())

    @torch.inference_mode(False)  # or a weight converted in an evaluation pass could never be saved for a backward one
    def _packed(self) -> Packed:
        scales = self.scales
        if isinstance(scales, Tensor):
            codes, factors, table, offset, group = self.codes, scales, scales.new_ones(TABLE_SIZE), 0.0, 0
        else:
            codes, factors, table = scales.codes, scales.group_scales, scales.table
            offset, group = scales.offset, scales.group
        if len(devices := {str(tensor.device) for tensor in (self.codes, codes, factors, table)}) > 1:
            raise UsageError(f"an NF4 weight lies on one device, not on {' and '.join(sorted(devices))}")
        table = torch.nn.functional.pad(table, (0, 1), value=offset)
        return Packed(self.codes, codes, factors, table, *self.shape, self.blocksize, group)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A checkpoint holds only the arguments, which are checked again when it is loaded."""
        return Weight, (self.shape, self.blocksize, self.codes, self.scales)

    def __repr__(self) -> str:
        kind = "single" if isinstance(self.scales, Tensor) else "double"
        return f"<NF4 weight {self.shape}, blocks of {self.blocksize}, {kind} quantisation, on {self.device}>"

    @property
    def device(self) -> torch.device:
        return self.codes.device

    def block_scales(self) -> Tensor:
        return self.scales if isinstance(self.scales, Tensor) else self.scales.decoded()

    def to(self, device: torch.device | str) -> "Weight":
        codes = self.codes.to(device)
        return self if codes is self.codes else replace(self, codes=codes, scales=self.scales.to(device))

    def cuda(self) -> "Weight":
        return self.to("cuda")

    def cpu(self) -> "Weight":
        return self.to("cpu")


torch.serialization.add_safe_globals([Weight, QuantizedScales])


def _set(frozen: object, **values: object) -> None:
    for name, value in values.items():
        object.__setattr__(frozen, name, value)


@torch.inference_mode(False)
def _held(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Kernels read it in place, so a view that is strided or unaligned is copied. It gets no gradient."""
    if tensor.dtype != dtype and not (tensor.is_floating_point() and dtype.is_floating_point):
        raise UsageError(f"an NF4 weight holds {dtype} here, not {tensor.dtype}")
    tensor = tensor.detach().to(dtype).contiguous()
    return tensor.clone() if tensor.data_ptr() % 16 else tensor


def _require(tensor: Tensor, count: int, what: str) -> None:
    if tensor.shape != (count,):
        raise UsageError(f"this NF4 weight needs {count:,} {what}, and has {tensor.numel():,}")


def as_weight(weight: object) -> Weight:
    if not isinstance(weight, Weight):
        raise UsageError(
            f"weight must come from nf4.quantize, load or from_bitsandbytes, not be a {type(weight).__name__}"
        )
    return weight
