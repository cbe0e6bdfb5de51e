"""A config as C++: one include, one struct of types and numbers, one entry point."""

from pycute import coalesce

from cute_gemm.families.cpp import cpp_bool, cpp_type, epilogue_members, mma_sync_atom, partition_alias, struct
from cute_gemm.families.multistage.config import MultistageConfig
from cute_gemm.families.multistage.plan import EpiloguePlan, OperandPlan, epilogue_plan, operand_plan
from cute_gemm.layout.notation import layout_cpp
from cute_gemm.runtime.gpu import Gpu


def source(config: MultistageConfig, dtype: str, gpu: Gpu) -> str:
    m, n, k = config.tile
    return f"""\
#include "multistage.cuh"

namespace cute_gemm {{

// {config.name}
struct Config {{
  using Element = {cpp_type(dtype)};
  using Accumulator = {cpp_type(config.accumulator)};
  using Mma = {mma_sync_atom(dtype, config.accumulator)};
  static constexpr int TileM = {m}, TileN = {n}, TileK = {k};
  static constexpr int Threads = {config.threads}, Stages = {config.stages}, Steps = {config.steps};

{struct("A", _operand(operand_plan(config, "A"), start=0))}

{struct("B", _operand(operand_plan(config, "B"), start=m * k))}

{struct("C", _epilogue(epilogue_plan(config), cols=n))}
}};

extern "C" __global__ void __launch_bounds__(Config::Threads, {config.expected_blocks(gpu)})
gemm(Operands<Config::Element> const args) {{
  multistage_gemm<Config>(args);
}}

}}  // namespace cute_gemm
"""


def _operand(plan: OperandPlan, start: int) -> list[str]:
    return [
        f"static constexpr int Start = {start}, Atoms = {plan.registers[0].size()};",
        f"using Swizzle = cute::{plan.swizzle.cpp};",
        f"using Ldmatrix = SM75_U32x{plan.matrices}_LDSM_N;",
        partition_alias("FromGlobal", plan.from_global),
        partition_alias("ToShared", plan.to_shared),
        partition_alias("FromShared", plan.from_shared),
        f"using Registers = {layout_cpp(coalesce(plan.registers))};",
    ]


def _epilogue(plan: EpiloguePlan, cols: int) -> list[str]:
    members = [
        f"static constexpr bool Staged = {cpp_bool(plan.staging)};",
        *epilogue_members(cols, plan.registers, plan.from_registers),
    ]
    if plan.staging:
        members += [
            f"using Swizzle = cute::{plan.staging.swizzle.cpp};",
            partition_alias("FromShared", plan.staging.from_shared),
            partition_alias("ToGlobal", plan.staging.to_global),
        ]
    return members
