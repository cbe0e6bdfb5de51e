"""The three functions mean what torch's mean, for any shape, stride and batch."""

import random
from functools import partial

import pytest
import torch
import torch.nn.functional as F

import cute_gemm
from cute_gemm import Problem
from cute_gemm.errors import UsageError
from cute_gemm.families import parse_config
from cute_gemm.ops.geometry import call_of
from cute_gemm.plan import Plan
from tests.operands import expected, scattered, whole_numbers
from tests.samples import LARGE

CHUNKS, CASES_A_CHUNK = 25, 20


def random_extent(rng):
    return rng.choice([1, rng.randint(2, 40), rng.randint(41, 300), *(8 * rng.randint(1, top) for top in (4, 20, 80))])


def random_case(rng, device):
    """The function's name, its arguments and its options."""
    make = partial(scattered, rng, dtype=rng.choice([torch.float16, torch.bfloat16]), device=device)
    m, n, k = (random_extent(rng) for _ in range(3))
    batch = [rng.randint(1, 3) for _ in range(rng.choice([0, 0, 1, 1, 2, 2, 3]))]

    def broadcasting(shape):
        return [size if rng.random() < 0.8 else 1 for size in shape][rng.choice([0, 0, 0, 1, len(shape)]) :]

    name = rng.choice(["matmul", "matmul", "linear", "addmm"])
    if name == "addmm":
        factors = {"alpha": rng.choice([1, 1, -2, 0.5]), "beta": rng.choice([1, 1, 0, -0.25])}
        return name, (make(broadcasting([m, n])), make([m, k]), make([k, n])), factors
    input = make([k] if rng.random() < 0.1 else [*broadcasting(batch), m, k])
    if name == "linear":
        return name, (input, make([n, k]), make([n]) if rng.random() < 0.7 else None), {}
    return name, (input, make([k] if rng.random() < 0.1 else [*broadcasting(batch), k, n])), {}


@pytest.mark.parametrize("chunk", range(CHUNKS))
def test_random_shapes_strides_offsets_batches_and_types_equal_the_reference(device, chunk):
    rng = random.Random(chunk)
    for index in range(CASES_A_CHUNK):
        name, arguments, options = random_case(rng, device)
        right = getattr(cute_gemm.reference, name)(*arguments, **options)
        out = scattered(rng, right.shape, right.dtype, device, expand=False) if rng.random() < 0.3 else None
        for _ in range(2):  # the second call takes the short way
            if out is not None:
                out.fill_(torch.nan)
            result = getattr(cute_gemm, name)(*arguments, **options, out=out)
            assert result.is_contiguous() if out is None else result is out
            assert torch.equal(result, right), (
                index,
                name,
                [t is not None and (t.shape, t.stride()) for t in arguments],
            )
        if out is not None:
            assert out.fill_(torch.nan).new_empty(0).set_(out.untyped_storage()).isnan().all()


@pytest.mark.parametrize(
    "operands",
    [
        pytest.param(lambda new: (new(1, 107), new(105, 107).T), id="1x105x107"),
        pytest.param(lambda new: (new(2, 3), new(3, 4)), id="2x4x3"),
        pytest.param(lambda new: (new(10, 64), new(128, 64).T), id="10x128x64"),
        pytest.param(lambda new: (new(64), new(64)), id="two vectors"),
        pytest.param(lambda new: (new(70 * 64 + 1)[1:].view(70, 64), new(40, 64).T), id="one element in"),
        pytest.param(lambda new: (new(70, 67)[:, :64], new(40, 64).T), id="odd row stride"),
        pytest.param(lambda new: (new(70, 64).expand(5, 70, 64), new(5, 64, 40)), id="expanded batch"),
        pytest.param(lambda new: (new(200).unfold(0, 64, 8), new(64, 8)), id="rows that overlap"),
        pytest.param(lambda new: (torch._neg_view(new(8, 8)), new(8, 8)), id="lazily negated"),
        pytest.param(
            lambda new: (torch._efficientzerotensor(8, dtype=torch.float16, device=new(1).device), new(8)),
            id="lazy zeros",
        ),
        pytest.param(lambda new: (new(0, 64), new(64, 40)), id="no M"),
        pytest.param(lambda new: (new(5, 64), new(64, 0)), id="no N"),
        pytest.param(lambda new: (new(5, 0), new(0, 40)), id="no K"),
        pytest.param(lambda new: (new(0, 5, 8), new(1, 8, 8)), id="no items"),
        pytest.param(lambda new: (new(70_000, 2, 8), new(70_000, 8, 8)), id="over 65,535 items"),
    ],
)
def test_matmul_means_what_torch_matmul_means(device, operands):
    input, other = operands(partial(whole_numbers, device=device))
    assert torch.equal(cute_gemm.matmul(input, other), expected(input, other))


def test_a_factor_of_zero_keeps_nan_out(device):
    a, b, c = (whole_numbers(16, 16, device=device) for _ in range(3))
    nan = torch.full_like(a, torch.nan)
    for _ in range(2):
        assert torch.equal(cute_gemm.addmm(nan, a, b, beta=0), expected(a, b))
        assert torch.equal(cute_gemm.addmm(nan, a, b, beta=0, alpha=3), expected(a, b, alpha=3))
        assert torch.equal(cute_gemm.addmm(c, nan, b, beta=2, alpha=0), 2 * c)
        assert torch.equal(cute_gemm.addmm(c, a, b, beta=2, alpha=3), expected(a, b, c, 3, 2))


def test_calls_of_one_shape_keep_their_own_alpha(device):
    a, b, c = (whole_numbers(16, 16, device=device).requires_grad_() for _ in range(3))
    for alpha in (1, 2, 0):
        (grad,) = torch.autograd.grad(cute_gemm.addmm(c, a, b, alpha=alpha).sum(), a)
        assert torch.equal(grad, expected(torch.ones_like(c), b.T, alpha=alpha))
        with torch.no_grad():
            out = cute_gemm.addmm(c, a, b, beta=0, alpha=alpha, out=torch.empty_like(c).T)
        assert torch.equal(out, expected(a, b, alpha=alpha))


def test_with_no_k_only_the_bias_is_left(device):
    x, w, bias = (whole_numbers(*shape, device=device) for shape in ((3, 0), (5, 0), (5,)))
    assert torch.equal(cute_gemm.linear(x, w, bias), F.linear(x, w, bias))


def test_the_bias_is_added_before_the_only_rounding(device):
    x = torch.tensor([[256, 1] + [0] * 6], dtype=torch.bfloat16, device=device)  # bf16 has 256 and 258, but no 257
    assert cute_gemm.linear(x, x.new_ones(8, 8), x.new_ones(8)).unique().item() == 258


def test_addmm_accumulates_in_place(device):
    a, b, c = (whole_numbers(*shape, device=device) for shape in ((300, 72), (72, 264), (300, 264)))
    right = expected(a, b, c, alpha=2)
    for _ in range(2):
        cute_gemm.addmm(c, a, b, out=c)
    assert torch.equal(c, right)


def test_an_unusable_out_is_refused_even_after_a_usable_one(device):
    a, b, wide = (whole_numbers(*shape, device=device) for shape in ((64, 64), (64, 64), (65, 64)))
    cute_gemm.addmm(wide[1:], a, b, out=torch.empty_like(a))
    for out, cause in (
        *((operand, "overlaps") for operand in (a, b, wide[:64])),
        (a[:3].clone(), "must be"),
        (a.float(), "must be"),
        (a[0].clone().expand(64, 64), "expanded"),
        (a.clone().requires_grad_(), "no backward pass"),
    ):
        with pytest.raises(UsageError, match=cause):
            cute_gemm.addmm(wide[1:], a, b, out=out)


def test_out_may_lie_between_an_operands_rows_or_be_empty(device):
    both, b = whole_numbers(40, 128, device=device), whole_numbers(64, 64, device=device)
    a, right = both[:, :64], expected(both[:, :64], b)
    for out in (both[:, 64:], both[:, 64:], a.new_empty(0), a.new_empty(0)):
        assert cute_gemm.matmul(a, b, out=out) is out
        assert torch.equal(out, right)


def test_aligned_operands_are_read_in_place_in_every_layout_and_under_attentions_strides():
    x = torch.empty(64, 64, dtype=torch.float16)
    calls = {
        layout: call_of(a, b, x, None, scaled=False)
        for layout, a, b in [("TT", x, x), ("TN", x, x.T), ("NT", x.T, x), ("NN", x.T, x.T)]
    }
    heads = x.new_empty(2, 16, 4, 32).transpose(1, 2)
    attention = call_of(heads, heads.mT, x.new_empty(2, 4, 16, 16), None, scaled=False)
    assert attention.batch == (4, 2)
    for layout, call in [*calls.items(), ("TN", attention)]:
        assert call.form.layout == layout
        assert not Plan(parse_config(LARGE), call.form, call, 132).workspace_bytes


def test_a_batch_that_shares_its_weight_is_one_tall_product():
    x, w = torch.empty(3, 5, 7, 64, dtype=torch.float16), torch.empty(40, 64, dtype=torch.float16)
    assert call_of(x, w.T, x.new_empty(3, 5, 7, 40), w[:, 0], scaled=False).problem == Problem(105, 40, 64)


def half(*shape):
    return torch.ones(shape, dtype=torch.float16)


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("matmul", (torch.ones(8, 8), torch.ones(8, 8)), "float16.*not torch.float32"),
        ("matmul", (half(8, 8), half(8, 8).bfloat16()), "not torch.float16, torch.bfloat16"),
        ("linear", (half(8, 8), half(8, 8), torch.ones(8)), "torch.float32"),
        ("matmul", (half(8, 8), half(16, 8)), r"\(8, 8\) and \(16, 8\)"),
        ("matmul", (half(), half(8)), r"\(\) and \(8,\)"),
        ("matmul", (half(2, 8, 8), half(3, 8, 8)), "do not broadcast"),
        ("linear", (half(8, 8), half(4, 8), half(8)), r"\(8,\) cannot be added to a product of shape \(8, 4\)"),
        ("linear", (half(8, 8), half(2, 4, 8)), "weight must be"),
        ("addmm", (half(8), half(8), half(8, 8)), "must be matrices"),
        ("addmm", (half(2, 8, 8), half(8, 8), half(8, 8)), "cannot be added"),
        ("matmul", (half(8, 8), half(8, 8)), "cute_gemm.reference"),
        ("matmul", (half(8, 8).requires_grad_(), half(8, 8)), "cute_gemm.reference"),
    ],
)
def test_unusable_operands_are_refused_with_the_cause(name, arguments, cause):
    with pytest.raises(UsageError, match=cause):
        getattr(cute_gemm, name)(*arguments)


def test_the_reference_sums_in_fp32_and_rounds_once():
    ones = torch.ones(4096, dtype=torch.bfloat16)  # bf16 sums would stop at 256
    result = cute_gemm.reference.matmul(ones[None], ones[:, None])
    assert (result.item(), result.dtype) == (4096, torch.bfloat16)
