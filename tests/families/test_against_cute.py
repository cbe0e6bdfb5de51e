"""Python's partitions equal those that CuTe's C++ derives from the usual declarations."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from cute_gemm.families import parse_config
from cute_gemm.families.multistage.declarations import declarations
from cute_gemm.families.multistage.plan import epilogue_plan, operand_plan
from cute_gemm.layout.algebra import row_major
from cute_gemm.problem import Form
from tests.host import compile_for_host
from tests.samples import CLASSIC

NAMES = [
    CLASSIC,
    "multistage_64x64x64_w2x2_s3_p32x16x16_anone_bB3M3S3_cB1M3S3",
    "multistage_128x64x64_w2x2_s2_p64x32x32_aB3M3S3_bB3M3S4_cB3M3S3",
    "multistage_128x64x32_w4x1_s3_p64x2.4.4:1.8.2x16_aB2M3S3_bB2M3S3_cdirect",
    "multistage_96x192x64_w2x2_s3_p32x2.4.2.4:1.8.32.2x16_aB3M3S3_bB3M3S3_cdirect",
]
# More threads than one box of a transposed operand has vectors.
CASES = [*((name, "TN") for name in NAMES), ("multistage_128x64x32_w4x2_s2_p64x32x16_aB2M3S3_bB2M3S3_cdirect", "NT")]


def program(index, config, form):
    m, n, k = config.tile
    dumps = [f'DUMP("{index}:mma-C", TiledMma, partition_C, (row_major<Element, {m}, {n}>()), 1);']
    for name, rows in (("A", m), ("B", n)):
        plain = f"(row_major<Element, {rows}, {k}>())"
        shared = f"tile<Element>(SmemLayout{name}{{}})(_, _, Int<0>{{}})"
        stored, copy = plain, "GlobalToShared"
        if form.transposed(name):
            stored, copy = f"tile<Element>(Layout<Shape<Int<{rows}>, Int<{k}>>>{{}})", copy + name
        dumps += [
            f'DUMP("{index}:mma-{name}", TiledMma, partition_{name}, {plain}, 1);',
            f'DUMP("{index}:from_global-{name}", {copy}, partition_S, ({stored}), 8);',
            f'DUMP("{index}:to_shared-{name}", {copy}, partition_D, {shared}, 8);',
            f'DUMP("{index}:from_shared-{name}", SharedToRegisters{name}, partition_S, {shared}, 8);',
        ]
    if staging := epilogue_plan(config).staging:
        shared = "tile<Element>(SmemLayoutC{})"
        dumps += [
            f'DUMP("{index}:to_shared-C", RegistersToShared, partition_D, {shared}, 2);',
            f'DUMP("{index}:from_shared-C", SharedToGlobal, partition_S, {shared}, {staging.from_shared.width});',
        ]
    return "\n".join([f"namespace config{index} {{", declarations(config, form), "void run() {", *dumps, "}}"])


@pytest.fixture(scope="module")
def cute(tmp_path_factory):
    def dump(indices):
        programs = (program(index, parse_config(CASES[index][0]), Form(layout=CASES[index][1])) for index in indices)
        main = f"int main() {{ {' '.join(f'config{index}::run();' for index in indices)} }}"
        source = "\n".join(['#include "partitions.hpp"', *programs, main])
        binary = compile_for_host(source, tmp_path_factory.mktemp("cute") / "partitions", f"-I{Path(__file__).parent}")
        return subprocess.run([binary], text=True, capture_output=True, check=True).stdout

    with ThreadPoolExecutor() as pool:  # CuTe's own algebra takes over ten seconds a config
        lines = "".join(pool.map(dump, (range(first, len(CASES), 2) for first in (0, 1)))).splitlines()
    return {label: np.array(numbers, int) for label, *numbers in map(str.split, lines)}


@pytest.mark.parametrize(("name", "layout"), CASES)
def test_partitions_equal_cutes_element_for_element(cute, name, layout):
    index, config = CASES.index((name, layout)), parse_config(name)
    m, n, k = config.tile
    ours = {"mma-C": config.mma.partition("C", row_major(m, n)).offsets()}
    for operand, rows in (("A", m), ("B", n)):
        plan = operand_plan(config, operand, Form(layout=layout))
        ours[f"mma-{operand}"] = config.mma.partition(operand, row_major(rows, k)).offsets()
        ours[f"from_global-{operand}"] = plan.from_global.offsets()
        ours[f"to_shared-{operand}"] = plan.swizzle(plan.to_shared.offsets())
        ours[f"from_shared-{operand}"] = plan.swizzle(plan.from_shared.offsets())
    epilogue = epilogue_plan(config)
    if epilogue.staging:
        ours["to_shared-C"] = epilogue.staging.swizzle(epilogue.from_registers.offsets())
        ours["from_shared-C"] = epilogue.staging.swizzle(epilogue.staging.from_shared.offsets())

    assert {f"{index}:{label}" for label in ours} == {label for label in cute if label.startswith(f"{index}:")}
    for label, offsets in ours.items():
        np.testing.assert_array_equal(offsets.T.ravel(), cute[f"{index}:{label}"], label)
