"""The Hopper kernel's parameters, their name, and the rules they must keep."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, gcd, prod
from typing import ClassVar

from cute_gemm.errors import UsageError
from cute_gemm.families.rules import ring_rejection
from cute_gemm.layout.swizzle import Swizzle
from cute_gemm.problem import ELEMENT_BYTES, Form, Problem, extents_text, parse_extents
from cute_gemm.runtime.arguments import Entry
from cute_gemm.runtime.gpu import MAX_REGISTERS, Gpu

WARPGROUP = 128
WGMMA_ROWS, WGMMA_K = 64, 16
MAX_BOX = 256  # TMA's limit along each axis, and wgmma's for its right operand
MAX_CLUSTER = 16
MAX_SPLIT = 256
MAX_BAND = 64
MAX_PREFETCH = 64
SLICE_THREADS = 128  # SliceThreads of hopper_split.cuh
ADDRESS_REGISTERS = 40  # a consumer thread, at most
EVEN_REGISTERS, LENT_REGISTERS = 168, 232  # a thread of two consumers, without and with the producer's
STAGING_BYTES = 4096  # a warp

# The four swizzles that TMA and wgmma share, by the elements of a row that each spans.
SWIZZLE_SPANS = {Swizzle.for_rows(cols, ELEMENT_BYTES): cols for cols in (64, 32, 16, 8)}
# The number of consumer warpgroups, by how they share the work.
SCHEDULES = {"single": 1, "cooperative": 2, "pingpong": 2}
ARRANGEMENTS = {name + "_swapped" * swapped: (name, swapped) for swapped in (False, True) for name in SCHEDULES}

EXAMPLE = "hopper_128x256x64_cooperative_s4_B3M3S3_c2x1x1_k1_b8_pdl0"
NAME = re.compile(
    f"hopper_(?P<tile>[^_]+)_(?P<arrangement>{'|'.join(ARRANGEMENTS)})_s(?P<stages>[0-9]{{1,9}})"
    "_(?P<swizzle>[^_]+)_c(?P<cluster>[^_]+)_k(?P<split>[0-9]{1,9})_b(?P<band>[0-9]{1,9})"
    "(?:_pdl(?P<prefetch>[0-9]{1,9}))?(?P<warms>_warm)?(?P<streams_b>_streamb)?"
)


@dataclass(frozen=True)
class HopperConfig:
    family: ClassVar[str] = "hopper"
    accumulator: ClassVar[str] = "fp32"

    tile: tuple[int, int, int]
    schedule: str
    swapped: bool  # B is wgmma's left operand
    stages: int
    swizzle: Swizzle
    cluster: tuple[int, int, int]  # blocks that multicast along M and N, or that add up parts of K
    # The rest are arguments of a launch, and share one kernel.
    split: int  # parts of K in all
    band: int  # rows of clusters that the tile order runs down before it steps right
    prefetch: int | None  # K tiles brought into L2 under the previous kernel; None is no dependent launch
    streams_b: bool = False  # B's loads are marked to leave the L2 first
    warms: bool = False  # all of A and B are brought into L2 at the start

    @classmethod
    def parse(cls, name: str) -> "HopperConfig":
        match = NAME.fullmatch(name)
        if not match:
            raise UsageError(f"{name!r} is not a config name; one looks like {EXAMPLE}")
        m, n, k = parse_extents(match["tile"], "MxNxK")
        down, across, deep = parse_extents(match["cluster"], "MxNxK")
        schedule, swapped = ARRANGEMENTS[match["arrangement"]]
        return cls(
            tile=(m, n, k),
            schedule=schedule,
            swapped=swapped,
            stages=int(match["stages"]),
            swizzle=Swizzle.parse(match["swizzle"]),
            cluster=(down, across, deep),
            split=int(match["split"]),
            band=int(match["band"]),
            prefetch=int(match["prefetch"]) if match["prefetch"] else None,
            streams_b=bool(match["streams_b"]),
            warms=bool(match["warms"]),
        )

    @property
    def name(self) -> str:
        return (
            f"{self.family}_{extents_text(self.tile)}_{self.arrangement}_s{self.stages}"
            f"_{self.swizzle.tag}_c{extents_text(self.cluster)}_k{self.split}_b{self.band}"
            f"{'' if self.prefetch is None else f'_pdl{self.prefetch}'}"
            f"{'_warm' * self.warms}{'_streamb' * self.streams_b}"
        )

    def __str__(self) -> str:
        return self.name

    @property
    def knobs(self) -> dict[str, str | int]:
        return {
            "tile": extents_text(self.tile),
            "stages": self.stages,
            "swizzle": self.swizzle.triple,
            "accumulator": self.accumulator,
            "warpgroups": self.arrangement,
            "cluster": extents_text(self.cluster),
            "split": self.split,
            "band": self.band,
            "dependent_launch": "off" if self.prefetch is None else f"prefetch {self.prefetch}",
            "cache_b": "evict first" if self.streams_b else "normal",
            "warm_l2": "on" if self.warms else "off",
        }

    @property
    def arrangement(self) -> str:
        return self.schedule + "_swapped" * self.swapped

    def arranged(self, arrangement: str) -> "HopperConfig":
        schedule, swapped = ARRANGEMENTS[arrangement]
        return replace(self, schedule=schedule, swapped=swapped)

    @property
    def consumers(self) -> int:
        return SCHEDULES[self.schedule]

    @property
    def sharers(self) -> int:
        """Warpgroups that work on one tile."""
        return 2 if self.schedule == "cooperative" else 1

    @property
    def sides(self) -> tuple[int, int]:
        """The tile's rows of wgmma's left and right operands."""
        return (self.tile[1], self.tile[0]) if self.swapped else self.tile[:2]

    @property
    def left_and_right(self) -> str:
        return "BA" if self.swapped else "AB"

    @property
    def atoms(self) -> int:
        """A warpgroup's MMAs along the left operand."""
        return self.sides[0] // (WGMMA_ROWS * self.sharers)

    @property
    def sums(self) -> int:
        """A consumer thread's accumulators."""
        return self.tile[0] * self.tile[1] // (WARPGROUP * self.sharers)

    @property
    def slices(self) -> int:
        """Parts of K that meet in the workspace, once each cluster has added its own."""
        return self.split // self.cluster[2]

    @property
    def threads(self) -> int:
        """The producer is one warp, or a warpgroup where it must lend registers: only warpgroups can."""
        lends = self.consumers == 2 and self.sums * (1.5 if self.defers else 1) + ADDRESS_REGISTERS >= EVEN_REGISTERS
        return WARPGROUP * self.consumers + (WARPGROUP if lends else 32)

    @property
    def register_limit(self) -> int:
        return LENT_REGISTERS if self.consumers == 2 else MAX_REGISTERS

    @property
    def defers(self) -> bool:
        """Whether a tile waits in registers, to be stored under the next one's MMAs. Ping-pong overlaps already."""
        fits = 1.5 * self.sums + ADDRESS_REGISTERS <= self.register_limit
        return self.split == 1 and self.schedule != "pingpong" and self.sums > 64 and fits

    def stored(self, form: Form, operand: str) -> tuple[int, int]:
        """The rows and columns of an operand's K tile as it lies in memory."""
        rows, k = self.tile[operand == "B"], self.tile[2]
        return (k, rows) if form.transposed(operand) else (rows, k)

    def load_box(self, form: Form, operand: str) -> tuple[int, int]:
        """A block's share of the stored rows, by as many columns as the swizzle spans and the tile divides into."""
        rows, cols = self.stored(form, operand)
        return rows // self.cluster[operand == "A"], gcd(cols, SWIZZLE_SPANS[self.swizzle])

    def boxes(self, form: Form) -> tuple[tuple[int, int], ...]:
        return self.load_box(form, "A"), self.load_box(form, "B"), self.store_box

    @property
    def store_box(self) -> tuple[int, int]:
        """The rows and columns of C in one TMA store: a warp's 16 on the left, by up to 64 on the right."""
        along = gcd(self.sides[1], 64)
        return (along, 16) if self.swapped else (16, along)

    @property
    def store_buffers(self) -> int:
        """A warp's: one is filled while TMA reads another, unless a tile is a single box."""
        if self.split > 1:
            return 0
        boxes = self.atoms * self.sides[1] * 16 // prod(self.store_box)
        return min(1 << (boxes - 1).bit_length(), STAGING_BYTES // (prod(self.store_box) * ELEMENT_BYTES))

    @property
    def staging_size(self) -> int:
        return 4 * self.consumers * self.store_buffers * prod(self.store_box)

    @property
    def slot_bytes(self) -> int:
        m, n, k = self.tile
        return (m + n) * k * ELEMENT_BYTES

    @cached_property
    def shared_bytes(self) -> int:
        barriers = 2 * self.stages + 2
        return self.staging_size * ELEMENT_BYTES + self.stages * self.slot_bytes + 8 * barriers

    @property
    def entries(self) -> tuple[Entry, ...]:
        dependent = self.prefetch is not None
        first = Entry(self.threads, self.shared_bytes, prod(self.cluster), dependent)
        return (first, Entry(SLICE_THREADS, 0, 1, dependent, "finish")) if self.slices > 1 else (first,)

    def cluster_count(self, problem: Problem) -> int:
        """Places in the tile order."""
        rows, cols = self.tile[0] * self.cluster[0], self.tile[1] * self.cluster[1]
        return problem.batch * ceil(problem.m / rows) * ceil(problem.n / cols)

    def tile_count(self, problem: Problem) -> int:
        """With those outside C that fill a cluster."""
        return self.cluster_count(problem) * self.cluster[0] * self.cluster[1]

    def k_tiles(self, k: int) -> int:
        """In one part of K."""
        return ceil(k / (self.tile[2] * self.split))

    def workspace_bytes(self, problem: Problem) -> int:
        return 4 * self.slices * self.tile_count(problem) * self.tile[0] * self.tile[1] if self.slices > 1 else 0

    def expected_blocks(self, gpu: Gpu) -> int:
        """Blocks an SM that the compiler is asked to leave room for. The second is for the next kernel."""
        if self.threads == 3 * WARPGROUP:
            return 1
        registers = max(64, self.sums * (1.5 if self.defers else 1) + ADDRESS_REGISTERS - 8)
        return min(2, gpu.resident_blocks(self.threads, min(int(registers), EVEN_REGISTERS + 1), self.shared_bytes))

    def rejection(self, form: Form, gpu: Gpu) -> str | None:
        """Why this config cannot be compiled for `form` and `gpu`, or None."""
        if gpu.capability != 90:
            return f"wgmma exists only on sm_90, not on {gpu.arch}"
        return (
            self._tiling_rejection()
            or self._cluster_rejection(form)
            or self._launch_rejection()
            or ring_rejection(self.stages, self.tile, self.shared_bytes, gpu)
            or self._split_rejection()
        )

    def _tiling_rejection(self) -> str | None:
        (left, right), tile = self.sides, extents_text(self.tile)
        left_axis, right_axis = "NM" if self.swapped else "MN"
        if self.swizzle not in SWIZZLE_SPANS:
            return f"TMA and wgmma know only 3,3,3 (128 bytes), 2,3,3 (64), 1,3,3 (32) and none, not {self.swizzle}"
        if left % (rows := WGMMA_ROWS * self.sharers) or right % 8 or max(left, right) > MAX_BOX:
            return (
                f"under {self.arrangement}, the tile's {left_axis} must be a multiple of {rows} and its {right_axis} "
                f"of 8, both up to {MAX_BOX}; not {tile}"
            )
        if self.tile[2] % (depth := max(WGMMA_K, SWIZZLE_SPANS[self.swizzle])) or self.tile[2] > MAX_BOX:
            return f"with {self.swizzle} the tile's K must be a multiple of {depth} up to {MAX_BOX}; not {tile}"
        if self.sums + ADDRESS_REGISTERS > self.register_limit:
            return (
                f"{tile} under {self.schedule} needs {self.sums} registers a thread for sums alone; "
                f"{self.register_limit - ADDRESS_REGISTERS} are free"
            )
        return None

    def _cluster_rejection(self, form: Form) -> str | None:
        down, across, deep = self.cluster
        cluster = extents_text(self.cluster)
        if prod(self.cluster) > MAX_CLUSTER:
            return f"a cluster may have {MAX_CLUSTER} blocks, not {cluster}"
        if deep > 1 and down * across > 1:
            return f"a cluster either multicasts (MxNx1) or splits K (1x1xK); {cluster} does both"
        if self.stored(form, "A")[0] % (8 * across) or self.stored(form, "B")[0] % (8 * down):
            return f"a {cluster} cluster cannot share out the operands of {extents_text(self.tile)} in eights of rows"
        return None

    def _launch_rejection(self) -> str | None:
        for what, value, low, high in (
            ("the split of K", self.split, 1, MAX_SPLIT),
            ("the band", self.band, 1, MAX_BAND),
            ("the prefetch", self.prefetch or 0, 0, MAX_PREFETCH),
        ):
            if not low <= value <= high:
                return f"{what} must be from {low} to {high}, not {value}"
        return None

    def _split_rejection(self) -> str | None:
        if self.split % self.cluster[2]:
            return f"the split of K must be a multiple of the cluster's {self.cluster[2]}, not {self.split}"
        if self.split > 1 and self.schedule == "pingpong":
            return "with K split a block has one tile, and ping-pong needs two"
        part_bytes, ring_bytes = 4 * self.tile[0] * self.tile[1], self.stages * self.slot_bytes
        if self.cluster[2] > 1 and part_bytes > ring_bytes:
            return f"a block's fp32 sums need {part_bytes:,} bytes; the ring that they borrow has {ring_bytes:,}"
        return None
