import shlex
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from cute_gemm import Problem
from cute_gemm.errors import CompileError
from cute_gemm.families import FAMILIES, Space, families_for, parse_config
from cute_gemm.families.hopper import HOPPER
from cute_gemm.families.hopper.plan import shared_layout, store_plan, sums_partition
from cute_gemm.gemm import build
from cute_gemm.layout.algebra import offsets
from cute_gemm.layout.swizzle import Swizzle
from cute_gemm.problem import LAYOUTS, Form
from cute_gemm.runtime.atoms import with_its_atoms_only
from cute_gemm.runtime.compiler import CUTLASS_HEADERS, compile_source
from cute_gemm.runtime.gpu import Gpu
from tests.host import compile_for_host
from tests.samples import FORMED, HOPPER_NAMES, LARGE, TINY
from tests.strategies import hopper_configs, tiny_configs

H100 = Gpu.typical("sm_90")
filtered = settings(suppress_health_check=[HealthCheck.filter_too_much])


@given(hopper_configs() | tiny_configs())
def test_a_name_round_trips_and_needs_no_quotes(config):
    assert parse_config(config.name) == config
    assert shlex.quote(config.name) == config.name


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        (LARGE, "B3M3S3", "B3M4S3", "know only 3,3,3 (128 bytes)"),
        (LARGE, "128x256x64", "96x256x64", "M must be a multiple of 64"),
        (LARGE, "128x256x64", "192x104x64", "N of 16"),
        (LARGE, "128x256x64_cooperative", "128x160x64_cooperative_swapped", "N must be a multiple of 64"),
        (LARGE, "128x256x64", "128x264x64", "up to 256"),
        (LARGE, "128x256x64", "128x256x32", "K must be a multiple of 64"),
        (LARGE, "cooperative", "pingpong", "256 registers a thread for sums alone"),
        (LARGE, "_s4", "_s5", "bytes of shared memory; sm_90 allows 232,448"),
        (LARGE, "c2x1x1", "c8x4x1", "may have 16 blocks"),
        (LARGE, "c2x1x1_k1", "c2x1x2_k2", "does both"),
        (LARGE, "c2x1x1", "c3x1x1", "eights of rows"),
        (LARGE, "c2x1x1_k1", "c1x1x4_k6", "multiple of the cluster's 4"),
        (LARGE, "s4_B3M3S3_c2x1x1_k1", "s2_B3M3S3_c1x1x2_k2", "the ring that they borrow has 98,304"),
        (LARGE, "128x256x64_cooperative_s4_B3M3S3_c2x1x1_k1", "64x64x64_pingpong_s4_none_c1x1x1_k2", "ping-pong"),
        (LARGE, "_k1", "_k0", "split of K must be from 1"),
        (LARGE, "_b8", "_b0", "band must be from 1"),
        (LARGE, "pdl4", "pdl65", "prefetch must be from 0 to 64"),
        (TINY, "8x16x", "8x24x", "powers of two up to 32"),
        (TINY, "x256", "x192", "multiple of 128"),
        (TINY, "x256", "x4096", "registers"),
        (TINY, "w4", "w0", "warps must be from 1"),
    ],
)
def test_an_invalid_config_gives_its_reason(name, old, new, cause):
    assert cause in parse_config(name.replace(old, new)).rejection(Form(), H100)


@pytest.mark.parametrize(
    ("name", "arch", "cause"), [(LARGE, "sm_100", "only on sm_90"), (TINY, "sm_89", "dependent launch needs sm_90")]
)
def test_another_architecture_is_refused(name, arch, cause):
    assert cause in parse_config(name).rejection(Form(), Gpu.typical(arch))


@filtered
@given(hopper_configs())
def test_each_element_has_one_sum_and_lies_in_a_stored_box(config):
    assume(config.rejection(Form(), H100) is None)
    m, n, _ = config.tile
    copies = config.consumers // config.sharers  # in ping-pong, each warpgroup has a whole tile
    assert np.bincount(sums_partition(config).offsets().ravel()).tolist() == [copies] * (m * n)
    if config.split == 1:
        rows, cols = config.store_box
        plan = store_plan(config, Form())
        corners = plan.boxes.offsets()[:, ::32]
        corners[config.boxes_across - 1 :: config.boxes_across] -= plan.overlap
        covered = corners[..., None, None] + n * np.arange(rows)[:, None] + np.arange(cols)
        stores = np.bincount(covered.ravel()).reshape(m, n) // copies
        twice = plan.overlap * config.sides[1] // config.share[1]
        assert (stores == stores[0]).all()
        assert sorted(stores[0]) == [1] * (n - twice) + [2] * twice
        threads, values = offsets(plan.from_registers.threads), offsets(plan.from_registers.values)
        assert np.bitwise_or.reduce(threads) & np.bitwise_or.reduce(values) == 0  # as SharedView assumes


@filtered
@given(hopper_configs(), st.sampled_from(LAYOUTS), st.sampled_from([8, 9]))
def test_no_valid_config_has_a_bank_conflict(config, layout, n):
    problem = Problem(8, n, 8, layout=layout)
    assume(config.rejection(problem.form, H100) is None)
    assert {access.cost().ways for access in HOPPER.shared_accesses(config, problem)} == {1}


def test_the_declarations_compile_and_cute_lays_out_what_python_does(tmp_path):
    source = "#define CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED\n#include <cute/tensor.hpp>\n"
    cases = [(name, Form("bf16")) for name in HOPPER_NAMES[:6] + HOPPER_NAMES[11:13]] + FORMED[2:7:2]
    for index, (name, form) in enumerate(cases):
        config = parse_config(name)
        rows, k, right = config.sides[1] - 3, config.tile[2] - 7, config.left_and_right[1]
        offset = Swizzle.for_rows(config.load_box(form, right)[1], 2)(shared_layout(config, form, right)(rows, k))
        source += f"""namespace case{index} {{
            {HOPPER.declarations(config, form)}
            static_assert(size(TiledMma{{}}) == {128 * config.sharers});
            using Swizzled = decltype(as_position_independent_swizzle_layout(SmemLayoutB{{}}));
            static_assert(Swizzled{{}}({rows}, {k}, 0) == {offset});
        }}\n"""
    source += f"namespace tiny {{ {FAMILIES['tiny'].declarations(parse_config(TINY), Form())} }}"
    assert compile_for_host(source, tmp_path / "declarations.o", "-c").exists()


def test_every_compiled_parameter_changes_the_machine_code_and_no_other_does():
    def cubins(*changes):
        names = ["hopper_128x128x64_cooperative_s4_B3M3S3_c1x1x1_k1_b8_pdl4".replace(*change) for change in changes]
        return {build(parse_config(name), Form(), H100, precompile_headers=True).cubin for name in names}

    changes = [("", ""), ("B3M", "B2M"), ("s4", "s3"), ("cooperative", "pingpong"), ("_s4", "_swapped_s4")]
    changes += [("x128x", "x64x"), ("k1", "k2")]
    assert len(cubins(*changes)) == len(changes)
    assert len(cubins(("", ""), ("b8", "b2"), ("c1x1", "c2x1"), ("_pdl4", ""))) == 1


def test_a_serialised_wgmma_is_a_failed_build():
    source = HOPPER.source(parse_config("hopper_128x128x64_single_s4_B3M3S3_c1x1x1_k1_b8"), Form(), H100)
    with pytest.raises(CompileError, match=r"^\(C75..\).*serialized"):
        compile_source(
            source.replace("Config::Threads, 1)", "Config::Threads, 3)"), H100.target, precompile_headers=True
        )


def test_warpgroups_that_trade_registers_start_with_all_there_are():
    """With fewer, setmaxnreg would wait for ever."""
    assert build(parse_config(LARGE), Form(), H100, precompile_headers=True).registers == 168


def test_variations_change_one_factor_each():
    centre = parse_config(LARGE)
    factors = HOPPER.variations(centre, Problem(4096, 4096, 4096), H100, Space(stages=(3, 4)))
    assert factors["stages"] == [replace(centre, stages=3), centre]
    assert [config.knobs["swizzle"] for config in factors["swizzle"]] == ["3,3,3", "2,3,3", "1,3,3", "0,0,0"]
    for factor, configs in factors.items():
        assert {knob for config in configs for knob, _ in config.knobs.items() - centre.knobs.items()} == {factor}


@settings(max_examples=15)
@given(st.integers(0, 17), st.integers(3, 17), st.integers(3, 17), st.integers(0, 9))
def test_every_family_leads_with_a_config_that_runs(m, n, k, ragged):
    problem = Problem(2**m + ragged, 2**n + 8 * ragged, 2**k + 8 * ragged)
    for family in families_for(problem):
        assert next(family.candidates(problem, H100, Space())).rejection(Form(), H100) is None


@pytest.mark.parametrize("tile", [(8, 4, 3072), (64, 12, 64), (1, 1, 1)])
def test_a_tile_that_no_wgmma_fits_is_offered_with_its_reason(tile):
    (config,) = HOPPER.candidates(Problem(8, 768, 3072), H100, Space(tiles=(tile,)))
    assert "must be a multiple" in config.rejection(Form(), H100)


def test_an_unusual_width_compiles_as_it_does_from_the_whole_header():
    source = HOPPER.source(parse_config(LARGE.replace("128x256", "128x104")), Form(), H100)
    assert "struct MMA_64x104x16_F32F16F16_SS" in with_its_atoms_only(source, CUTLASS_HEADERS)
    assert compile_source(source, H100.target).cubin == compile_source(f"\n{source}", H100.target).cubin
