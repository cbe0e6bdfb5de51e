"""The pieces that every family's generated config is spelled with."""

from textwrap import indent

from cutlass_library import DataType, DataTypeNames, DataTypeTag
from pycute import Layout, coalesce

from cute_gemm.layout.algebra import Partition
from cute_gemm.layout.notation import layout_cpp

DATA_TYPES = {"fp16": DataType.f16, "bf16": DataType.bf16, "fp32": DataType.f32}


def cpp_type(dtype: str) -> str:
    return str(DataTypeTag[DATA_TYPES[dtype]])


def cpp_bool(value: object) -> str:
    return "true" if value else "false"


def atom_types(dtype: str, accumulator: str) -> str:
    """As in CuTe's names for MMA atoms: F32F16F16."""
    return "".join(DataTypeNames[DATA_TYPES[name]].upper() for name in (accumulator, dtype, dtype))


def mma_sync_atom(dtype: str, accumulator: str) -> str:
    return f"SM80_16x8x16_{atom_types(dtype, accumulator)}{DataTypeNames[DATA_TYPES[accumulator]].upper()}_TN"


def partition_alias(name: str, partition: Partition) -> str:
    # Coalesced layouts are the same functions, and far quicker to instantiate.
    threads, values = (layout_cpp(coalesce(layout)) for layout in (partition.threads, partition.values))
    return f"using {name} = Partition<\n    {threads},\n    {values}, {partition.width}>;"


def epilogue_members(cols: int, registers: Layout, from_registers: Partition) -> list[str]:
    """What epilogue.cuh needs of every family."""
    return [
        f"static constexpr int Cols = {cols};",
        f"using Registers = {layout_cpp(coalesce(registers))};",
        partition_alias("FromRegisters", from_registers),
    ]


def struct(name: str, members: list[str]) -> str:
    body = indent("\n".join(members), "  ")
    return indent(f"struct {name} {{\n{body}\n}};", "  ")
