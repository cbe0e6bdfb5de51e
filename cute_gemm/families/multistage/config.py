"""The multi-stage kernel's parameters, their name, and the rules they must keep."""

import re
from dataclasses import dataclass
from typing import ClassVar

from cute_gemm.families.family import Config
from cute_gemm.families.rules import name_parts, ring_rejection
from cute_gemm.families.space import DIRECT, epilogue_text, parse_epilogue
from cute_gemm.layout.algebra import is_power_of_two
from cute_gemm.layout.mma import TiledMma
from cute_gemm.layout.swizzle import Swizzle
from cute_gemm.problem import ELEMENT_BYTES, VECTOR, Form, extents_text, parse_extents
from cute_gemm.runtime.gpu import Gpu, registers_allowed

ADDRESS_REGISTERS = 32  # a thread, roughly
EXAMPLE = "multistage_128x128x32_w2x2_s3_p32x32x16_aB2M3S3_bB2M3S3_cB2M3S3"
NAME = re.compile(
    "multistage_(?P<tile>[^_]+)_w(?P<warps>[^_]+)_s(?P<stages>[0-9]{1,9})_p(?P<permutation>[^_]+)"
    "_a(?P<a>[^_]+)_b(?P<b>[^_]+)_c(?P<c>[^_]+)(?P<half_sums>_fp16sums)?"
)


@dataclass(frozen=True)
class MultistageConfig(Config):
    family: ClassVar[str] = "multistage"

    tile: tuple[int, int, int]
    mma: TiledMma
    stages: int
    swizzle_a: Swizzle
    swizzle_b: Swizzle
    swizzle_c: Swizzle | None  # None stores straight from registers
    accumulator: str = "fp32"

    @classmethod
    def parse(cls, name: str) -> "MultistageConfig":
        match = name_parts(name, NAME, EXAMPLE)
        m, n, k = parse_extents(match["tile"], "MxNxK")
        warps_m, warps_n = parse_extents(match["warps"], "MxN")
        permutation = re.sub(r"([0-9.]+):([0-9.]+)", r"(\1):(\2)", match["permutation"]).replace(".", ",")
        return cls(
            tile=(m, n, k),
            mma=TiledMma.parse((warps_m, warps_n), permutation),
            stages=int(match["stages"]),
            swizzle_a=Swizzle.parse(match["a"]),
            swizzle_b=Swizzle.parse(match["b"]),
            swizzle_c=parse_epilogue(match["c"]),
            accumulator="fp16" if match["half_sums"] else "fp32",
        )

    @property
    def name(self) -> str:
        """One word that needs no quotes in a shell."""
        permutation = re.sub("[()]", "", self.mma.permutation).replace(",", ".")
        return (
            f"{self.family}_{extents_text(self.tile)}_w{extents_text(self.mma.warps)}_s{self.stages}_p{permutation}"
            f"_a{self.swizzle_a.tag}_b{self.swizzle_b.tag}_c{self.swizzle_c.tag if self.swizzle_c else DIRECT}"
            f"{'_fp16sums' if self.accumulator == 'fp16' else ''}"
        )

    @property
    def knobs(self) -> dict[str, str | int]:
        return {
            "tile": extents_text(self.tile),
            "warps": extents_text(self.mma.warps),
            "stages": self.stages,
            "swizzle": self.swizzle_a.triple,
            "swizzle_b": self.swizzle_b.triple,
            "swizzle_c": epilogue_text(self.swizzle_c),
            "permutation": self.mma.permutation,
            "accumulator": self.accumulator,
        }

    @property
    def threads(self) -> int:
        return self.mma.threads

    @property
    def steps(self) -> int:
        """Register loads that a K tile takes, each as deep as the permutation."""
        return self.tile[2] // self.mma.k

    @property
    def slot_bytes(self) -> int:
        m, n, k = self.tile
        return (m + n) * k * ELEMENT_BYTES

    @property
    def shared_bytes(self) -> int:
        return self.stages * self.slot_bytes

    @property
    def data_registers(self) -> int:
        """A thread's sums and its two sets of fragments. Addresses come on top."""
        rows, cols = (extent // warps for extent, warps in zip(self.tile, self.mma.warps, strict=False))
        sums_per_register = 2 if self.accumulator == "fp16" else 1
        return (rows * cols // sums_per_register + (rows + cols) * self.mma.k) // 32

    @property
    def register_limit(self) -> int:
        return registers_allowed(self.threads)

    def expected_blocks(self, gpu: Gpu) -> int:
        """Blocks an SM that the compiler is asked to leave room for."""
        registers = min(self.register_limit, self.data_registers + ADDRESS_REGISTERS)
        return gpu.resident_blocks(self.threads, registers, self.shared_bytes)

    def rejection(self, form: Form, gpu: Gpu) -> str | None:
        if gpu.capability < 80:
            return f"cp.async needs sm_80 or later; {gpu.name} is {gpu.arch}"
        if self.accumulator == "fp16" and form.dtype != "fp16":
            return f"mma.sync has fp16 sums only for fp16 operands, not {form.dtype}"
        if self.mma.reorders and form.transposed("B"):
            return f"under {form.layout}, ldmatrix reads 8 adjacent columns of B, which a reordering of N parts"
        return (
            ring_rejection(self.stages, self.tile, self.shared_bytes, gpu)
            or self.mma.rejection
            or self._tiling_rejection()
            or self._swizzle_rejection()
        )

    def _tiling_rejection(self) -> str | None:
        m, n, k = self.tile
        tile, warps = extents_text(self.tile), extents_text(self.mma.warps)
        if m % self.mma.tile[0] or n % self.mma.tile[1]:
            covered = extents_text(self.mma.tile[:2])
            return f"{warps} warps work in permutation tiles of {covered}, which does not divide {tile}"
        if not is_power_of_two(k) or self.steps < 2:
            return f"the tile's K must be a power of two and at least twice the permutation's {self.mma.k}, not {k}"
        if self.data_registers >= self.register_limit:
            return (
                f"{tile} over {warps} warps needs {self.data_registers} registers a thread for data alone; "
                f"{self.register_limit} are allowed"
            )
        if any(rows * k % (self.threads * VECTOR) for rows in (m, n)):
            return f"the operands of {tile} do not divide into 16-byte copies among {self.threads} threads"
        staged_bytes = self.mma.tile[0] * self.mma.tile[1] * ELEMENT_BYTES
        if self.swizzle_c and staged_bytes > self.slot_bytes:
            return (
                f"the epilogue's {extents_text(self.mma.tile[:2])} tile needs {staged_bytes:,} bytes; "
                f"the stage it borrows has {self.slot_bytes:,}"
            )
        return None

    def _swizzle_rejection(self) -> str | None:
        m, n, k = self.tile
        for role, swizzle, elements in (
            ("A", self.swizzle_a, m * k),
            ("B", self.swizzle_b, n * k),
            ("the epilogue", self.swizzle_c, self.mma.tile[0] * self.mma.tile[1]),
        ):
            if swizzle and (reason := swizzle.rejection(VECTOR, elements)):
                return f"for {role}, {reason}"
        return None
