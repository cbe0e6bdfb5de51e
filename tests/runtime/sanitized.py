"""The program that compute-sanitizer watches: `python -m tests.runtime.sanitized FAMILY [overrun|race]`."""

import sys

import torch

import cute_gemm
from cute_gemm import nf4
from cute_gemm.families import FAMILIES, parse_config
from cute_gemm.fourier import LENGTHS
from cute_gemm.gemm import Gemm, Prepared, build
from cute_gemm.ops.geometry import call_of
from cute_gemm.ops.tensors import launch
from cute_gemm.problem import Form
from cute_gemm.runtime.compiler import compile_source
from cute_gemm.runtime.driver import read_gpu
from tests.fused import samples as fused
from tests.nf4.samples import COPYING, KERNELS, picking_cases
from tests.operands import cases_in_form, expected, whole_numbers
from tests.samples import BY_FAMILY, FORMED, SHAPES, for_slow_tools


def kernels(family):
    if FAMILIES[family].op == "nf4":  # with the kernel that dequantises for the others
        return [(parse_config(name), form) for name, form in KERNELS if name.startswith(f"{family}_")] + [
            (parse_config(COPYING[0]), COPYING[1])
        ]
    formed = [(parse_config(name), form) for name, form in FORMED if name.startswith(family)]
    return [(config, Form()) for config in BY_FAMILY[family]] + formed


def cases(config, form):
    """On the CPU, since every kernel of torch's would be slowed too."""
    if form != Form():
        yield from cases_in_form(config, form, "cpu")
        return
    for m, n, k in (for_slow_tools(config, shape) for shape in SHAPES):
        yield *(whole_numbers(*shape, device="cpu") for shape in ((m, k), (n, k), (m, n))), None


def run_nf4(family):
    read_gpu(0)  # before the sanitizer attaches: the bindings probe the driver with calls that fail
    for config, form in kernels(family):
        for a, weight, bias, picked in picking_cases(form):
            found = nf4.linear(a.cuda(), weight.cuda(), None if bias is None else bias.cuda(), config=config)
            assert torch.equal(found.cpu(), picked), config.name
        print("ran", config.name, flush=True)


def run_fused(_):
    read_gpu(0)
    for op, name, dtype, *form in fused.KERNELS:
        for operands in fused.cases(op, name, dtype, *form):
            found = fused.ours(op, *(tensor.cuda() for tensor in operands), dtype=dtype, config=name)
            fused.assert_rounded_once(found, fused.exactly(op, *operands))
        print("ran", name, flush=True)
    for cols in (77, 2056, 32776):
        rows = torch.ones(3, cols, dtype=torch.float16).cuda()
        assert cute_gemm.rms_norm(rows, rows[0]).cpu().eq(1).all()
        assert cute_gemm.rms_norm(rows, rows[0].detach().requires_grad_()).cpu().eq(1).all()
        assert cute_gemm.quantize_rowwise(rows)[0].cpu().float().eq(448).all()
    for length in LENGTHS:
        found = cute_gemm.fft(torch.view_as_complex(torch.ones(3, length, 2, dtype=torch.float16).cuda()))
        assert torch.view_as_real(found).cpu()[:, 0].eq(length).all()


def run(family, planted=None):
    gpu = read_gpu(0)
    for config, form in kernels(family)[: 1 if planted else None]:
        source = "#define __syncthreads()\n" + FAMILIES[family].source(config, form, gpu)
        binary = compile_source(source, gpu.target) if planted == "race" else build(config, form, gpu)
        gemm = Gemm(config, form, binary, 0)
        gemm.kernels[0].capacity = 3 * config.entries[0].cluster  # so that blocks loop over tiles even on small shapes
        for case in cases(config, form):
            a, b, c, addend = (None if tensor is None else tensor.cuda() for tensor in case)
            prepared = Prepared(gemm, call_of(a, b.mT, c, addend, scaled=False))
            prepared.plan.launch.operands.a.rows += planted == "overrun"
            launch(prepared, a.data_ptr(), b.data_ptr(), c, 0 if addend is None else addend.data_ptr(), 0, 1, 1)
            assert torch.equal(c.cpu(), expected(case[0], case[1].mT, case[3])), config.name
        print("ran", config.name, flush=True)


if __name__ == "__main__":
    (run_fused if sys.argv[1] == "fused" else run_nf4 if FAMILIES[sys.argv[1]].op == "nf4" else run)(*sys.argv[1:])
