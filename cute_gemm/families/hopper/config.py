"""The Hopper kernel's parameters, their name, and the sizes that follow from them."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, gcd, prod
from typing import ClassVar, Self

from cute_gemm.families.family import Config
from cute_gemm.families.hopper import rules
from cute_gemm.families.hopper.rules import MAX_BOX, SWIZZLE_SPANS, WGMMA_ROWS
from cute_gemm.families.rules import (
    covering_tiles,
    name_parts,
    prefetch_knob,
    prefetch_suffix,
    ring_rejection,
)
from cute_gemm.layout.algebra import WARP
from cute_gemm.layout.swizzle import Swizzle
from cute_gemm.problem import ELEMENT_BYTES, Form, Problem, extents_text, parse_extents
from cute_gemm.runtime.arguments import Entry
from cute_gemm.runtime.gpu import MAX_REGISTERS, Gpu

WARPGROUP = 128
SLICE_THREADS = 64  # SliceThreads of hopper_split.cuh
ADDRESS_REGISTERS = 40  # a consumer thread, at most
EVEN_REGISTERS, LENT_REGISTERS = 168, 232  # a thread of two consumers, without and with the producer's
SHARED_BYTES = 227 << 10  # the most that a block of sm_90 may have
STAGING_BYTES = 4096  # a warp, or half of it where the ring needs the room

# The number of consumer warpgroups, by how they share the work.
SCHEDULES = {"single": 1, "cooperative": 2, "pingpong": 2}
ARRANGEMENTS = {name + "_swapped" * swapped: (name, swapped) for swapped in (False, True) for name in SCHEDULES}

NAME = re.compile(
    f"[a-z0-9]+_(?P<tile>[^_]+)_(?P<arrangement>{'|'.join(ARRANGEMENTS)})_s(?P<stages>[0-9]{{1,9}})"
    "_(?P<swizzle>[^_]+)_c(?P<cluster>[^_]+)_k(?P<split>[0-9]{1,9})_b(?P<band>[0-9]{1,9})"
    "(?:_pdl(?P<prefetch>[0-9]{1,9}))?(?P<warms>_warm)?(?P<streams_b>_streamb)?"
)


@dataclass(frozen=True)
class HopperConfig(Config):
    family: ClassVar[str] = "hopper"
    example: ClassVar[str] = "hopper_128x256x64_cooperative_s4_B3M3S3_c2x1x1_k1_b8_pdl0"
    # What the other families on hopper.cuh change.
    fusion: ClassVar[str] = ""  # the only one that it serves
    template: ClassVar[str] = "hopper.cuh"
    may_defer: ClassVar[bool] = True  # it gains nothing where a feed keeps the consumers busy
    planes: ClassVar[int] = 1  # of B, each with sums of its own
    helpers: ClassVar[int] = 0  # warps that fill the ring beside the two producers

    tile: tuple[int, int, int]
    schedule: str
    swapped: bool  # B is wgmma's left operand
    stages: int
    swizzle: Swizzle
    # The rest are arguments of a launch, and share one kernel.
    cluster: tuple[int, int, int]  # blocks that multicast along M and N, or that add up parts of K
    split: int  # parts of K in all
    band: int  # rows of clusters that the tile order runs down before it steps right
    prefetch: int | None  # K tiles brought into L2 under the previous kernel; None is no dependent launch
    streams_b: bool = False  # B's loads are marked to leave the L2 first
    warms: bool = False  # all of A and B are brought into L2 at the start

    @classmethod
    def parse(cls, name: str) -> Self:
        match = name_parts(name, NAME, cls.example)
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
            f"{prefetch_suffix(self.prefetch)}{'_warm' * self.warms}{'_streamb' * self.streams_b}"
        )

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
            "dependent_launch": prefetch_knob(self.prefetch),
            "cache_b": "evict first" if self.streams_b else "normal",
            "warm_l2": "on" if self.warms else "off",
        }

    @property
    def arrangement(self) -> str:
        return self.schedule + "_swapped" * self.swapped

    def arranged(self, arrangement: str) -> Self:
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

    @cached_property
    def share(self) -> tuple[int, int]:
        """A warpgroup's rows of the left and right operands. Two divide the left if its rows allow it."""
        left, right = self.sides
        if left % (WGMMA_ROWS * self.sharers):
            return left, right // self.sharers
        return left // self.sharers, right

    @property
    def atoms(self) -> int:
        """A warpgroup's MMAs along the left operand."""
        return self.share[0] // WGMMA_ROWS

    @property
    def joined(self) -> int:
        """The planes that one wgmma takes together, which saves reading the left operand again."""
        whole = not self.swapped and self.share[1] == self.tile[1] and self.planes * self.tile[1] <= MAX_BOX
        return self.planes if whole else 1

    @property
    def mma_width(self) -> int:
        return self.joined * self.share[1]

    @property
    def outputs(self) -> int:
        """A consumer thread's elements of C."""
        return self.tile[0] * self.tile[1] // (WARPGROUP * self.sharers)

    @property
    def sums(self) -> int:
        """Its accumulators."""
        return self.planes * self.outputs

    @property
    def slices(self) -> int:
        """Parts of K that meet in the workspace, once each cluster has added its own."""
        return self.split // self.cluster[2]

    @property
    def lends(self) -> bool:
        """Whether the producers give up registers to the consumers."""
        return self.consumers == 2 and self.registers >= EVEN_REGISTERS

    @property
    def registers(self) -> int:
        """A consumer thread's, at most."""
        return self.sums + self.defers * self.outputs // 2 + self.other_registers

    @property
    def other_registers(self) -> int:
        return ADDRESS_REGISTERS

    @property
    def threads(self) -> int:
        """The producers are two warps, or a warpgroup where they lend registers: only warpgroups can."""
        return WARPGROUP * self.consumers + (WARPGROUP if self.lends else WARP * (2 + self.helpers))

    @property
    def register_limit(self) -> int:
        return LENT_REGISTERS if self.consumers == 2 else MAX_REGISTERS

    @property
    def defers(self) -> bool:
        """Whether a tile waits in registers, to be stored under the next one's MMAs. Ping-pong overlaps already."""
        fits = self.sums + self.outputs // 2 + self.other_registers <= self.register_limit
        return self.may_defer and self.split == 1 and self.schedule != "pingpong" and self.sums > 64 and fits

    @property
    def feed(self) -> str:
        """The template that takes a slot to wgmma."""
        return "SharedFeed"

    @property
    def in_registers(self) -> str:
        """The operand, if any, that wgmma takes from them."""
        return ""

    def packing(self, operand: str) -> int:
        """The values in one of an operand's 16-bit elements."""
        return 1

    def stored(self, form: Form, operand: str) -> tuple[int, int]:
        """The rows and columns of an operand's K tile as it lies in memory."""
        rows, k = self.tile[operand == "B"], self.tile[2] // self.packing(operand)
        return (k, rows) if form.transposed(operand) else (rows, k)

    def load_box(self, form: Form, operand: str) -> tuple[int, int]:
        """A block's share of the stored rows, by as many columns as the swizzle spans and the tile divides into."""
        rows, cols = self.stored(form, operand)
        if form.transposed(operand):  # each warpgroup must start at a box
            cols = self.share[self.left_and_right.index(operand)]
        return rows // self.cluster[operand == "A"], gcd(cols, SWIZZLE_SPANS[self.swizzle])

    def load_swizzle(self, form: Form, operand: str) -> Swizzle:
        """Narrower than the config's where the box is."""
        return Swizzle.for_rows(self.load_box(form, operand)[1], ELEMENT_BYTES)

    def boxes(self, form: Form) -> tuple[tuple[int, int], ...]:
        return self.load_box(form, "A"), self.load_box(form, "B"), self.store_box

    @property
    def store_box(self) -> tuple[int, int]:
        """The rows and columns of C in one TMA store: a warp's 16 on the left, by up to 64 on the right."""
        right = self.share[1]
        if self.swapped:
            return gcd(right, 64), 16
        # Wide boxes are worth storing up to a third of the columns twice.
        return 16, next((cols for cols in (64, 32, 16) if cols <= right and 3 * (-right % cols) <= right), 8)

    @property
    def boxes_across(self) -> int:
        """Along the right operand. The last may overlap the one before."""
        return ceil(16 * self.share[1] / prod(self.store_box))

    @cached_property
    def warp_staging(self) -> int:
        """The elements of shared memory that a warp's boxes pass through."""
        if self.split > 1:
            return 0
        most = STAGING_BYTES // (1 if 4 * self.consumers * STAGING_BYTES + self.ring_bytes <= SHARED_BYTES else 2)
        return min(most // ELEMENT_BYTES, self.atoms * self.boxes_across * prod(self.store_box))

    @property
    def store_buffers(self) -> int:
        """A warp's. With two, one is filled while TMA reads the other."""
        return self.warp_staging // prod(self.store_box)

    @property
    def row_pitch(self) -> int:
        """Of `RowStore`'s buffer: an odd number of vectors, with one to spare. 0 where that store cannot run."""
        pitch = 8 * (self.share[1] // 8 + 1 | 1)
        fits = self._staging_for(8 * pitch) * ELEMENT_BYTES + self.ring_bytes <= SHARED_BYTES
        return pitch if fits and self.split == 1 and not self.swapped and self.share[1] >= 64 else 0

    def store(self, form: Form) -> str:
        """The template that writes C."""
        return "BoxStore" if form.aligned else "RowStore" if self.row_pitch else "DirectStore"

    @property
    def staging_size(self) -> int:
        """Enough for every form."""
        return self._staging_for(max(self.warp_staging, 8 * self.row_pitch))

    def _staging_for(self, warp_elements: int) -> int:
        return 512 * ceil(4 * self.consumers * warp_elements / 512)  # whole KiB, since the ring follows

    @property
    def slot_bytes(self) -> int:
        m, n, k = self.tile
        return (m + self.planes * n) * k // self.packing("A") * ELEMENT_BYTES

    @property
    def table_bytes(self) -> int:
        """Shared memory for the feed's own use, in whole KiB."""
        return 0

    @property
    def ring_bytes(self) -> int:
        """With its barriers, and any table."""
        return self.table_bytes + self.stages * self.slot_bytes + 8 * (2 * self.stages + 2)

    @cached_property
    def shared_bytes(self) -> int:
        return self.staging_size * ELEMENT_BYTES + self.ring_bytes

    @property
    def entries(self) -> tuple[Entry, ...]:
        dependent = self.prefetch is not None
        first = Entry(self.threads, self.shared_bytes, prod(self.cluster), dependent)
        return (first, Entry(SLICE_THREADS, 0, 1, dependent, "finish")) if self.slices > 1 else (first,)

    def cluster_count(self, problem: Problem) -> int:
        """Places in the tile order."""
        return covering_tiles(problem, self.tile[0] * self.cluster[0], self.tile[1] * self.cluster[1])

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
        if self.lends:
            return 1
        registers = max(64, self.registers - 8)
        return min(2, gpu.resident_blocks(self.threads, min(registers, EVEN_REGISTERS + 1), self.shared_bytes))

    def rejection(self, form: Form, gpu: Gpu) -> str | None:
        if gpu.capability != 90:
            return f"wgmma exists only on sm_90, not on {gpu.arch}"
        if self.fusion not in ("", form.fusion):
            return f"it serves only {self.fusion}"
        return (
            rules.tiling_rejection(self)
            or self.cluster_rejection(self.cluster, form)
            or rules.launch_rejection(self)
            or ring_rejection(self.stages, self.tile, self.shared_bytes, gpu)
            or rules.split_rejection(self)
        )

    def cluster_rejection(self, cluster: tuple[int, ...], form: Form) -> str | None:
        """Why the compiled kernel cannot be launched in `cluster`, or None."""
        return rules.cluster_rejection(self, cluster, form)
