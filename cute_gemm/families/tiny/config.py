"""The tiny kernel's parameters, their name, and the rules they must keep."""

import re
from dataclasses import dataclass
from math import ceil
from typing import ClassVar

from cute_gemm.families.family import Config
from cute_gemm.families.rules import mma_sync_rejection, name_parts
from cute_gemm.layout.algebra import WARP, is_power_of_two
from cute_gemm.problem import Form, extents_text, parse_extents
from cute_gemm.runtime.arguments import Entry
from cute_gemm.runtime.gpu import Gpu, registers_allowed

LOAD_K = 32  # four lanes, with 16 bytes each
MAX_SIDE = 32
MAX_WARPS = 32
ADDRESS_REGISTERS = 28  # a thread, roughly
EXAMPLE = "tiny_8x4x3072_w24_pdl"
NAME = re.compile("tiny_(?P<tile>[^_]+)_w(?P<warps>[0-9]{1,9})(?P<dependent>_pdl)?")


@dataclass(frozen=True)
class TinyConfig(Config):
    family: ClassVar[str] = "tiny"

    tile: tuple[int, int, int]  # its K is what all warps together have in flight
    warps: int
    dependent: bool

    @classmethod
    def parse(cls, name: str) -> "TinyConfig":
        match = name_parts(name, NAME, EXAMPLE)
        m, n, k = parse_extents(match["tile"], "MxNxK")
        return cls((m, n, k), int(match["warps"]), bool(match["dependent"]))

    @property
    def name(self) -> str:
        return f"{self.family}_{extents_text(self.tile)}_w{self.warps}{'_pdl' * self.dependent}"

    @property
    def knobs(self) -> dict[str, str | int]:
        return {
            "tile": extents_text(self.tile),
            "accumulator": self.accumulator,
            "split": self.warps,
            "dependent_launch": "on" if self.dependent else "off",
        }

    @property
    def threads(self) -> int:
        return WARP * self.warps

    @property
    def groups(self) -> tuple[int, int]:
        """The eights of rows that a warp's MMAs take, of A and of B."""
        return ceil(self.tile[0] / 8), 2 * ceil(self.tile[1] / 16)

    @property
    def loads(self) -> int:
        """A thread's, along one row of a K tile."""
        return self.tile[2] // (LOAD_K * self.warps)

    @property
    def quads(self) -> int:
        return WARP * self.groups[0] * self.groups[1] // 2

    @property
    def registers(self) -> int:
        """A thread's, roughly."""
        return 4 * (sum(self.groups) * self.loads + self.quads // WARP) + ADDRESS_REGISTERS

    @property
    def shared_bytes(self) -> int:
        return 16 * self.quads * self.warps

    @property
    def entries(self) -> tuple[Entry, ...]:
        return (Entry(self.threads, self.shared_bytes, dependent=self.dependent),)

    def rejection(self, form: Form, gpu: Gpu) -> str | None:
        tile = extents_text(self.tile)
        if reason := mma_sync_rejection(self.dependent, gpu):
            return reason
        if form.layout != "TN":
            return f"its loads go straight to the MMA's registers, so it reads only TN, not {form.layout}"
        if not all(is_power_of_two(side) and side <= MAX_SIDE for side in self.tile[:2]):
            return f"the tile's M and N must be powers of two up to {MAX_SIDE}; not {tile}"
        if not 1 <= self.warps <= MAX_WARPS:
            return f"warps must be from 1 to {MAX_WARPS}, not {self.warps}"
        if self.tile[2] % (LOAD_K * self.warps):
            return f"with {self.warps} warps the tile's K must be a multiple of {LOAD_K * self.warps}; not {tile}"
        limit = registers_allowed(self.threads)
        if self.registers > limit:
            return (
                f"{tile} over {self.warps} warps needs about {self.registers} registers a thread; {limit} are allowed"
            )
        if self.shared_bytes > gpu.shared_bytes_per_block:
            return (
                f"the sums of {self.warps} warps need {self.shared_bytes:,} bytes of shared memory; "
                f"{gpu.name} allows {gpu.shared_bytes_per_block:,}"
            )
        return None
