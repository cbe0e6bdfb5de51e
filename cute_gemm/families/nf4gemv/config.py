"""The few-row NF4 kernel's parameters, their name, and the rules they must keep."""

import re
from dataclasses import dataclass
from math import ceil
from typing import ClassVar

from cute_gemm.families.decoding import TABLE_BYTES, codes_rejection
from cute_gemm.families.family import Config
from cute_gemm.families.hopper.config import SHARED_BYTES
from cute_gemm.families.rules import (
    MAX_PREFETCH,
    mma_sync_rejection,
    name_parts,
    prefetch_knob,
    prefetch_suffix,
    ring_rejection,
)
from cute_gemm.layout.algebra import WARP
from cute_gemm.layout.swizzle import Swizzle
from cute_gemm.problem import CODES, ELEMENT_BYTES, VECTOR, Form, extents_text, parse_extents
from cute_gemm.runtime.arguments import Entry
from cute_gemm.runtime.gpu import Gpu, registers_allowed

STRIP_ROWS, STRIP_K = 16, 256  # what a warp decodes at a time
HEIGHTS = (1, 2, 4, 8, 16)
MAX_WARPS = 16
PERIOD_BITS = 9  # 8 rows of codes are 512 elements
EXAMPLE = "nf4gemv_1x32x2048_s3_B3M3S3_pdl1"
NAME = re.compile("nf4gemv_(?P<tile>[^_]+)_s(?P<stages>[0-9]{1,9})_(?P<swizzle>[^_]+)(?:_pdl(?P<prefetch>[0-9]{1,9}))?")


@dataclass(frozen=True)
class GemvConfig(Config):
    family: ClassVar[str] = "nf4gemv"

    tile: tuple[int, int, int]  # its N is an argument of the launch, and its K what all warps take in one turn
    stages: int  # strips of a warp: one in its registers, and the rest in its ring
    swizzle: Swizzle
    prefetch: int | None  # K tiles brought into L2 under the previous kernel; None is no dependent launch

    @classmethod
    def parse(cls, name: str) -> "GemvConfig":
        match = name_parts(name, NAME, EXAMPLE)
        m, n, k = parse_extents(match["tile"], "MxNxK")
        prefetch = int(match["prefetch"]) if match["prefetch"] else None
        return cls((m, n, k), int(match["stages"]), Swizzle.parse(match["swizzle"]), prefetch)

    @property
    def name(self) -> str:
        launch = prefetch_suffix(self.prefetch)
        return f"{self.family}_{extents_text(self.tile)}_s{self.stages}_{self.swizzle.tag}{launch}"

    @property
    def knobs(self) -> dict[str, str | int]:
        return {
            "tile": extents_text(self.tile),
            "stages": self.stages,
            "swizzle": self.swizzle.triple,
            "accumulator": self.accumulator,
            "dependent_launch": prefetch_knob(self.prefetch),
        }

    @property
    def warps(self) -> int:
        return self.tile[2] // STRIP_K

    @property
    def threads(self) -> int:
        return WARP * self.warps

    @property
    def groups(self) -> int:
        """A's eights of rows."""
        return ceil(self.tile[0] / 8)

    @property
    def expected_blocks(self) -> int:
        """Blocks an SM that the compiler is asked to leave room for. The second may be the next kernel's."""
        narrowest = self._shared_bytes(STRIP_ROWS)
        return 2 if self.warps <= MAX_WARPS // 2 and 2 * narrowest < SHARED_BYTES else 1

    @property
    def registers(self) -> int:
        """A thread's, at most."""
        return registers_allowed(self.threads * self.expected_blocks, step=8)

    @property
    def shared_bytes(self) -> int:
        return self._shared_bytes(self.tile[1])

    def _shared_bytes(self, width: int) -> int:
        """Each warp has a piece of A, a ring, and fp32 sums for the whole tile."""
        buffers = ELEMENT_BYTES * STRIP_K * (self.tile[0] + (self.stages - 1) * STRIP_ROWS // CODES)
        return TABLE_BYTES + self.warps * (buffers + 4 * 8 * self.groups * width)

    @property
    def entries(self) -> tuple[Entry, ...]:
        return (Entry(self.threads, self.shared_bytes, dependent=self.prefetch is not None),)

    def rejection(self, form: Form, gpu: Gpu) -> str | None:
        return (
            codes_rejection(form)
            or mma_sync_rejection(self.prefetch is not None, gpu)
            or self._own_rejection()
            or ring_rejection(self.stages, self.tile, self.shared_bytes, gpu)
        )

    def _own_rejection(self) -> str | None:
        m, n, k = self.tile
        if m not in HEIGHTS or n % STRIP_ROWS or k % STRIP_K or self.warps > MAX_WARPS:
            return (
                f"the tile's M must be a power of two up to {HEIGHTS[-1]}, its N a multiple of {STRIP_ROWS}, and its K "
                f"{STRIP_K} for each of up to {MAX_WARPS} warps; not {extents_text(self.tile)}"
            )
        if (self.prefetch or 0) > MAX_PREFETCH:
            return f"the prefetch must be from 0 to {MAX_PREFETCH}, not {self.prefetch}"
        if self.swizzle.shift < 0 or self.swizzle.bits + self.swizzle.base + self.swizzle.shift > PERIOD_BITS:
            return f"{self.swizzle} must repeat every 8 rows of codes, with S above 0 and B+M+S up to {PERIOD_BITS}"
        return self.swizzle.vector_rejection(VECTOR)
