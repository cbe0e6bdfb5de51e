"""The pieces that every family's generated config is spelled with."""

from textwrap import indent

from pycute import Layout, coalesce

from cute_gemm.cutlass import DataType, DataTypeNames, DataTypeTag
from cute_gemm.layout.algebra import Partition, modes
from cute_gemm.layout.notation import layout_cpp
from cute_gemm.problem import ACTIVATIONS, Form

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


def epilogue_members(form: Form, cols: int, sums: Partition, registers: Layout, vectors: Partition) -> list[str]:
    """What epilogue.cuh needs of every family. `sums` is in the accumulators' own order."""
    activation = form.fusion if form.fusion in ACTIVATIONS else "none"
    return [
        f"static constexpr int Cols = {cols};",
        f"static constexpr bool Aligned = {cpp_bool(form.aligned)};",
        f"static constexpr Addend Kind = Addend::{form.addend.capitalize()};",
        f"static constexpr Activation Function = Activation::{activation.capitalize()};",
        *([] if form.addend == "none" else _addend_members(form, cols, sums)),
        f"using Registers = {layout_cpp(coalesce(registers))};",
        partition_alias("FromRegisters", vectors),
    ]


def _addend_members(form: Form, cols: int, sums: Partition) -> list[str]:
    pairs = sums.vectorized(2)[0]
    extents, strides = zip(*modes(pairs.values), strict=True)
    # Under one row for all, a step down the tile of C leads to no other addend.
    steps = (
        0 if form.addend == "row" and stride % cols == 0 else step
        for stride, step in zip(strides, Layout(extents).stride, strict=True)
    )
    same = coalesce(Layout(extents, tuple(steps)))
    return [partition_alias("Sums", pairs), f"using SameAddend = {layout_cpp(same)};"]


def transposed_member(form: Form, operand: str) -> str:
    return f"static constexpr bool Transposed = {cpp_bool(form.transposed(operand))};"


def struct(name: str, members: list[str]) -> str:
    body = indent("\n".join(members), "  ")
    return indent(f"struct {name} {{\n{body}\n}};", "  ")
