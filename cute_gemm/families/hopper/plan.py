"""A config's layouts. The compiler and the bank model both read these, and nothing else."""

from dataclasses import dataclass
from math import ceil, prod

from pycute import Layout, make_layout

from cute_gemm.families.hopper.config import HopperConfig
from cute_gemm.families.hopper.rules import WGMMA_K, WGMMA_ROWS
from cute_gemm.families.quads import quad_accesses
from cute_gemm.layout.algebra import WARP, Partition, joined, row_major, split
from cute_gemm.layout.banks import SharedAccess
from cute_gemm.layout.swizzle import NO_SWIZZLE, Swizzle
from cute_gemm.problem import ELEMENT_BYTES, VECTOR, Form, Problem


@dataclass(frozen=True)
class StorePlan:
    swizzle: Swizzle
    matrices: int  # of one stmatrix
    from_registers: Partition  # in the staging buffers
    boxes: Partition  # in the tile of C, but for the overlap
    overlap: int  # columns by which the last box is moved left, to end with the tile


def shared_layout(config: HopperConfig, form: Form, operand: str) -> Layout:
    """(row, k) -> offset, before the swizzle: TMA's boxes one after another, each as wide as the swizzle."""
    (rows, cols), span = config.stored(form, operand), config.load_box(form, operand)[1]
    if operand == "B":  # a second plane's rows follow the first's
        rows, cols = (rows, cols * config.planes) if form.transposed("B") else (rows * config.planes, cols)
    down, along = Layout(rows, span), Layout((span, cols // span), (1, rows * span))
    return make_layout(along, down) if form.transposed(operand) else make_layout(down, along)


def _sides(config: HopperConfig, tile: Layout) -> tuple[int, int]:
    """The strides, in a piece of C, of the rows of wgmma's left and right operands."""
    down, across = tile.stride
    return (across, down) if config.swapped else (down, across)


def warpgroup_steps(config: HopperConfig) -> list[int]:
    """From one warpgroup's rows of the left and of the right operand to the next one's."""
    return [side - share for side, share in zip(config.sides, config.share, strict=True)]


def sums_partition(config: HopperConfig) -> Partition:
    """Which consumer thread holds which element of the tile of C, as the PTX manual draws wgmma's result."""
    left, right = _sides(config, row_major(*config.tile[:2]))
    warpgroups = sum(step * stride for step, stride in zip(warpgroup_steps(config), (left, right), strict=True))
    return Partition(
        Layout((4, 8, 4, config.consumers), (2 * right, left, 16 * left, warpgroups)),
        Layout((2, 2, config.share[1] // 8, config.atoms), (right, 8 * left, 8 * right, WGMMA_ROWS * left)),
    )


def store_plan(config: HopperConfig, form: Form) -> StorePlan | None:
    """None where sums go straight from registers."""
    if config.split > 1 or config.store(form) == "DirectStore":
        return None
    return _box_plan(config) if form.aligned else _row_plan(config)


def _warps(config: HopperConfig) -> Layout:
    """Thread -> where its warp's part of the tile of C starts."""
    return make_layout(Layout(WARP, 0), split(sums_partition(config).threads, WARP)[1])


def _row_plan(config: HopperConfig) -> StorePlan:
    lanes, cols = Layout((8, 4, 4 * config.consumers), (config.row_pitch, 8, 0)), config.tile[1]
    return StorePlan(
        swizzle=NO_SWIZZLE,
        matrices=4,
        overlap=0,
        from_registers=Partition(lanes, Layout(ceil(config.share[1] / 32), 32), VECTOR),
        boxes=Partition(_warps(config), Layout((2, config.atoms), (8 * cols, WGMMA_ROWS * cols))),
    )


def _box_plan(config: HopperConfig) -> StorePlan:
    box = row_major(*config.store_box)
    along = box.size() // 16
    left, right = _sides(config, box)
    matrices = min(4, along // 4)
    # Eight lanes name the rows of one 8x8 matrix, and those are rows of C even when it is transposed.
    lanes = Layout((8, 2, 2), (box.stride[0], 8 * left, 8 * right if matrices == 4 else 0))
    warps = Layout(4 * config.consumers, 0)  # each adds its own buffer's address
    in_tile = _sides(config, row_major(*config.tile[:2]))
    return StorePlan(
        swizzle=Swizzle.for_rows(config.store_box[1], ELEMENT_BYTES),
        matrices=matrices,
        overlap=-config.share[1] % along,
        from_registers=Partition(joined(lanes, warps), Layout(ceil(along / 16), 16 * right), VECTOR),
        boxes=Partition(
            _warps(config),
            Layout((config.boxes_across, config.atoms), (along * in_tile[1], WGMMA_ROWS * in_tile[0])),
        ),
    )


def shared_accesses(config: HopperConfig, problem: Problem) -> list[SharedAccess]:
    form, tiles = problem.form, config.tile_count(problem)
    k_tiles = tiles * config.split * config.k_tiles(problem.k)
    accesses = [_mma_reads(config, form, name, k_tiles) for name in "AB" if name != config.in_registers]
    if plan := store_plan(config, form):
        boxes = tiles * 4 * config.sharers * plan.boxes.values.size()
        warp = Partition(split(plan.from_registers.threads, WARP)[0], plan.from_registers.values, VECTOR)
        instruction = f"stmatrix.x{plan.matrices}"
        accesses.append(SharedAccess("C in", instruction, warp, plan.swizzle, ELEMENT_BYTES, boxes, 8 * plan.matrices))
        if not form.aligned:  # each vector is read twice; the single elements at a row's ends follow its address
            rows = 1 if config.share[1] > 128 else 2
            lanes = Partition(Layout((WARP // rows, rows), (VECTOR, config.row_pitch)), Layout(2, VECTOR), VECTOR)
            reads = 8 * boxes // rows
            accesses.append(SharedAccess("C out", "ld.shared.b128", lanes, plan.swizzle, ELEMENT_BYTES, reads))
    elif config.cluster[2] > 1:
        accesses += quad_accesses(prod(config.tile[:2]) // 4, tiles * config.split, remote=True)
    return accesses


def _mma_reads(config: HopperConfig, form: Form, operand: str, k_tiles: int) -> SharedAccess:
    """wgmma reads core matrices, 8 stored rows of 16 bytes each. Two make one step along K."""
    layout, side = shared_layout(config, form, operand), config.left_and_right.index(operand)
    (down, groups), (along, halves) = (split(mode, VECTOR) for mode in (layout[0], layout[1]))
    step, steps = split(halves, WGMMA_K // VECTOR)
    eight = along if form.transposed(operand) else down
    cores = Partition(make_layout(eight, step, Layout(2, 0)), joined(groups, steps), VECTOR)
    swizzle = config.load_swizzle(form, operand)
    # Each warpgroup reads its share once for each MMA that takes it.
    again = (config.atoms if side else 1) * (config.planes // config.joined if operand == "A" else 1)
    reads = k_tiles * config.sharers * config.share[side] // config.sides[side] * again
    return SharedAccess(f"{operand} out", "wgmma", cores, swizzle, ELEMENT_BYTES, reads, 16)
