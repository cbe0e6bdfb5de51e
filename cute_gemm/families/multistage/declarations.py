"""A config as the usual CuTe declarations, to paste into one's own kernel."""

from math import gcd

from pycute import Layout, composition, make_layout

from cute_gemm.families.cpp import cpp_type, mma_sync_atom
from cute_gemm.families.multistage.config import MultistageConfig
from cute_gemm.families.multistage.plan import epilogue_plan, operand_plan
from cute_gemm.layout.algebra import joined, row_major
from cute_gemm.layout.copies import row_threads
from cute_gemm.layout.mma import Operand
from cute_gemm.layout.notation import layout_cpp
from cute_gemm.layout.swizzle import Swizzle
from cute_gemm.problem import ELEMENT_BYTES, VECTOR, Form

CP_ASYNC = "SM80_CP_ASYNC_CACHEGLOBAL<uint128_t>"
REORDERED_ROWS = "// Rows are stored in the permutation's order, so ldmatrix finds them adjacent."
WIDER_STORES = "// The kernel gathers wider stores than this copy's 4 bytes, so its conflicts differ."


def declarations(config: MultistageConfig, form: Form) -> str:
    m, n, k = config.tile
    mma = config.mma
    lines = [
        f"// {config.name}",
        "// Needs <cute/tensor.hpp>.",
        "using namespace cute;",
        f"using Element = {cpp_type(form.dtype)};",
        f"using TileShape = Shape<Int<{m}>, Int<{n}>, Int<{k}>>;",
        f"using TiledMma = decltype({mma.cpp(mma_sync_atom(form.dtype, config.accumulator))});",
        _row_copy("GlobalToShared", CP_ASYNC, config.threads, k, VECTOR),
    ]
    extents: dict[Operand, int] = {"A": m, "B": n}
    for operand, rows in extents.items():
        plan = operand_plan(config, operand, form)
        transposed, span = form.transposed(operand), gcd(rows, k)
        reordered = operand == "B" and mma.reorders and not transposed
        atom = composition(plan.shared, (span if transposed else mma.tile[1] if reordered else 8, k))
        lines += [
            "",
            *([REORDERED_ROWS] * reordered),
            *([_transposed_copy(f"GlobalToShared{operand}", config.threads, span, k)] * transposed),
            _swizzled(f"SmemAtom{operand}", plan.swizzle, atom),
            f"using SmemLayout{operand} = decltype(tile_to_shape(\n"
            f"    SmemAtom{operand}{{}}, Shape<Int<{rows}>, Int<{k}>, Int<{config.stages}>>{{}}));",
            f"using SharedToRegisters{operand} = decltype(make_tiled_copy_{operand}(\n"
            f"    Copy_Atom<{plan.ldmatrix}, Element>{{}}, TiledMma{{}}));",
        ]
    epilogue = epilogue_plan(config)
    if staging := epilogue.staging:
        width = staging.from_shared.width
        lines += [
            "",
            _swizzled("SmemLayoutC", staging.swizzle, row_major(*mma.tile[:2])),
            *([WIDER_STORES] * (epilogue.from_registers.width > 2)),
            "using RegistersToShared = decltype(make_tiled_copy_C(\n"
            "    Copy_Atom<UniversalCopy<uint32_t>, Element>{}, TiledMma{}));",
            _row_copy(
                "SharedToGlobal",
                f"UniversalCopy<uint{8 * ELEMENT_BYTES * width}_t>",
                config.threads,
                mma.tile[1],
                width,
            ),
        ]
    return "\n".join(lines) + "\n"


def _swizzled(name: str, swizzle: Swizzle, layout: Layout) -> str:
    return f"using {name} = decltype(\n    {swizzle.composed_cpp(layout)});"


def _row_copy(name: str, operation: str, threads: int, cols: int, width: int) -> str:
    return _copy(name, operation, row_major(*row_threads(threads, cols, width)), (1, width))


def _transposed_copy(name: str, threads: int, span: int, k: int) -> str:
    """Vectors run along the tile's first mode. Threads fill one box of `span` by `k`, and then the next."""
    rows, across = row_threads(threads, span, VECTOR)
    deep = gcd(rows, k)
    along = joined(Layout(across), Layout(rows // deep, across * deep))
    return _copy(name, CP_ASYNC, make_layout(along, Layout(deep, across)), (VECTOR, 1))


def _copy(name: str, operation: str, order: Layout, vector: tuple[int, int]) -> str:
    return (
        f"using {name} = decltype(make_tiled_copy(\n"
        f"    Copy_Atom<{operation}, Element>{{}},\n"
        f"    {layout_cpp(order)}{{}},\n"
        f"    Layout<Shape<Int<{vector[0]}>, Int<{vector[1]}>>>{{}}));"
    )
