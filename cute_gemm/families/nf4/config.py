"""The Hopper kernel's parameters where B is NF4 codes."""

from dataclasses import dataclass
from math import ceil
from typing import ClassVar

from cute_gemm.families.decoding import TABLE_BYTES, codes_rejection
from cute_gemm.families.hopper.config import HopperConfig
from cute_gemm.problem import CHUNK, CODES, ELEMENT_BYTES, Form, extents_text
from cute_gemm.runtime.gpu import Gpu

WEIGHT_ROWS = DEPTHS = (64, 128, 256)
ARRANGEMENTS = ("single_swapped", "cooperative_swapped")


@dataclass(frozen=True)
class Nf4Config(HopperConfig):
    family: ClassVar[str] = "nf4"
    example: ClassVar[str] = "nf4_16x128x256_cooperative_swapped_s3_B3M3S3_c1x1x2_k2_b8_pdl4"
    template: ClassVar[str] = "nf4.cuh"
    helpers: ClassVar[int] = 2

    @property
    def feed(self) -> str:
        return "DecodedFeed"

    @property
    def in_registers(self) -> str:
        return "B"

    @property
    def table_bytes(self) -> int:
        return TABLE_BYTES

    def packing(self, operand: str) -> int:
        return CODES if operand == "B" else 1

    @property
    def step(self) -> int:
        """The weights of a row that are decoded at a time."""
        return 2 * CHUNK if self.atoms == 1 and self.tile[2] > 64 else CHUNK

    @property
    def other_registers(self) -> int:
        """Two steps' codes and weights, the lookups between them, and a K tile's scales."""
        return super().other_registers + self.atoms * (self.step * 3 // 4 + self.tile[2] // CHUNK)

    @property
    def factor_start(self) -> int:
        """In a slot, in elements."""
        m, n, k = self.tile
        return m * k + n * k // CODES

    @property
    def slot_bytes(self) -> int:
        """With room for the scales of any form, in whole KiB."""
        return ELEMENT_BYTES * self.factor_start + 1024 * ceil(4 * self.tile[1] * self.tile[2] / CHUNK / 1024)

    def cluster_rejection(self, cluster: tuple[int, ...], form: Form) -> str | None:
        if cluster[0] * cluster[1] > 1:
            return f"multicast does not speed up decoding, so a cluster only splits K; not {extents_text(cluster)}"
        return super().cluster_rejection(cluster, form)

    def rejection(self, form: Form, gpu: Gpu) -> str | None:
        if reason := codes_rejection(form):
            return reason
        if self.tile[1] not in WEIGHT_ROWS[self.consumers - 1 :] or self.tile[2] not in DEPTHS:
            return (
                f"the tile's N and K must be 64, 128 or 256, with 64 or more of N for each warpgroup; "
                f"not {extents_text(self.tile)} under {self.arrangement}"
            )
        if self.arrangement not in ARRANGEMENTS:
            return f"weights are wgmma's left operand, under {' or '.join(ARRANGEMENTS)}; not {self.arrangement}"
        return super().rejection(form, gpu)
