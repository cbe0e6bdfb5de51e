"""The program that ncu profiles: one launch of each config. Wavefronts do not depend on the data."""

import sys

from cuda.bindings import driver

from cute_gemm.families import parse_config
from cute_gemm.gemm import load_gemm
from cute_gemm.problem import ELEMENT_BYTES, Problem, parse_extents
from cute_gemm.runtime.driver import checked
from cute_gemm.runtime.launch import Matrix, Operands


def launch_each(problem: Problem, device: int, names: list[str]) -> None:
    gemms = [load_gemm(parse_config(name), problem.dtype, device) for name in names]
    checked(driver.cuCtxSetCurrent(checked(driver.cuDevicePrimaryCtxRetain(device))))
    a, b, c = (
        Matrix(int(checked(driver.cuMemAlloc(rows * cols * ELEMENT_BYTES))), cols, rows, cols)
        for rows, cols in ((problem.m, problem.k), (problem.n, problem.k), (problem.m, problem.n))
    )
    workspace = checked(driver.cuMemAlloc(1 + max(gemm.config.workspace_bytes(c.rows, c.cols) for gemm in gemms)))
    for gemm in gemms:
        gemm(Operands(a, b, c), int(workspace), 0)
    checked(driver.cuCtxSynchronize())


if __name__ == "__main__":
    shape, dtype, device, *names = sys.argv[1:]
    m, n, k = parse_extents(shape, "MxNxK")
    launch_each(Problem(m, n, k, dtype), int(device), names)
