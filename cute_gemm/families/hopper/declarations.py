"""A config as the usual CuTe declarations, to paste into one's own kernel."""

from cute_gemm.families.cpp import cpp_type
from cute_gemm.families.hopper.config import SWIZZLE_SPANS, HopperConfig
from cute_gemm.families.hopper.source import extended_shapes, wgmma_atom
from cute_gemm.problem import ELEMENT_BYTES


def declarations(config: HopperConfig, dtype: str) -> str:
    left, right = config.sides
    k, (down, across, deep) = config.tile[2], config.cluster
    mode = f"SW{SWIZZLE_SPANS[config.swizzle] * ELEMENT_BYTES}" if config.swizzle.bits else "INTER"
    if config.swapped:
        down, across = across, down
    lines = [
        f"// {config.name}",
        f"// Needs <cute/tensor.hpp>{', after CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED' * extended_shapes(config)}.",
        *(["// The operands are swapped: below, A is your B, and the result is the transpose of C."] * config.swapped),
        "using namespace cute;",
        f"using Element = {cpp_type(dtype)};",
        f"using TileShape = Shape<Int<{left}>, Int<{right}>, Int<{k}>>;",
        f"using ClusterShape = Shape<Int<{down}>, Int<{across}>, Int<{deep}>>;",
        f"using TiledMma = decltype(make_tiled_mma(\n    {wgmma_atom(config, dtype)}{{}},\n"
        f"    Layout<Shape<Int<{config.sharers}>, Int<1>, Int<1>>>{{}}));",
        "",
        f"// {config.swizzle.cpp} on element offsets; CuTe's atom has {config.swizzle.to_bytes(ELEMENT_BYTES).cpp} "
        "on bytes.",
        f"using SmemAtom = GMMA::Layout_K_{mode}_Atom<Element>;",
    ]
    for operand, rows, sharers in (("A", left, across), ("B", right, down)):
        lines += [
            f"using SmemLayout{operand} = decltype(tile_to_shape(\n"
            f"    SmemAtom{{}}, Shape<Int<{rows}>, Int<{k}>, Int<{config.stages}>>{{}}));",
            f"using GlobalToShared{operand} = SM90_TMA_LOAD{'_MULTICAST' * (sharers > 1)};",
        ]
    return "\n".join(lines) + "\n"
