from typing import get_args

import pytest

from cute_gemm import Problem
from cute_gemm.call import View
from cute_gemm.families import FAMILIES, Space
from cute_gemm.families.hopper.stock import CONFIGS as STOCK
from cute_gemm.fourier import fft_step
from cute_gemm.gemm import build
from cute_gemm.problem import Form
from cute_gemm.rowwise import Function, rowwise
from cute_gemm.runtime.cache import compile_cached
from cute_gemm.runtime.compiler import versions
from cute_gemm.runtime.gpu import Gpu
from tests.samples import BY_FAMILY

EVERY = ["sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"]
CLAIMED = {"multistage": EVERY, "hopper": ["sm_90"], "tiny": EVERY, "nf4": ["sm_90"], "nf4gemv": EVERY}
CLAIMED |= {family: ["sm_90"] for family in ("swiglu", "norm", "fp8")}


@pytest.mark.parametrize(("family", "arch"), [(family, arch) for family in FAMILIES for arch in CLAIMED[family]])
def test_every_family_compiles_for_each_architecture_it_claims(family, arch):
    gpu, op = Gpu.typical(arch), FAMILIES[family].op
    problem = Problem(4096 if op == "matmul" else 1, 4096, 4096, "bf16", op=op)
    cases = [(next(FAMILIES[family].candidates(problem, gpu, Space())), problem.form)]
    for config, form in cases + [(sample, Form()) for sample in BY_FAMILY.get(family, [])[-1:]]:
        binary = build(config, form, gpu, precompile_headers=True)
        assert f"for '{arch}" in binary.log
        assert binary.spill_bytes == 0, config.name


@pytest.mark.parametrize("arch", EVERY)
def test_so_do_the_kernels_of_no_family(arch):
    rows = View.contiguous(8, 4096)
    for step in (fft_step(4096, 8, 4096), *(rowwise(each, "bf16", rows, rows, rows) for each in get_args(Function))):
        assert compile_cached(step.source, Gpu.typical(arch).target, precompile_headers=True).spill_bytes == 0


def spill_bytes(config, form):
    """A serialised wgmma fails the build."""
    return build(config, form, Gpu.typical("sm_90"), precompile_headers=True).spill_bytes


@pytest.mark.parametrize("config", [config for config in STOCK if config.sums >= 128], ids=str)
def test_a_default_config_neither_spills_nor_serialises_wgmma(config):
    assert spill_bytes(config, Form("bf16")) == 0


def test_a_bias_and_gelu_together_do_not_spill_the_largest_tile():
    assert spill_bytes(max(STOCK, key=lambda config: config.sums), Form("bf16", addend="row", fusion="gelu")) == 0


def test_stores_straight_from_swapped_sums_do_not_serialise_wgmma():
    assert spill_bytes(next(config for config in STOCK if config.swapped), Form(aligned=False)) == 0


@pytest.mark.gpu  # it needs none, but takes minutes
@pytest.mark.parametrize("config", STOCK, ids=str)
@pytest.mark.parametrize(
    "form", [Form("bf16", "NT", True, "row"), Form("bf16", "TT", False, "matrix"), Form("fp16", "TT", False)]
)
def test_nor_does_it_in_another_form(config, form, request):
    known = form.addend == "matrix" and config.tile[:2] in ((192, 128), (192, 208), (256, 192))
    if known and versions()["NVRTC"] == "13.2":
        request.applymarker(pytest.mark.xfail(reason="NVRTC 13.2 spills: see docs/testing.md", strict=True))
    assert spill_bytes(config, form) == 0
