"""The program that compute-sanitizer watches: `python -m tests.runtime.sanitized FAMILY [overrun|race]`."""

import sys

import torch

from cute_gemm.families import FAMILIES
from cute_gemm.gemm import Gemm, build
from cute_gemm.ops.tensors import as_matrix
from cute_gemm.runtime.compiler import compile_source
from cute_gemm.runtime.driver import read_gpu
from cute_gemm.runtime.launch import Operands
from tests.samples import BY_FAMILY, SHAPES, for_slow_tools


def run(family, planted=None):
    gpu = read_gpu(0)
    for config in BY_FAMILY[family][: 1 if planted else None]:
        if planted == "race":
            binary = compile_source(
                "#define __syncthreads()\n" + FAMILIES[family].source(config, "fp16", gpu), gpu.target
            )
        else:
            binary = build(config, "fp16", gpu)
        gemm = Gemm(config, binary, 0)
        gemm.kernels[0].capacity = 3 * config.entries[0].cluster  # so that blocks loop over tiles even on small shapes
        for m, n, k in (for_slow_tools(config, shape) for shape in SHAPES):
            a, b = (torch.randint(-2, 3, (rows, k)).half() for rows in (m, n))
            tensors = [a.cuda(), b.cuda(), torch.empty(m, n, dtype=a.dtype, device="cuda")]
            matrices = list(map(as_matrix, tensors))
            matrices[0].rows += planted == "overrun"
            workspace = torch.empty(config.workspace_bytes(m, n), dtype=torch.uint8, device="cuda")
            gemm(Operands(*matrices), workspace.data_ptr(), 0)
            assert torch.equal(tensors[2].cpu().float(), a.float() @ b.float().T), config.name
        print("ran", config.name, flush=True)


if __name__ == "__main__":
    run(*sys.argv[1:])
