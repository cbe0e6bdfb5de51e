"""A config as C++: one include, one struct of types and numbers, one entry point."""

from textwrap import indent

from cutlass_library import DataType, DataTypeNames, DataTypeTag
from pycute import coalesce

from cute_gemm.families.multistage.config import MultistageConfig
from cute_gemm.families.multistage.plan import EpiloguePlan, OperandPlan, epilogue_plan, operand_plan
from cute_gemm.layout.algebra import Partition
from cute_gemm.layout.notation import layout_cpp
from cute_gemm.runtime.gpu import Gpu

DATA_TYPES = {"fp16": DataType.f16, "bf16": DataType.bf16, "fp32": DataType.f32}


def cpp_type(dtype: str) -> str:
    return str(DataTypeTag[DATA_TYPES[dtype]])


def mma_atom(dtype: str, accumulator: str) -> str:
    operand, total = (DataTypeNames[DATA_TYPES[name]].upper() for name in (dtype, accumulator))
    return f"SM80_16x8x16_{total}{operand}{operand}{total}_TN"


def source(config: MultistageConfig, dtype: str, gpu: Gpu) -> str:
    m, n, k = config.tile
    return f"""\
#include "multistage.cuh"

namespace cute_gemm {{

// {config.name}
struct Config {{
  using Element = {cpp_type(dtype)};
  using Accumulator = {cpp_type(config.accumulator)};
  using Mma = {mma_atom(dtype, config.accumulator)};
  static constexpr int TileM = {m}, TileN = {n}, TileK = {k};
  static constexpr int Threads = {config.threads}, Stages = {config.stages}, Steps = {config.steps};

{_struct("A", _operand(operand_plan(config, "A"), start=0))}

{_struct("B", _operand(operand_plan(config, "B"), start=m * k))}

{_struct("C", _epilogue(epilogue_plan(config), cols=n))}
}};

extern "C" __global__ void __launch_bounds__(Config::Threads, {config.expected_blocks(gpu)})
gemm(Arguments<Config::Element> const args) {{
  multistage_gemm<Config>(args);
}}

}}  // namespace cute_gemm
"""


def _operand(plan: OperandPlan, start: int) -> list[str]:
    return [
        f"static constexpr int Start = {start}, Atoms = {plan.registers[0].size()};",
        f"using Swizzle = cute::{plan.swizzle.cpp};",
        f"using Ldmatrix = SM75_U32x{plan.matrices}_LDSM_N;",
        _partition("FromGlobal", plan.from_global),
        _partition("ToShared", plan.to_shared),
        _partition("FromShared", plan.from_shared),
        f"using Registers = {layout_cpp(coalesce(plan.registers))};",
    ]


def _epilogue(plan: EpiloguePlan, cols: int) -> list[str]:
    members = [
        f"static constexpr bool Staged = {'true' if plan.staging else 'false'};",
        f"static constexpr int Cols = {cols};",
        f"using Registers = {layout_cpp(coalesce(plan.registers))};",
        _partition("FromRegisters", plan.from_registers),
    ]
    if plan.staging:
        members += [
            f"using Swizzle = cute::{plan.staging.swizzle.cpp};",
            _partition("FromShared", plan.staging.from_shared),
            _partition("ToGlobal", plan.staging.to_global),
        ]
    return members


def _partition(name: str, partition: Partition) -> str:
    # Coalesced layouts are the same functions, and far quicker to instantiate.
    threads, values = (layout_cpp(coalesce(layout)) for layout in (partition.threads, partition.values))
    return f"using {name} = Partition<\n    {threads},\n    {values}, {partition.width}>;"


def _struct(name: str, members: list[str]) -> str:
    body = indent("\n".join(members), "  ")
    return indent(f"struct {name} {{\n{body}\n}};", "  ")
