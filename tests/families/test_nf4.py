"""The families that decode NF4: their names, rules, bank model and choices."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cute_gemm import Problem
from cute_gemm.errors import UsageError
from cute_gemm.families import FAMILIES, Space, default_config, kernel_source, parse_config
from cute_gemm.layout.swizzle import NO_SWIZZLE
from cute_gemm.problem import Form
from cute_gemm.runtime.gpu import Gpu
from tests.nf4.samples import GEMV, KERNELS, WGMMA
from tuner.offer import gather

H100 = Gpu.typical("sm_90")


def packed(m, n=4096, k=4096):
    return Problem(m, n, k, "bf16", op="nf4")


def costs(config):
    return {access.name: access.cost() for access in FAMILIES[config.family].shared_accesses(config, packed(16))}


@pytest.mark.parametrize(("name", "form"), KERNELS)
def test_a_name_round_trips_and_needs_nf4_weights(name, form):
    config = parse_config(name)
    assert (config.name, config.rejection(form, H100)) == (name, None)
    assert "only NF4 weights" in config.rejection(Form(), H100)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        (GEMV.replace("4x32", "3x32"), "power of two up to 16"),
        (GEMV.replace("x512", "x8192"), "up to 16 warps"),
        (GEMV.replace("4x32x512", "16x512x4096"), "bytes of shared memory"),
        (GEMV.replace("B3M3S3", "B3M3S4"), "repeat every 8 rows"),
        (GEMV.replace("B3M3S3", "B3M2S3"), "split a vector"),
        (WGMMA.replace("16x64", "16x192"), "64, 128 or 256"),
        (WGMMA.replace("c1x1x2", "c2x1x1"), "only splits K"),
        (WGMMA.replace("single", "cooperative"), "for each warpgroup"),
        (WGMMA.replace("16x64", "64x64").replace("_swapped", ""), "wgmma's left operand"),
    ],
)
def test_a_config_that_cannot_run_says_why(name, cause):
    assert cause in parse_config(name).rejection(packed(1).form, H100)


def test_the_table_is_free_of_conflicts_and_the_codes_need_their_swizzle():
    config = parse_config(GEMV)
    swizzled, plain = costs(config), costs(replace(config, swizzle=NO_SWIZZLE))
    assert {cost.ways for cost in swizzled.values()} == {1}
    assert (plain["Table out"].wavefronts, plain["Codes out"].ways, plain["A out"].ways) == (2, 2, 8)


@pytest.mark.parametrize(("tile", "share"), [("16x64x128", 1), ("128x64x128", 3 / 4), ("128x64x64", 1 / 2)])
def test_weights_decoded_in_registers_are_not_counted_as_lookups(tile, share):
    config = parse_config(f"nf4_{tile}_single_swapped_s4_B3M3S3_c1x1x1_k1_b8")
    accesses = {access.name: access for access in FAMILIES["nf4"].shared_accesses(config, packed(16))}
    assert accesses["Table out"].passes * 64 == share * 4096 * 4096  # a warp looks up 32 pairs at a time


def test_neighbours_that_load_the_same_vector_halve_its_wavefronts():
    assert costs(parse_config(WGMMA))["Codes out"].wavefronts == 2  # as Nsight Compute counts on Hopper


@pytest.mark.parametrize(
    ("problem", "arch", "family"),
    [
        (packed(1), "sm_90", "nf4gemv"),
        (packed(64), "sm_90", "nf4"),
        (packed(16384), "sm_90", "hopper"),
        (packed(64, k=4100), "sm_90", "hopper"),
        (packed(1), "sm_86", "nf4gemv"),
        (packed(2048), "sm_80", "multistage"),
    ],
)
def test_weights_are_decoded_in_the_main_loop_where_that_can_pay(problem, arch, family):
    assert default_config(problem, Gpu.typical(arch)).family == family


@settings(max_examples=20)
@given(st.integers(1, 5000), st.integers(1, 200_000), st.integers(1, 1000), st.sampled_from(["sm_86", "sm_90"]))
def test_the_untuned_choice_runs_under_every_block_size(m, n, chunks, arch):
    problem, gpu = packed(m, n, 32 * chunks), Gpu.typical(arch)
    assert default_config(problem, gpu).rejection(replace(problem.form, run=32), gpu) is None


def test_every_row_count_is_served_by_few_kernels():
    problems = map(packed, [*range(1, 17), *range(17, 4097, 13)])
    assert len({kernel_source(default_config(problem, H100), problem.form, H100) for problem in problems}) <= 15


def test_a_sweep_offers_the_dense_families_only_where_they_may_win():
    def offered(problem, **pins):
        return {configs[0].family for configs in gather(None, problem, H100, Space(**pins), sensible=True).candidates}

    assert offered(packed(16), stages=(3, 4)) == {"nf4", "nf4gemv"}
    assert offered(packed(4096)) == {"nf4", "nf4gemv", "hopper"}
    assert offered(packed(8), tiles=((8, 32, 2048), (128, 128, 32))) == {"nf4gemv", "hopper", "multistage"}
    assert offered(packed(16).dense) == {"multistage", "hopper", "tiny"}
    with pytest.raises(UsageError, match="it is for --op nf4"):
        gather("nf4", packed(16).dense, H100, Space())
