"""What TMA and wgmma allow, and why a Hopper config cannot run. Each rule gives its reason, or None."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cute_gemm.families.rules import MAX_PREFETCH
from cute_gemm.layout.swizzle import Swizzle
from cute_gemm.problem import ELEMENT_BYTES, Form, extents_text

if TYPE_CHECKING:
    from cute_gemm.families.hopper.config import HopperConfig

WGMMA_ROWS, WGMMA_K = 64, 16
MAX_BOX = 256  # TMA's limit along each axis, and wgmma's for its right operand
MAX_CLUSTER = 16
MAX_SPLIT = 256
MAX_BAND = 64
# The four swizzles that TMA and wgmma share, by the elements of a row that each spans.
SWIZZLE_SPANS = {Swizzle.for_rows(cols, ELEMENT_BYTES): cols for cols in (64, 32, 16, 8)}


def tiling_rejection(config: HopperConfig) -> str | None:
    (left, right), tile = config.sides, extents_text(config.tile)
    left_axis, right_axis = "NM" if config.swapped else "MN"
    if config.swizzle not in SWIZZLE_SPANS:
        return f"TMA and wgmma know only 3,3,3 (128 bytes), 2,3,3 (64), 1,3,3 (32) and none, not {config.swizzle}"
    unit = 8 if config.share[1] == right else 16
    if left % WGMMA_ROWS or right % unit or max(left, right) > MAX_BOX:
        return (
            f"under {config.arrangement}, the tile's {left_axis} must be a multiple of 64 and its {right_axis} "
            f"of {unit}, both up to {MAX_BOX}; not {tile}"
        )
    depth, most = (config.packing("A") * k for k in (max(WGMMA_K, SWIZZLE_SPANS[config.swizzle]), MAX_BOX))
    if config.tile[2] % depth or config.tile[2] > most:
        return f"with {config.swizzle} the tile's K must be a multiple of {depth} up to {most}; not {tile}"
    if config.sums + config.other_registers > config.register_limit:
        return (
            f"{tile} under {config.schedule} needs {config.sums} registers a thread for sums alone; "
            f"{config.register_limit - config.other_registers} are free"
        )
    return None


def cluster_rejection(config: HopperConfig, cluster: tuple[int, ...], form: Form) -> str | None:
    down, across, deep = cluster
    if down * across * deep > MAX_CLUSTER:
        return f"a cluster may have {MAX_CLUSTER} blocks, not {extents_text(cluster)}"
    if deep > 1 and down * across > 1:
        return f"a cluster either multicasts (MxNx1) or splits K (1x1xK); {extents_text(cluster)} does both"
    if config.stored(form, "A")[0] % (8 * across) or config.stored(form, "B")[0] % (8 * down):
        tile = extents_text(config.tile)
        return f"a {extents_text(cluster)} cluster cannot share out the operands of {tile} in eights of rows"
    if deep > 1 and (part := 4 * config.tile[0] * config.tile[1]) > (ring := config.stages * config.slot_bytes):
        return f"a block's fp32 sums need {part:,} bytes; the ring that they borrow has {ring:,}"
    return None


def launch_rejection(config: HopperConfig) -> str | None:
    for what, value, low, high in (
        ("the split of K", config.split, 1, MAX_SPLIT),
        ("the band", config.band, 1, MAX_BAND),
        ("the prefetch", config.prefetch or 0, 0, MAX_PREFETCH),
    ):
        if not low <= value <= high:
            return f"{what} must be from {low} to {high}, not {value}"
    return None


def split_rejection(config: HopperConfig) -> str | None:
    if config.split % config.cluster[2]:
        return f"the split of K must be a multiple of the cluster's {config.cluster[2]}, not {config.split}"
    if config.split > 1 and config.schedule == "pingpong":
        return "with K split a block has one tile, and ping-pong needs two"
    return None
