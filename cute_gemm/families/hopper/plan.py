"""A config's layouts. The compiler and the bank model both read these, and nothing else."""

from dataclasses import dataclass
from math import ceil, prod

from pycute import Layout, composition, make_layout

from cute_gemm.families.hopper.config import WARPGROUP, WGMMA_K, WGMMA_ROWS, HopperConfig
from cute_gemm.families.quads import quad_accesses
from cute_gemm.layout.algebra import WARP, Partition, joined, row_major, split
from cute_gemm.layout.banks import SharedAccess
from cute_gemm.layout.swizzle import Swizzle
from cute_gemm.problem import ELEMENT_BYTES, VECTOR, Form, Problem


@dataclass(frozen=True)
class StorePlan:
    swizzle: Swizzle
    matrices: int  # of one stmatrix
    from_registers: Partition  # in the staging buffers
    boxes: Partition  # in the tile of C


def shared_layout(config: HopperConfig, form: Form, operand: str) -> Layout:
    """(row, k) -> offset, before the swizzle: TMA's boxes one after another, each as wide as the swizzle."""
    (rows, cols), span = config.stored(form, operand), config.load_box(form, operand)[1]
    down, along = Layout(rows, span), Layout((span, cols // span), (1, rows * span))
    return make_layout(along, down) if form.transposed(operand) else make_layout(down, along)


def _sides(config: HopperConfig, tile: Layout) -> tuple[int, int]:
    """The strides, in a piece of C, of the rows of wgmma's left and right operands."""
    down, across = tile.stride
    return (across, down) if config.swapped else (down, across)


def sums_partition(config: HopperConfig) -> Partition:
    """Which consumer thread holds which element of the tile of C, as the PTX manual draws wgmma's result."""
    left, right = _sides(config, row_major(*config.tile[:2]))
    warpgroups = WGMMA_ROWS * config.atoms * left if config.sharers == 2 else 0
    return Partition(
        Layout((4, 8, 4, config.consumers), (2 * right, left, 16 * left, warpgroups)),
        Layout((2, 2, config.sides[1] // 8, config.atoms), (right, 8 * left, 8 * right, WGMMA_ROWS * left)),
    )


def store_plan(config: HopperConfig) -> StorePlan:
    box = row_major(*config.store_box)
    along = box.size() // 16
    left, right = _sides(config, box)
    matrices = min(4, along // 4)
    # Eight lanes name the rows of one 8x8 matrix, and those are rows of C even when it is transposed.
    lanes = Layout((8, 2, 2), (box.stride[0], 8 * left, 8 * right if matrices == 4 else 0))
    warps = Layout(4 * config.consumers, config.store_buffers * box.size())
    sums = sums_partition(config)
    return StorePlan(
        swizzle=Swizzle.for_rows(config.store_box[1], ELEMENT_BYTES),
        matrices=matrices,
        from_registers=Partition(joined(lanes, warps), Layout(ceil(along / 16), 16 * right), VECTOR),
        boxes=Partition(
            make_layout(Layout(WARP, 0), split(sums.threads, WARP)[1]),
            composition(sums.values, Layout(config.sums // (along // 2), along // 2)),
        ),
    )


def shared_accesses(config: HopperConfig, problem: Problem) -> list[SharedAccess]:
    form, tiles = problem.form, config.tile_count(problem)
    k_tiles = tiles * config.split * config.k_tiles(problem.k)
    accesses = []
    for operand in "AB":
        # wgmma reads core matrices, 8 stored rows of 16 bytes each. Two make one step along K.
        layout = shared_layout(config, form, operand)
        (down, groups), (along, halves) = (split(mode, VECTOR) for mode in (layout[0], layout[1]))
        step, steps = split(halves, WGMMA_K // VECTOR)
        eight = along if form.transposed(operand) else down
        cores = Partition(make_layout(eight, step, Layout(2, 0)), joined(groups, steps), VECTOR)
        swizzle = Swizzle.for_rows(config.load_box(form, operand)[1], ELEMENT_BYTES)
        reads = k_tiles * (config.sharers * config.atoms if (operand == "A") == config.swapped else 1)
        accesses.append(SharedAccess(f"{operand} out", "wgmma", cores, swizzle, ELEMENT_BYTES, reads, 16))
    if config.split == 1:
        plan = store_plan(config)
        one_tile = Partition(
            split(plan.from_registers.threads, WARPGROUP * config.sharers)[0], plan.from_registers.values, VECTOR
        )
        instruction, boxes = f"stmatrix.x{plan.matrices}", tiles * plan.boxes.values.size()
        accesses.append(
            SharedAccess("C in", instruction, one_tile, plan.swizzle, ELEMENT_BYTES, boxes, 8 * plan.matrices)
        )
        if not form.aligned:  # each vector is read twice; the single elements at a row's ends depend on its address
            rows = Partition(
                Layout(WARP, VECTOR), Layout(ceil(prod(config.store_box) / WARP / VECTOR), WARP * VECTOR), VECTOR
            )
            reads, lanes = 2 * boxes * 4 * config.sharers, min(WARP, prod(config.store_box) // VECTOR)
            accesses.append(SharedAccess("C out", "ld.shared.b128", rows, plan.swizzle, ELEMENT_BYTES, reads, lanes))
    elif config.cluster[2] > 1:
        accesses += quad_accesses(prod(config.tile[:2]) // 4, tiles * config.split, remote=True)
    return accesses
