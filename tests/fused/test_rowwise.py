"""`rms_norm` and `quantize_rowwise`."""

import random

import pytest
import torch
from torch.nn import functional

import cute_gemm
from cute_gemm import reference
from tests.fused.samples import BRAIN, E4M3, HALF, assert_rounded_once
from tests.operands import scattered

# Within a warp, over warps, not aligned, and longer than a block's registers.
WIDTHS = [(256, BRAIN), (2056, HALF), (77, HALF), (65544, BRAIN)]


def normalized(input, weight, eps=1e-6):
    return functional.rms_norm(input.cpu().double(), weight.shape, weight.cpu().double(), eps)


def assert_quantized_as_the_twin(input):
    (values, scales), (their_values, their_scales) = (
        cute_gemm.quantize_rowwise(input),
        reference.quantize_rowwise(input),
    )
    assert (values.dtype, values.shape) == (E4M3, input.shape)
    torch.testing.assert_close(scales, their_scales, rtol=0, atol=0, equal_nan=True)
    torch.testing.assert_close(values.float(), their_values.float(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(("cols", "dtype"), WIDTHS)
def test_the_norm_is_rounded_once(device, cols, dtype):
    input, weight = torch.randn(3, 1 + 2000 // cols, cols).to(device, dtype), torch.randn(cols).to(device, dtype)
    for eps in (1e-6, 3):
        assert_rounded_once(cute_gemm.rms_norm(input, weight, eps), normalized(input, weight, eps))
    assert_rounded_once(reference.rms_norm(input, weight), normalized(input, weight))


def test_the_squares_of_large_fp16_values_do_not_overflow(device):
    input = torch.full((2, 2056), -65504, dtype=HALF, device=device)
    assert (cute_gemm.rms_norm(input, input.new_full((2056,), 3)) == -3).all()


def test_any_strides_give_the_same_without_a_look_outside_the_rows(device):
    rng = random.Random(0)
    for _ in range(60):
        shape = (*(rng.randint(1, 3) for _ in range(rng.randint(0, 4))), 77)
        input, weight = scattered(rng, shape, HALF, device), scattered(rng, (77,), HALF, device)
        out = scattered(rng, shape, HALF, device, expand=False) if rng.random() < 0.5 else None
        assert_rounded_once(cute_gemm.rms_norm(input, weight, out=out), normalized(input, weight))
        assert_quantized_as_the_twin(input)


@pytest.mark.parametrize(("cols", "dtype"), WIDTHS[::3])
def test_the_norm_may_overwrite_its_input_but_not_a_part_of_it(device, cols, dtype):
    rows, weight = torch.randn(3, cols).to(device, dtype), torch.randn(cols).to(device, dtype)
    input, expected = rows[:2], normalized(rows[:2], weight)
    assert_rounded_once(cute_gemm.rms_norm(input, weight, out=input), expected)
    with pytest.raises(ValueError, match="out overlaps an operand"):
        cute_gemm.rms_norm(input, weight, out=rows[1:])


@pytest.mark.parametrize(("cols", "dtype"), WIDTHS[:2])
def test_quantising_equals_the_twin_bit_for_bit(device, cols, dtype):
    input = torch.randn(7, cols) * torch.tensor([1, 0, 1e4, 1e-6, 1e-38, 1, 1])[:, None]
    input[5, 3], input[6, 9] = torch.nan, torch.inf
    assert_quantized_as_the_twin(input.to(device, dtype))


def test_a_rows_largest_value_becomes_448_and_a_row_of_zeros_stays_zero(device):
    input = torch.randn(3, 256).to(device, BRAIN)
    input[1] = 0
    values, scales = cute_gemm.quantize_rowwise(input)
    assert values.float().abs().amax(1).tolist() == [448, 0, 448]
    assert (scales > 0).all()
    error = values.float() * scales[:, None] - input.float()
    assert (error.abs() <= input.float().abs() / 16 + scales[:, None] / 1024).all()  # 3 bits, and subnormals of 2^-9


def test_no_rows_give_empty_results(device):
    input = torch.empty(2, 0, 8, dtype=HALF, device=device)
    assert cute_gemm.rms_norm(input, input.new_ones(8)).shape == (2, 0, 8)
    assert [tensor.shape for tensor in cute_gemm.quantize_rowwise(input)] == [(2, 0, 8), (2, 0)]


@pytest.mark.gpu
@pytest.mark.parametrize("cols", [1, 2, 8, 12, 30, 64, 1000, 4096, 5120, 16385, 70000])
def test_every_way_to_share_a_row(cols):
    input, weight = (torch.randn(shape, dtype=BRAIN, device="cuda") for shape in ((131, cols), (cols,)))
    assert_rounded_once(cute_gemm.rms_norm(input, weight), normalized(input, weight))
    assert_quantized_as_the_twin(input)
