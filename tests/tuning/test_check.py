import pytest
import torch

from cute_gemm import Problem
from tests.operands import check
from tuner.measure.check import random_operands

devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
problems = pytest.mark.parametrize(
    "problem", [Problem(48, 40, k, dtype) for k in (64, 4096, 32768) for dtype in ("fp16", "bf16")], ids=str
)


def right(a, b, c):
    c.copy_(a.double() @ b.double().mT)


def fault(product, problem, device="cpu", accumulator="fp32"):
    return check(product, problem, torch.Generator(device).manual_seed(1), accumulator).fault


@devices
@problems
def test_a_right_product_passes(problem, device):
    assert fault(right, problem, device) is None


@devices
@problems
def test_one_wrong_element_is_caught_and_named(problem, device):
    def product(a, b, c):
        right(a, b, c)
        c[17, 5] += 0.03 * problem.k**0.5  # 3% of a typical element

    assert fault(product, problem, device).startswith("1 of 1,920 elements are outside the bound; C[17, 5]")


@devices
@problems
@pytest.mark.parametrize("accumulator", ["fp32", "fp16"])
def test_one_dropped_k_tile_is_caught(problem, device, accumulator):
    assert "outside the bound" in fault(lambda a, b, c: right(a[:, 32:], b[:, 32:], c), problem, device, accumulator)


def test_an_element_never_written_is_caught():
    assert "C[47, 0] is nan" in fault(lambda a, b, c: right(a[:-1], b, c[:-1]), Problem(48, 40, 64))


@pytest.mark.parametrize("offset", [-1, 40, 48 * 48])
def test_a_write_outside_the_output_is_caught(offset):
    def product(a, b, c):
        right(a, b, c)
        c.as_strided((1,), (1,), c.storage_offset() + offset).zero_()

    assert fault(product, Problem(48, 40, 64)) == "it wrote outside the output"


def test_fp16_sums_pass_only_where_they_were_asked_for():
    def product(a, b, c):
        c.zero_()
        for k in range(0, a.shape[1], 16):
            c.copy_(c + a[:, k : k + 16].float() @ b[:, k : k + 16].float().T)

    assert fault(product, Problem(48, 40, 1024), accumulator="fp16") is None
    assert fault(product, Problem(48, 40, 1024), accumulator="fp32") is not None


@pytest.mark.parametrize(
    ("layout", "strides"),
    [("TN", [(7, 1), (7, 1)]), ("NN", [(1, 3), (7, 1)]), ("NT", [(1, 3), (1, 5)]), ("TT", [(7, 1), (1, 5)])],
)
@pytest.mark.parametrize(("batch", "leading"), [(1, ()), (2, (2,))])
def test_operands_are_logical_views_stored_in_the_problems_layout(layout, strides, batch, leading):
    a, b = random_operands(Problem(3, 5, 7, layout=layout, batch=batch), torch.Generator())
    assert (a.shape, b.shape) == ((*leading, 3, 7), (*leading, 5, 7))
    assert [a.stride()[-2:], b.stride()[-2:]] == strides


ODD_BATCH = Problem(9, 13, 35, "bf16", "NT", batch=3)


@devices
def test_each_item_of_an_odd_batch_is_judged(device):
    def product(a, b, c):
        right(a, b, c)
        c[2, 8, 12] += 1

    assert fault(right, ODD_BATCH, device) is None
    assert fault(product, ODD_BATCH, device).startswith("1 of 351 elements are outside the bound; C[2, 8, 12]")
    assert "outside the bound" in fault(lambda a, b, c: right(a, b[:1], c), ODD_BATCH, device)


@pytest.mark.parametrize(("rows", "cols"), [(9, 14), (10, 13)])
def test_a_write_past_an_inner_item_of_an_odd_batch_is_caught(rows, cols):
    def product(a, b, c):
        assert c.stride(1) % 8 == 13 % 8  # as unaligned as a contiguous output
        c[1].as_strided((rows, cols), c.stride()[1:]).zero_()
        right(a, b, c)

    assert fault(product, ODD_BATCH) == "it wrote outside the output"


def test_a_kernel_that_writes_into_an_operand_fails():
    def product(a, b, c):
        c.copy_(a.float() @ b.float().mT)
        b[3, 5] += 1

    assert check(product, Problem(8, 8, 8), torch.Generator()).fault == "it wrote outside the output"
