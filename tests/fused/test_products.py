"""Activations, RMSNorm and FP8 inside a product."""

import pytest
import torch
from torch.nn import functional

import cute_gemm
from cute_gemm import Problem, reference
from cute_gemm.families import FAMILIES, default_config, parse_config
from cute_gemm.problem import FUSIONS
from cute_gemm.runtime.gpu import Gpu
from tests.fused.samples import (
    BRAIN,
    E4M3,
    FEW_ROWS,
    FP8,
    HALF,
    KERNELS,
    NORM,
    SWIGLU,
    assert_rounded_once,
    cases,
    exactly,
    operands_of,
    ours,
)
from tests.samples import TINY
from tuner.measure.bounds import fused_with_bound
from tuner.measure.check import Check, random_operands

gpu = pytest.mark.gpu


def on(device, operands):
    return [tensor.to(device) for tensor in operands]


def called_as_users_do(a, b, config=None):
    """For the tuner's operands."""
    operands = {"fp8": (a, b.dense.T, *b.vectors), "rms_norm_linear": (a, *b.vectors, b.dense)}.get(b.op, (a, b.dense))
    return ours(b.op, *operands, dtype=b.dtype, config=config)


def assert_within_bound(problem, device, config=None):
    a, b = random_operands(problem, torch.Generator(device).manual_seed(0))
    exact, bound = fused_with_bound(a, b, "fp32")
    assert ((called_as_users_do(a, b, config) - exact).abs() <= bound).all(), problem


@pytest.mark.parametrize(("op", "name", "dtype", "aligned", "transposed"), KERNELS)
def test_a_result_is_rounded_once_on_ragged_shapes(device, op, name, dtype, aligned, transposed):
    for operands in cases(op, name, dtype, aligned, transposed):
        assert_rounded_once(ours(op, *on(device, operands), dtype=dtype, config=name), exactly(op, *operands))


@pytest.mark.parametrize("op", FUSIONS)
def test_the_plain_twin_is_torchs_own_functions_rounded_once(op):
    operands = operands_of(op, 5, 7, 48, BRAIN)
    twin = {"fp8": reference.scaled_matmul, "rms_norm_linear": reference.rms_norm_linear}.get(op)
    found = twin(*operands) if twin else reference.linear(*operands, activation=op)
    torch.testing.assert_close(found.double(), exactly(op, *operands), rtol=2**-8 + 1e-5, atol=1e-5)


@pytest.mark.parametrize("activation", ["relu", "gelu", "silu"])
def test_an_activation_is_right_for_every_fp16_value(device, activation):
    values = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(HALF)[:: 1 if device == "cuda" else 61]
    values = values[values != -torch.inf][:, None]  # where torch's own functions give NaN
    found = cute_gemm.linear(values.to(device), values.new_ones(1, 1).to(device), activation=activation, config=TINY)
    known = ~values.isnan()
    assert found.cpu()[~known].isnan().all()
    wide = values[known].double()
    exact = wide * torch.special.ndtr(wide) if activation == "gelu" else getattr(functional, activation)(wide)
    assert_rounded_once(found.cpu()[known], exact)


@pytest.mark.parametrize("config", [NORM, FEW_ROWS, TINY])
def test_large_fp16_values_do_not_overflow_inside_the_norm(device, config):
    input, norm_weight = 6e4 * (2 * torch.rand(70, 200) - 1), 30 * torch.randn(200)
    operands = [tensor.half() for tensor in (input, norm_weight, torch.randn(24, 200) / 14)]
    found, exact = (
        cute_gemm.rms_norm_linear(*on(device, operands), config=config),
        exactly("rms_norm_linear", *operands),
    )
    assert (found.cpu() - exact).norm() < 2**-11 * exact.norm()


def test_the_norm_of_a_row_of_zeros_is_zero_and_a_nan_stays_in_its_row(device):
    input, *weights = operands_of("rms_norm_linear", 3, 8, 64, HALF)
    input[0], input[1, 5] = 0, torch.nan
    zeros, nans, other = cute_gemm.rms_norm_linear(*on(device, [input, *weights]), config=NORM)
    assert not zeros.any()
    assert nans.isnan().all()
    assert other.isfinite().all()


@pytest.mark.parametrize("config", [NORM, FEW_ROWS, TINY])
def test_eps_is_each_calls_own(device, config):
    operands = operands_of("rms_norm_linear", 3, 8, 200, HALF)
    for eps in (1e-6, 50.0):
        found = cute_gemm.rms_norm_linear(*on(device, operands), eps, config=config)
        torch.testing.assert_close(found.cpu(), reference.rms_norm_linear(*operands, eps), rtol=2e-3, atol=0.1)


def test_leading_dimensions_and_views_count_as_rows(device):
    for op, name, dtype in (("swiglu", SWIGLU, BRAIN), ("rms_norm_linear", NORM, HALF)):
        rows, *rest = operands_of(op, 24, 16, 80, dtype)
        cube = rows.to(device).view(2, 3, 4, 80)
        for input in (cube, cube[0, 0, 0], cube[:, :2, :3], cube.transpose(0, 2), cube.mT.contiguous().mT):
            assert_rounded_once(ours(op, input, *on(device, rest), config=name), exactly(op, input, *rest))


def test_an_expanded_weight_is_both_gate_and_up_projection(device):
    input, weight, bias = on(device, operands_of("swiglu", 4, 8, 64, BRAIN))
    operands = input, weight[:1].expand(16, 64), bias
    assert_rounded_once(ours("swiglu", *operands, config=SWIGLU), exactly("swiglu", *operands))


def test_a_bias_may_broadcast_over_alternate_dimensions(device):
    input, weight, bias = on(device, operands_of("relu", 24, 8, 64, HALF))
    operands = input.view(2, 3, 2, 2, 64), weight, torch.stack([bias * i for i in range(4)]).view(2, 1, 2, 1, 8)
    exact = (operands[0].double() @ weight.double().T + operands[2]).relu().cpu()
    assert_rounded_once(ours("relu", *operands, config=TINY), exact)


@pytest.mark.parametrize(("size", "outlier"), [(1e-2, 3), (1, 300), (1e-3, 0.1)])
def test_in_fp16_the_norm_keeps_its_precision_within_the_documented_range(device, size, outlier):
    """A typical element times a typical weight is 2e-4 of the largest weight or more."""
    norm_weight, weight = 0.05 + torch.rand(256) / 20, torch.randn(24, 256)
    norm_weight[7], weight[:, 7] = outlier, 0
    operands = [tensor.half() for tensor in (size * torch.randn(9, 256), norm_weight, weight)]
    found, exact = cute_gemm.rms_norm_linear(*on(device, operands), config=NORM), exactly("rms_norm_linear", *operands)
    assert (found.cpu() - exact).norm() < 2**-11 * exact.norm()


def test_out_may_be_a_view_but_may_not_overlap_an_operand(device):
    operands = on(device, operands_of("rms_norm_linear", 9, 64, 64, HALF))
    frame = operands[0].new_zeros(9, 128)
    for out in (frame[:, 64:], frame[:, ::2], frame.new_empty(0)):
        assert cute_gemm.rms_norm_linear(*operands, out=out, config=NORM) is out
        assert_rounded_once(out, exactly("rms_norm_linear", *operands))
    cute_gemm.rms_norm_linear(*operands, out=torch.empty_like(operands[0]), config=NORM)
    with pytest.raises(ValueError, match="out overlaps an operand"):
        cute_gemm.rms_norm_linear(*operands, out=operands[0], config=NORM)


@pytest.mark.parametrize("op", FUSIONS)
def test_an_empty_product_is_what_torch_gives(device, op):
    for m, n, k in ((0, 8, 16), (3, 0, 16), (3, 8, 0)):
        operands = operands_of(op, m, n, k, HALF)
        assert_rounded_once(ours(op, *on(device, operands), dtype=HALF), exactly(op, *operands))


def test_scales_may_be_vectors_views_or_single_numbers_and_operands_may_lie_either_way(device):
    a, b, scale_a, scale_b = on(device, operands_of("fp8", 5, 24, 48, BRAIN))
    wide = torch.rand(5, 3, device=device)
    for operands in (
        (a, b, scale_a[:, 0], scale_b[0]),
        (a, b, wide[:, 1:2], scale_b[:, :1].expand(1, 24)),
        (a, b, scale_a[0, 0], scale_b[0, :1]),
        (a.T.contiguous().T, b.contiguous(), scale_a, scale_b),
        (a[:, 16:], b[16:], scale_a, scale_b),
        (a[:1, 1:17], b[1:17], scale_a[:1], scale_b),
    ):
        assert_rounded_once(cute_gemm.scaled_matmul(*operands, config=FP8), exactly("fp8", *operands))


@gpu
@pytest.mark.parametrize("rows", [16, 512])
def test_fp8_sums_over_a_deep_k_are_as_accurate_as_torchs_accurate_ones(rows):
    a, b = (torch.rand(count, 32768, device="cuda").to(E4M3) for count in (rows, 512))
    operands = a, b.T, torch.full((rows, 1), 0.5, device="cuda"), torch.ones(1, 512, device="cuda")
    exact = a.double() @ b.double().T / 2

    def error(found):
        return (found - exact).norm() / exact.norm()

    accurate, fast = (torch._scaled_mm(*operands, out_dtype=BRAIN, use_fast_accum=fast) for fast in (False, True))
    assert error(cute_gemm.scaled_matmul(*operands)) <= 1.05 * error(accurate) < error(fast) / 2


@gpu
@pytest.mark.parametrize("op", FUSIONS)
@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_untuned_calls_are_within_the_tuners_bound(op, dtype):
    for m, n, k in ((1, 4096, 1024), (33, 210, 4112), (3000, 2002, 528), (20000, 256, 128)):
        assert_within_bound(Problem(m, n, k, dtype, op=op), "cuda")


@gpu
@pytest.mark.parametrize("family", ["swiglu", "norm", "fp8"])
@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_every_stock_kernel_is_right_over_several_waves(family, dtype):
    problem = Problem(4200, 2608, 1104, dtype, op=FAMILIES[family].op)
    stock = FAMILIES[family].stock(problem, Gpu.typical("sm_90"), [problem.m])
    for kernel in range(stock.times.shape[1]):
        assert_within_bound(problem, "cuda", stock.config(0, kernel))


@gpu
def test_more_than_two_billion_elements_of_input():
    input = torch.ones(2**23 + 9, 256, dtype=BRAIN, device="cuda")
    last, norm_weight, weight = on("cuda", operands_of("rms_norm_linear", 5, 8, 256, BRAIN))
    input[-5:] = last
    found = cute_gemm.rms_norm_linear(input, norm_weight, weight, config=NORM)[-5:]
    assert_rounded_once(found, exactly("rms_norm_linear", last, norm_weight, weight))
    assert torch.equal(cute_gemm.rms_norm(input, norm_weight)[-5:], cute_gemm.rms_norm(last, norm_weight))


@pytest.mark.parametrize("op", ["gelu", "swiglu", "rms_norm_linear"])
@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_the_tuners_check_passes_the_twin_and_catches_one_element_off_by_a_tenth(op, dtype):
    def twin(a, b, c):
        norm = op == "rms_norm_linear"
        c.copy_(
            reference.rms_norm_linear(a, *b.vectors, b.dense) if norm else reference.linear(a, b.dense, activation=op)
        )

    def spoilt(a, b, c):
        twin(a, b, c)
        c[3, c[3].abs().argmax()] *= 1.1

    check = Check(Problem(40, 64, 256, dtype, op=op), torch.Generator().manual_seed(0))
    assert check(twin).fault is None
    assert "1 of" in check(spoilt).fault


@pytest.mark.parametrize(
    ("shape", "op"),
    [
        *((shape, "rms_norm_linear") for shape in ((81920, 256, 256), (16384, 1024, 512), (16, 4096, 4096))),
        *((shape, "swiglu") for shape in ((16384, 1024, 512), (4096, 4096, 4096), (8, 28672, 4096))),
    ],
)
def test_usual_shapes_run_as_one_kernel_on_hopper_and_as_two_elsewhere(shape, op):
    problem, older = Problem(*shape, "bf16", op=op), Gpu.typical("sm_80")
    assert FAMILIES[default_config(problem, Gpu.typical("sm_90")).family].op == op
    assert default_config(problem, older).rejection(problem.form, older) is None


def test_fp8_is_refused_before_hopper_with_the_reason():
    problem, older = Problem(16, 64, 128, op="fp8"), Gpu.typical("sm_89")
    assert default_config(problem, older).rejection(problem.form, older) == "wgmma exists only on sm_90, not on sm_89"


@pytest.mark.parametrize("name", [SWIGLU, NORM, FP8])
def test_a_name_round_trips(name):
    assert parse_config(name).name == name
