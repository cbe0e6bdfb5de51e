import shlex
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, assume, given, settings

from cute_gemm.errors import UsageError
from cute_gemm.families import FAMILIES, Space, default_config, parse_config
from cute_gemm.families.multistage import MULTISTAGE
from cute_gemm.families.multistage.plan import epilogue_plan, operand_plan
from cute_gemm.layout.algebra import offsets, row_major
from cute_gemm.layout.banks import Conflicts
from cute_gemm.problem import Form, Problem
from cute_gemm.runtime.gpu import TYPICAL, Gpu
from tests.samples import CLASSIC, HALF_SUMS, MULTISTAGE_NAMES
from tests.strategies import configs

H100 = Gpu.typical("sm_90")
filtered = settings(suppress_health_check=[HealthCheck.filter_too_much])


@given(configs())
def test_a_name_round_trips_and_needs_no_quotes(config):
    assert parse_config(config.name) == config
    assert shlex.quote(config.name) == config.name


@pytest.mark.parametrize("name", MULTISTAGE_NAMES + HALF_SUMS)
def test_the_samples_are_spelled_canonically_and_run_on_every_architecture(name):
    config = parse_config(name)
    assert config.name == name
    assert [config.rejection(Form(), gpu) for gpu in TYPICAL.values()] == [None] * len(TYPICAL)


@pytest.mark.parametrize("name", ["", "hopper_1", "multistage_128x128", f"{CLASSIC}\n#error", CLASSIC + "x"])
def test_a_bad_name_is_refused(name):
    with pytest.raises(UsageError):
        parse_config(name)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("128x128x32_w2x2_s3", "256x128x64_w2x2_s4", "need 196,608 bytes of shared memory; sm_86 allows 101,376"),
        ("_s3", "_s1", "stages must be from 2 to 8"),
        ("w2x2", "w3x2", "powers of two"),
        ("128x128x32", "128x112x32", "does not divide"),
        ("128x128x32", "128x128x16", "at least twice"),
        ("128x128x32", "256x256x32", "registers"),
        ("128x128x32_w2x2_s3_p32x32", "16x128x32_w1x4_s3_p16x32", "16-byte copies"),
        ("p32x32", "p128x128", "the stage it borrows"),
        ("bB3M3S3", "bB3M2S3", "for B, Swizzle<B=3,M=2,S=3> would split a vector"),
        ("cB2M3S3", "cB3M9S3", "do not fill a tile"),
    ],
)
def test_an_invalid_config_gives_its_reason(old, new, cause):
    assert cause in parse_config(CLASSIC.replace(old, new)).rejection(Form(), Gpu.typical("sm_86"))


def test_fp16_sums_need_fp16_operands():
    assert "only for fp16" in parse_config(HALF_SUMS[0]).rejection(Form("bf16"), H100)


def elements(partition):
    return (partition.offsets()[..., None] + np.arange(partition.width)).ravel()


@filtered
@given(configs())
def test_copies_touch_each_element_exactly_once(config):
    assume(config.rejection(Form(), H100) is None)
    m, n, k = config.tile
    for operand, rows, readers in (("A", m, config.mma.warps[1]), ("B", n, config.mma.warps[0])):
        plan = operand_plan(config, operand, Form())
        assert sorted(elements(plan.from_global)) == sorted(elements(plan.to_shared)) == list(range(rows * k))
        assert set(np.bincount(elements(plan.from_shared))) == {readers * 4 // plan.matrices}
    epilogue = epilogue_plan(config)
    stores = epilogue.staging.to_global if epilogue.staging else epilogue.from_registers
    assert sorted(elements(stores)) == list(range(m * n))


@filtered
@given(configs())
def test_the_epilogue_sends_each_sum_to_its_own_place(config):
    assume(config.rejection(Form(), H100) is None)
    plan = epilogue_plan(config)
    homes = config.mma.partition("C", row_major(*config.tile[:2])).offsets()[offsets(plan.registers)]
    sent = homes.reshape(-1, plan.from_registers.values.size(), plan.from_registers.width, config.threads)
    sent = sent.transpose(0, 1, 3, 2).reshape(len(sent), -1)  # (round, as `elements` counts)
    if plan.staging:
        staged = np.empty_like(sent)
        staged[:, elements(plan.from_registers)] = sent
        assert staged[:, elements(plan.staging.from_shared)].ravel().tolist() == list(elements(plan.staging.to_global))
    else:
        assert sent.ravel().tolist() == list(elements(plan.from_registers))


@filtered
@given(configs())
def test_thread_and_value_offsets_share_no_bits_as_the_templates_assume(config):
    assume(config.rejection(Form(), H100) is None)
    for access in MULTISTAGE.shared_accesses(config, Problem(8, 8, 8)):
        threads, values = offsets(access.partition.threads), offsets(access.partition.values)
        assert np.bitwise_or.reduce(threads) & np.bitwise_or.reduce(values) == 0


@pytest.mark.parametrize("gpu", TYPICAL.values(), ids=lambda gpu: gpu.arch)
@pytest.mark.parametrize("shape", [(1, 8, 8), (81920, 256, 256), (16, 4096, 4096)])
def test_the_default_config_is_valid_conflict_free_and_sums_in_fp32(gpu, shape):
    config = default_config(Problem(*shape), gpu)
    assert config.rejection(Form(), gpu) is None
    assert config.accumulator == "fp32"
    assert Conflicts.of(FAMILIES[config.family].shared_accesses(config, Problem(*shape))).ways == 1


def test_variations_change_one_factor_and_keep_to_the_stages_asked_for():
    centre = parse_config(CLASSIC)
    factors = MULTISTAGE.variations(centre, Problem(8, 8, 8), H100, Space(stages=(3, 5)))
    assert factors["stages"] == [centre, replace(centre, stages=5)]
    assert {replace(c, swizzle_a=centre.swizzle_a, swizzle_b=centre.swizzle_b) for c in factors["swizzle"]} == {centre}
    assert "0,0,0" in {c.knobs["swizzle"] for c in factors["swizzle"]}
    assert {"32x16x16", "32x32x16", "64x64x16", "32x(2,4,2,4):(1,8,32,2)x16"} <= {
        c.mma.permutation for c in factors["permutation"]
    }
