"""The program that ncu profiles: one launch of each config. Wavefronts do not depend on the data."""

import sys

import torch

from cute_gemm.families import parse_config
from cute_gemm.gemm import Gemm, build
from cute_gemm.problem import Problem, parse_extents
from cute_gemm.runtime.driver import read_gpu
from tuner.measure.check import new_output, random_operands
from tuner.measure.rig import product_of


def launch_each(problem: Problem, device: int, names: list[str]) -> None:
    torch.cuda.set_device(device)
    a, b = random_operands(problem, torch.Generator("cuda"))
    c = new_output(a, b)
    for config in map(parse_config, names):
        product_of(Gemm(config, problem.form, build(config, problem.form, read_gpu(device)), device))(a, b, c)
    torch.cuda.synchronize()


if __name__ == "__main__":
    shape, dtype, layout, batch, op, device, *names = sys.argv[1:]
    m, n, k = parse_extents(shape, "MxNxK")
    launch_each(Problem(m, n, k, dtype, layout, int(batch), op), int(device), names)
