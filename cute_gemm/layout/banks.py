"""The bank model: how many wavefronts shared memory needs for an access, against the ideal."""

from dataclasses import dataclass

import numpy as np

from cute_gemm.layout.algebra import WARP, Offsets, Partition
from cute_gemm.layout.swizzle import Swizzle

BANKS = 32
BANK_BYTES = 4
LINE_BYTES = BANKS * BANK_BYTES
# Instructions that are left out of every conflict figure, and why.
UNRULED = {
    "cp.async": "also follows the global lines that it touches, which no swizzle changes",
    "wgmma": "is for two 8x8 core matrices, and has not been held against a counter",
    "ld.shared::cluster": "is served by other SMs, and has not been held against a counter",
}


def phase_lanes(access_bytes: int) -> int:
    """Lanes that are served together: as many as ask for 128 bytes, and a warp at most."""
    return min(WARP, LINE_BYTES // access_bytes)


def phase_wavefronts(addresses: Offsets, access_bytes: int) -> Offsets:
    """For aligned byte addresses in lane order: the distinct words in each phase's busiest bank."""
    unit_bytes = max(access_bytes, BANK_BYTES)  # aligned accesses share all their banks or none
    groups = LINE_BYTES // unit_bytes
    units = np.sort(addresses.reshape(-1, phase_lanes(access_bytes)) // unit_bytes)
    is_new = np.diff(units, prepend=-1) != 0  # lanes that name the same word share one broadcast
    phase_and_group = np.arange(len(units))[:, None] * groups + units % groups
    words = np.bincount(phase_and_group[is_new], minlength=len(units) * groups)
    busiest: Offsets = words.reshape(-1, groups).max(axis=1)
    return busiest


def asking_lanes(addresses: Offsets, instruction: str) -> Offsets:
    """Where each two neighbours of a warp load the same 8 or 16 bytes, they are served as one lane."""
    pairs = instruction in ("ld.shared.b64", "ld.shared.b128") and (addresses[:, 0::2] == addresses[:, 1::2]).all()
    return addresses[:, 0::2] if pairs else addresses


@dataclass(frozen=True)
class Cost:
    """Wavefronts of one warp's instruction, averaged over a tile."""

    wavefronts: float
    ideal: int
    ways: int  # of the worst phase; 1 means no conflict


def cost(addresses: Offsets, access_bytes: int) -> Cost:
    """`addresses` is indexed by (instruction, lane), and holds only the lanes that give an address."""
    phases = phase_wavefronts(addresses, access_bytes)
    return Cost(float(phases.sum() / len(addresses)), len(phases) // len(addresses), int(phases.max()))


@dataclass(frozen=True)
class SharedAccess:
    """One place where a kernel touches shared memory."""

    name: str
    instruction: str
    partition: Partition
    swizzle: Swizzle
    element_bytes: int
    passes: int  # times that a launch goes through the partition
    lanes: int = WARP  # `ldmatrix` x2 reads the addresses of 16

    @property
    def follows_banks(self) -> bool:
        """Whether the counters are known to follow this model."""
        return self.instruction not in UNRULED

    @property
    def executions(self) -> int:
        """Warp-wide instructions in a launch."""
        return int(self.passes * self.partition.values.size() * self.partition.threads.size() // WARP)

    def addresses(self) -> Offsets:
        """Bytes from the start of the tile, indexed by (instruction, lane)."""
        return self.swizzle(self.partition.offsets()).reshape(-1, WARP)[:, : self.lanes] * self.element_bytes

    def cost(self) -> Cost:
        return cost(asking_lanes(self.addresses(), self.instruction), self.partition.width * self.element_bytes)


@dataclass(frozen=True)
class Conflicts:
    """A launch's loads and stores, summed up."""

    ways: int
    ideal_wavefronts: int
    excess_wavefronts: int

    @classmethod
    def of(cls, accesses: list[SharedAccess]) -> "Conflicts":
        costs = [(access.executions, access.cost()) for access in accesses if access.follows_banks]
        return cls(
            ways=max((each.ways for _, each in costs), default=1),
            ideal_wavefronts=sum(count * each.ideal for count, each in costs),
            excess_wavefronts=round(sum(count * (each.wavefronts - each.ideal) for count, each in costs)),
        )
