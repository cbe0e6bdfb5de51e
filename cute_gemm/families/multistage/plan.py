"""A config's layouts. The compiler and the bank model both read these, and nothing else."""

from dataclasses import dataclass
from math import ceil, gcd

from pycute import Layout, composition, logical_divide, make_layout, right_inverse, zipped_divide

from cute_gemm.families.multistage.config import MultistageConfig
from cute_gemm.layout.algebra import Partition, joined, row_major
from cute_gemm.layout.banks import SharedAccess
from cute_gemm.layout.copies import ldmatrix, row_copy
from cute_gemm.layout.mma import Operand
from cute_gemm.layout.swizzle import Swizzle
from cute_gemm.problem import ELEMENT_BYTES, VECTOR, Form, Problem


@dataclass(frozen=True)
class OperandPlan:
    shared: Layout  # (row, k) -> offset in a stage, before the swizzle
    swizzle: Swizzle
    from_global: Partition
    to_shared: Partition
    from_shared: Partition
    matrices: int  # of one ldmatrix
    ldmatrix: str  # CuTe's name for it
    registers: Layout  # (MMA along the rows, MMA along a step's K) -> its first register


@dataclass(frozen=True)
class Staging:
    swizzle: Swizzle
    from_shared: Partition
    to_global: Partition


@dataclass(frozen=True)
class EpiloguePlan:
    sums: Partition  # in the block's tile of C
    registers: Layout  # (element, vector, round) -> accumulator
    from_registers: Partition  # into the staging tile, or without one into the block's tile of C
    staging: Staging | None


def operand_plan(config: MultistageConfig, operand: Operand, form: Form) -> OperandPlan:
    mma = config.mma
    rows, swizzle = (config.tile[0], config.swizzle_a) if operand == "A" else (config.tile[1], config.swizzle_b)
    k, transposed = config.tile[2], form.transposed(operand)
    tile = shared = row_major(rows, k)
    if transposed:
        # In boxes whose rows are as long as the K tile, so that the same swizzles suit every layout.
        span = gcd(rows, k)
        shared = Layout(((span, rows // span), k), ((1, span * k), span))
        tile = Layout(((k, rows // span), span), ((rows, span), 1))  # the boxes' rows, in the stored tile
    elif operand == "B":
        # A reordering has one ldmatrix read rows 0, 1, 8, 9, 16, 17, 24 and 25, which no single swizzle
        # spreads over the banks once rows reach 128 bytes. Storing rows in the MMA's order undoes that.
        shared = make_layout(joined(logical_divide(tile[0], right_inverse(mma.n_order))), tile[1])

    # ldmatrix fills registers in the order of `by_tile`; the inverse finds each MMA's registers again.
    step = mma.partition(operand, row_major(rows, mma.k)).values
    per_mma, along_rows, along_k = (step[i].size() for i in range(3))
    filled = mma.by_tile(operand, Layout((per_mma // 2, along_rows, along_k)))
    registers = composition(
        right_inverse(filled), Layout((along_rows, along_k), (per_mma // 2, per_mma // 2 * along_rows))
    )
    matrices = mma.ldmatrix_width(operand)
    return OperandPlan(
        shared=shared,
        swizzle=swizzle,
        from_global=row_copy(tile, config.threads, VECTOR),
        to_shared=row_copy(row_major(tile[0].size(), span) if transposed else shared, config.threads, VECTOR),
        from_shared=ldmatrix(mma, operand, shared, transposed=transposed),
        matrices=matrices,
        ldmatrix=f"SM75_U16x{2 * matrices}_LDSM_T" if transposed else f"SM75_U32x{matrices}_LDSM_N",
        registers=registers,
    )


def epilogue_plan(config: MultistageConfig) -> EpiloguePlan:
    mma = config.mma
    block = row_major(*config.tile[:2])
    staged = row_major(*mma.tile[:2])
    sums = mma.partition("C", block)
    if config.swizzle_c is None:
        vectors, registers = sums.vectorized(VECTOR)
        return EpiloguePlan(sums, registers, vectors, staging=None)

    vectors, order = mma.partition("C", staged).vectorized(VECTOR)
    rounds = mma.by_tile("C", Layout(tuple(sums.values[i].size() for i in range(3))))
    width = min(VECTOR, staged.size() // config.threads)
    tiles = zipped_divide(block, mma.tile[:2])
    first_round = row_copy(tiles[0], config.threads, width)
    return EpiloguePlan(
        sums=sums,
        registers=make_layout(composition(rounds[0], order), rounds[1], rounds[2]),
        from_registers=vectors,
        staging=Staging(
            swizzle=config.swizzle_c,
            from_shared=row_copy(staged, config.threads, width),
            to_global=Partition(first_round.threads, joined(first_round.values, tiles[1]), width),
        ),
    )


def shared_accesses(config: MultistageConfig, problem: Problem) -> list[SharedAccess]:
    tiles = config.tile_count(problem)
    k_tiles = tiles * ceil(problem.k / config.tile[2])
    accesses = []
    for operand in ("A", "B"):
        plan = operand_plan(config, operand, problem.form)
        common = (plan.swizzle, ELEMENT_BYTES, k_tiles)
        accesses += [
            SharedAccess(f"{operand} in", "cp.async", plan.to_shared, *common),
            SharedAccess(f"{operand} out", f"ldmatrix.x{plan.matrices}", plan.from_shared, *common, 8 * plan.matrices),
        ]
    epilogue = epilogue_plan(config)
    if staging := epilogue.staging:
        rounds = tiles * staging.to_global.values.size() // staging.from_shared.values.size()
        for name, verb, partition in (("C in", "st", epilogue.from_registers), ("C out", "ld", staging.from_shared)):
            instruction = f"{verb}.shared.b{8 * ELEMENT_BYTES * partition.width}"
            accesses.append(SharedAccess(name, instruction, partition, staging.swizzle, ELEMENT_BYTES, rounds))
    return accesses
