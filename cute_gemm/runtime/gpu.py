"""What a GPU offers a kernel: read from the driver, or taken from a typical card of an architecture."""

import re
from dataclasses import dataclass
from math import ceil

from cute_gemm.cutlass import SharedMemPerCC
from cute_gemm.errors import UsageError
from cute_gemm.layout.algebra import WARP

REGISTERS_PER_SM = 65536
MAX_REGISTERS = 255  # a thread
RESERVED_SHARED_BYTES = 1024  # the driver's own, in every block
MEMORY_LATENCY_NS = 500  # an assumption: a load from DRAM on a busy card


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: int  # 90 for sm_90
    sms: int
    shared_bytes_per_block: int
    threads_per_sm: int
    blocks_per_sm: int
    clock_ghz: float
    bandwidth_gbs: float
    l2_bytes: int
    memory_bytes: int

    @classmethod
    def typical(cls, arch: str) -> "Gpu":
        """A data-sheet stand-in, for work without a GPU."""
        match = re.fullmatch(r"(?:sm_?)?([0-9]{1,2})\.?([0-9])a?", str(arch).strip().lower())
        capability = int("".join(match.groups())) if match else None
        if capability not in TYPICAL:
            known = ", ".join(gpu.arch for gpu in TYPICAL.values())
            raise UsageError(f"the architecture must be one of {known}, not {arch!r}")
        return TYPICAL[capability]

    @property
    def arch(self) -> str:
        return f"sm_{self.capability}"

    @property
    def model(self) -> str:
        """Equal for cards whose times may be compared."""
        return f"{self.name} with {self.sms} SMs"

    @property
    def target(self) -> str:
        """What kernels are compiled for. Only sm_90a has wgmma."""
        return self.arch + "a" * (self.capability == 90)

    @property
    def tensor_flops_per_clock(self) -> int:
        """An SM's dense 16-bit peak, by its fastest instruction and accumulator."""
        return {80: 2048, 86: 1024, 87: 2048, 89: 1024, 90: 4096, 120: 1024, 121: 1024}.get(self.capability, 8192)

    @property
    def memory_latency_clocks(self) -> float:
        return MEMORY_LATENCY_NS * self.clock_ghz

    def resident_blocks(self, threads: int, registers: int, shared_bytes: int) -> int:
        """Blocks that fit on an SM at once."""
        # Each of the four schedulers owns a quarter of the registers, handed out 8 a thread at a time.
        warps = 4 * (REGISTERS_PER_SM // 4 // (WARP * 8 * ceil(registers / 8)))
        return min(
            self.blocks_per_sm,
            min(self.threads_per_sm, warps * WARP) // threads,
            (self.shared_bytes_per_block + RESERVED_SHARED_BYTES) // (shared_bytes + RESERVED_SHARED_BYTES),
        )


def registers_allowed(threads: int, step: int = 1) -> int:
    """For each of so many threads on one SM, whose four schedulers each own a quarter of the registers."""
    return min(MAX_REGISTERS, REGISTERS_PER_SM // (4 * WARP * ceil(threads / (4 * WARP))) // step * step)


def _typical(capability: int, sms: int, threads: int, blocks: int, ghz: float, gbs: int, l2: int, gib: int) -> Gpu:
    shared_kib = (SharedMemPerCC | {120: 99})[capability]
    return Gpu(f"sm_{capability}", capability, sms, shared_kib << 10, threads, blocks, ghz, gbs, l2 << 20, gib << 30)


TYPICAL = {
    gpu.capability: gpu
    for gpu in (
        _typical(80, 108, 2048, 32, 1.41, 2039, 40, 80),  # A100
        _typical(86, 82, 1536, 16, 1.70, 936, 6, 24),  # RTX 3090
        _typical(89, 128, 1536, 24, 2.52, 1008, 72, 24),  # RTX 4090
        _typical(90, 132, 2048, 32, 1.98, 3352, 50, 80),  # H100 SXM
        _typical(100, 148, 2048, 32, 1.97, 7700, 126, 180),  # B200
        _typical(120, 170, 1536, 24, 2.41, 1792, 96, 32),  # RTX 5090
    )
}
