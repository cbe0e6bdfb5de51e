"""A config as C++: one include, one struct of types and numbers, one entry point."""

from pycute import coalesce

from cute_gemm.families.cpp import (
    cpp_bool,
    cpp_type,
    epilogue_members,
    mma_sync_atom,
    partition_alias,
    struct,
    transposed_member,
)
from cute_gemm.families.multistage.config import MultistageConfig
from cute_gemm.families.multistage.plan import EpiloguePlan, epilogue_plan, operand_plan
from cute_gemm.layout.mma import Operand
from cute_gemm.layout.notation import layout_cpp
from cute_gemm.problem import Form
from cute_gemm.runtime.gpu import Gpu


def source(config: MultistageConfig, form: Form, gpu: Gpu) -> str:
    m, n, k = config.tile
    return f"""\
#include "multistage.cuh"

namespace cute_gemm {{

// {config.name}
struct Config {{
  using Element = {cpp_type(form.dtype)};
  using Accumulator = {cpp_type(config.accumulator)};
  using Mma = {mma_sync_atom(form.dtype, config.accumulator)};
  static constexpr int TileM = {m}, TileN = {n}, TileK = {k};
  static constexpr int Threads = {config.threads}, Stages = {config.stages}, Steps = {config.steps};

{struct("A", _operand(config, form, "A", start=0))}

{struct("B", _operand(config, form, "B", start=m * k))}

{struct("C", _epilogue(epilogue_plan(config), form, cols=n))}
}};

extern "C" __global__ void __launch_bounds__(Config::Threads, {config.expected_blocks(gpu)})
gemm(Operands<Config::Element> const args) {{
  multistage_gemm<Config>(args);
}}

}}  // namespace cute_gemm
"""


def _operand(config: MultistageConfig, form: Form, operand: Operand, start: int) -> list[str]:
    plan = operand_plan(config, operand, form)
    return [
        transposed_member(form, operand),
        f"static constexpr int Start = {start}, Atoms = {plan.registers[0].size()};",
        f"using Swizzle = cute::{plan.swizzle.cpp};",
        f"using Ldmatrix = {plan.ldmatrix};",
        partition_alias("FromGlobal", plan.from_global),
        partition_alias("ToShared", plan.to_shared),
        partition_alias("FromShared", plan.from_shared),
        f"using Registers = {layout_cpp(coalesce(plan.registers))};",
    ]


def _epilogue(plan: EpiloguePlan, form: Form, cols: int) -> list[str]:
    members = [
        f"static constexpr bool Staged = {cpp_bool(plan.staging)};",
        *epilogue_members(form, cols, plan.sums, plan.registers, plan.from_registers),
    ]
    if plan.staging:
        members += [
            f"using Swizzle = cute::{plan.staging.swizzle.cpp};",
            partition_alias("FromShared", plan.staging.from_shared),
            partition_alias("ToGlobal", plan.staging.to_global),
        ]
    return members
