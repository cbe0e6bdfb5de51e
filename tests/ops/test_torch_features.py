"""Autograd, autocast, torch.compile, and torch's own checks of an operator."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import cute_gemm
from cute_gemm import reference
from cute_gemm.errors import UsageError
from tests.operands import expected, whole_numbers

TORCH = {"matmul": torch.matmul, "addmm": torch.addmm, "linear": F.linear}
CASES = [
    ("matmul", [(24, 16), (16, 8)], {}),
    ("matmul", [(3, 5, 16), (16, 7)], {}),
    ("matmul", [(5, 16), (3, 16, 8)], {}),
    ("matmul", [(2, 1, 8, 16), (3, 16, 8)], {}),
    ("matmul", [(16,), (2, 16, 8)], {}),
    ("matmul", [(2, 8, 16), (16,)], {}),
    ("matmul", [(16,), (16,)], {}),
    ("matmul", [(0, 16), (16, 8)], {}),
    ("linear", [(2, 8, 16), (24, 16), (24,)], {}),
    ("addmm", [(8, 1), (8, 16), (16, 24)], {"alpha": 2, "beta": -0.5}),
]


def leaves(shapes, device, dtype=torch.float16):
    return [whole_numbers(*shape, device=device, dtype=dtype).requires_grad_() for shape in shapes]


def gradients(function, inputs):
    result = function(*inputs)
    upstream = (torch.arange(result.numel(), device=result.device) % 3 - 1).view(result.shape).to(result.dtype)
    return result, *torch.autograd.grad(result, inputs, upstream)


def assert_equal(ours, theirs):
    for mine, other in zip(ours, theirs, strict=True):
        assert torch.equal(mine, other.to(mine.dtype))


@pytest.mark.parametrize(("name", "shapes", "options"), CASES)
def test_gradients_equal_torchs(device, name, shapes, options):
    inputs = leaves(shapes, device)
    exact = gradients(partial(TORCH[name], **options), [tensor.double() for tensor in inputs])
    assert_equal(gradients(partial(getattr(cute_gemm, name), **options), inputs), exact)


def test_the_backward_pass_runs_our_products_and_lays_a_weights_gradient_out_as_the_weight(device):
    inputs = leaves([(2, 8, 16), (24, 16), (24,)], device)
    traced = make_fx(lambda *inputs: gradients(cute_gemm.linear, inputs))(*inputs)
    products = [str(node.target) for node in traced.graph.nodes if "mm" in str(node.target)]
    assert products == ["cute_gemm.product.default"] * 3
    assert gradients(cute_gemm.linear, inputs)[2].is_contiguous()


def test_a_gradient_has_a_gradient(device):
    def second(function, x, w):
        (slope,) = torch.autograd.grad(function(x, w).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), w)

    x, w = leaves([(8, 8), (8, 8)], device)
    assert_equal(second(cute_gemm.matmul, x, w), second(torch.matmul, x.double(), w.double()))


def test_a_batch_of_upstream_gradients_gives_torchs_jacobian(device):
    jacobian = partial(torch.autograd.functional.jacobian, vectorize=True)
    x, w = leaves([(2, 8), (3, 8)], device)
    assert_equal(jacobian(cute_gemm.linear, (x, w)), jacobian(F.linear, (x.double(), w.double())))


def test_a_forward_mode_derivative_is_refused_and_not_dropped(device):
    x = whole_numbers(8, 8, device=device)
    with forward_ad.dual_level(), pytest.raises(UsageError, match="forward-mode"):
        cute_gemm.matmul(forward_ad.make_dual(x, x), x)
    result = cute_gemm.matmul(leaf := x.clone().requires_grad_(), x)
    with forward_ad.dual_level(), pytest.raises(UsageError, match="forward-mode"):
        torch.autograd.grad(result, leaf, forward_ad.make_dual(x, x))


def test_a_gradient_for_alpha_is_refused_and_not_dropped(device):
    x = whole_numbers(8, 8, device=device)
    with pytest.raises(UsageError, match="alpha gets no gradient"):
        cute_gemm.addmm(x, x, x, alpha=torch.ones((), requires_grad=True))


def test_writing_to_out_is_seen_by_autograd(device):
    (x,), saved = leaves([(8, 8)], device), whole_numbers(8, 8, device=device)
    loss = (x * saved).sum()
    cute_gemm.matmul(x.detach(), x.detach(), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("shapes", [[(2, 8, 16), (16, 24), (24,)], [(5,), (3, 5, 7)]])
def test_the_operator_passes_opcheck(device, shapes):
    outcome = torch.library.opcheck(torch.ops.cute_gemm.product, tuple(leaves(shapes, device)))
    assert set(outcome.values()) == {"SUCCESS"}


def test_one_graph_compiles_for_every_batch_size_forward_and_backward(device):
    def layers(x, w, bias):
        hidden = cute_gemm.linear(x, w, bias).relu()
        return cute_gemm.addmm(x, hidden, w, beta=2) + cute_gemm.matmul(x, w[:16])

    torch.compiler.reset()
    compiled = torch.compile(
        layers, fullgraph=True, dynamic=True, backend="inductor" if device == "cuda" else "aot_eager"
    )
    for rows, stance in ((8, "default"), (13, "fail_on_recompile")):
        inputs = [tensor.sign() for tensor in leaves([(rows, 16), (24, 16), (24,)], device)]
        with torch.compiler.set_stance(stance):
            assert_equal(gradients(compiled, inputs), gradients(layers, inputs))


def test_rows_that_depend_on_the_data_compile(device):
    x, w, bias = (whole_numbers(*shape, device=device) for shape in ((9, 8), (16, 8), (16,)))
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        compiled = torch.compile(lambda: cute_gemm.linear(x[x[:, 0] > 0], w, bias), fullgraph=True, backend="aot_eager")
        assert torch.equal(compiled(), expected(x[x[:, 0] > 0], w.T, bias))


def test_out_is_written_under_torch_compile(device):
    a, b, out = (whole_numbers(8, 8, device=device) for _ in range(3))
    torch.compile(lambda: cute_gemm.matmul(a, b, out=out), fullgraph=True, backend="aot_eager")()
    assert torch.equal(out, expected(a, b))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("compiled", [False, True])
def test_autocast_casts_the_operands_and_returns_their_gradients_in_fp32(dtype, compiled):
    inputs = leaves([(8, 16), (24, 16), (24,)], "cuda", torch.float32)
    linear = torch.compile(cute_gemm.linear, fullgraph=True, backend="aot_eager") if compiled else cute_gemm.linear
    ours, theirs = (gradients(torch.autocast("cuda", dtype)(function), inputs) for function in (linear, F.linear))
    assert [tensor.dtype for tensor in ours] == [dtype, *[torch.float32] * 3]
    assert_equal(ours, theirs)


def test_the_reference_sums_in_fp32_under_autocast_too():
    x, ones = torch.full((1, 1), 257.0).half(), torch.ones(1, 1).half()  # bf16 has no 257
    with torch.autocast("cpu", torch.bfloat16):
        found = reference.matmul(x, ones), reference.linear(x, ones), reference.addmm(x, x, ones, beta=0)
    assert [result.item() for result in found] == [257] * 3
