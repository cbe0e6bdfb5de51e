"""A config as the usual CuTe declarations, to paste into one's own kernel."""

from cute_gemm.families.cpp import cpp_type
from cute_gemm.families.hopper.config import HopperConfig
from cute_gemm.families.hopper.source import extended_shapes, major, wgmma_atom
from cute_gemm.problem import ELEMENT_BYTES, Form


def declarations(config: HopperConfig, form: Form) -> str:
    left, right = config.sides
    k, (down, across, deep) = config.tile[2], config.cluster
    if config.swapped:
        down, across = across, down
    lines = [
        f"// {config.name}",
        f"// Needs <cute/tensor.hpp>{', after CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED' * extended_shapes(config)}.",
        *(["// The operands are swapped: below, A is your B, and the result is the transpose of C."] * config.swapped),
        "using namespace cute;",
        f"using Element = {cpp_type(form.dtype)};",
        f"using TileShape = Shape<Int<{left}>, Int<{right}>, Int<{k}>>;",
        f"using ClusterShape = Shape<Int<{down}>, Int<{across}>, Int<{deep}>>;",
        f"using TiledMma = decltype(make_tiled_mma(\n    {wgmma_atom(config, form)}{{}},\n"
        f"    Layout<Shape<Int<{left // config.share[0]}>, Int<{right // config.share[1]}>, Int<1>>>{{}}));",
    ]
    for operand, ours, rows, sharers in zip("AB", config.left_and_right, (left, right), (across, down), strict=True):
        span = config.load_box(form, ours)[1]
        swizzle = config.load_swizzle(form, ours)
        atom = f"Layout_{major(form, ours)}_{f'SW{span * ELEMENT_BYTES}' if swizzle.bits else 'INTER'}_Atom"
        lines += [
            "",
            f"// {swizzle.cpp} on element offsets; CuTe's atom has {swizzle.to_bytes(ELEMENT_BYTES).cpp} on bytes.",
            f"using SmemLayout{operand} = decltype(tile_to_shape(\n"
            f"    GMMA::{atom}<Element>{{}}, Shape<Int<{rows}>, Int<{k}>, Int<{config.stages}>>{{}}"
            f"{', Step<_2, _1, _3>{}' * form.transposed(ours)}));",
            f"using GlobalToShared{operand} = SM90_TMA_LOAD{'_MULTICAST' * (sharers > 1)};",
        ]
    return "\n".join(lines) + "\n"
