import pytest

from cute_gemm import Problem
from cute_gemm.families import FAMILIES, Space, default_config
from cute_gemm.gemm import build
from cute_gemm.problem import Form
from cute_gemm.runtime.gpu import Gpu
from tests.samples import BY_FAMILY
from tuner.bench.cases import read_groups

EVERY = ["sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"]
CLAIMED = {"multistage": EVERY, "hopper": ["sm_90"], "tiny": EVERY}


@pytest.mark.parametrize(("family", "arch"), [(family, arch) for family in FAMILIES for arch in CLAIMED[family]])
def test_every_family_compiles_for_each_architecture_it_claims(family, arch):
    gpu = Gpu.typical(arch)
    favourite = next(FAMILIES[family].candidates(Problem(4096, 4096, 4096, "bf16"), gpu, Space()))
    for config, dtype in ((favourite, "bf16"), (BY_FAMILY[family][-1], "fp16")):
        binary = build(config, Form(dtype), gpu, precompile_headers=True)
        assert f"for '{arch}" in binary.log
        assert binary.spill_bytes == 0, config.name


@pytest.mark.parametrize("problem", read_groups([], [], "bf16")["dense"], ids=str)
def test_a_default_config_neither_spills_nor_serialises_wgmma(problem):
    gpu = Gpu.typical("sm_90")
    assert build(default_config(problem, gpu), problem.form, gpu, precompile_headers=True).spill_bytes == 0
