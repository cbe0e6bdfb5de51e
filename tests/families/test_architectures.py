import pytest

from cute_gemm import Problem
from cute_gemm.families import FAMILIES, Space
from cute_gemm.gemm import build
from cute_gemm.runtime.gpu import Gpu
from tests.samples import BY_FAMILY

CLAIMED = {"multistage": ["sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"]}


@pytest.mark.parametrize(("family", "arch"), [(family, arch) for family in FAMILIES for arch in CLAIMED[family]])
def test_every_family_compiles_for_each_architecture_it_claims(family, arch):
    gpu, samples = Gpu.typical(arch), BY_FAMILY[family]
    favourite = next(FAMILIES[family].candidates(Problem(4096, 4096, 4096, "bf16"), gpu, Space()))
    for config, dtype in ((favourite, "bf16"), (samples[0], "fp16"), (samples[-1], "fp16")):
        binary = build(config, dtype, gpu, precompile_headers=True)
        assert f"for '{arch}'" in binary.log
        assert binary.spill_bytes == 0, config.name
