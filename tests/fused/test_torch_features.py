"""The fused functions under autograd, autocast, torch.compile, graphs, streams and threads, and what they refuse."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from torch.nn import functional

import cute_gemm
from cute_gemm import reference
from cute_gemm.call import View
from cute_gemm.errors import UsageError
from cute_gemm.ops import activations, fourier, fp8, norm
from cute_gemm.rowwise import rowwise
from tests.fused.samples import BRAIN, E4M3, FP8, HALF, NORM, SWIGLU, operands_of
from tests.samples import TINY
from tuner.worker import child_environment

gpu = pytest.mark.gpu
pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf")


def normal(*shape, dtype=BRAIN, device="cuda"):
    return torch.randn(shape).to(device, dtype)


def layer(input, norm_weight, weight, bias):
    """Every function, each reading what the one before has just written."""
    hidden = cute_gemm.rms_norm_linear(cute_gemm.rms_norm(input, norm_weight), norm_weight, weight)
    hidden = cute_gemm.linear(hidden, weight, bias, activation="gelu")
    gated = cute_gemm.linear(hidden, weight, bias, activation="swiglu")
    (a, scale_a), (b, scale_b) = cute_gemm.quantize_rowwise(gated), cute_gemm.quantize_rowwise(weight[:, :128])
    product = cute_gemm.scaled_matmul(a, b.t(), scale_a, scale_b, out_dtype=HALF)
    return torch.view_as_real(cute_gemm.fft(torch.view_as_complex(product.view(-1, 128, 2))))


def layer_operands(rows):
    return normal(rows, 256), normal(256), normal(256, 256) / 16, normal(256)


def one_by_one(function, *operands):
    """With the GPU idle before every launch."""

    class Draining(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            torch.cuda.synchronize()
            return operator(*args, **kwargs or {})

    with Draining():
        return function(*operands)


@gpu
@pytest.mark.parametrize("rows", [5, 20000])
def test_a_captured_chain_follows_its_inputs(rows):
    operands, graph = layer_operands(rows), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = layer(*operands)
    for _ in range(3):
        for operand, fresh in zip(operands, layer_operands(rows), strict=True):
            operand.copy_(fresh)
        graph.replay()
        assert torch.equal(result, one_by_one(layer, *operands))


@gpu
def test_threads_run_on_their_own_streams():
    def work(operands):
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            torch.cuda._sleep(10**7)
            late = operands[0] * 2  # a launch on any other stream would not wait for this
            results = [layer(late, *operands[1:]) for _ in range(20)]
        stream.synchronize()
        return results

    jobs = [layer_operands(300) for _ in range(4)]
    expected = [layer(input * 2, *rest) for input, *rest in jobs]
    torch.cuda.synchronize()
    with ThreadPoolExecutor(4) as pool:
        for results, wanted in zip(pool.map(work, jobs), expected, strict=True):
            assert all(torch.equal(result, wanted) for result in results)


@gpu
def test_a_compiled_chain_is_one_graph_for_any_number_of_rows():
    compiled = torch.compile(layer, fullgraph=True)
    for rows in (8, 300, 77):
        operands = layer_operands(rows)
        assert torch.equal(compiled(*operands), layer(*operands))


def test_the_chain_is_traced_without_a_gpu():
    operands = [torch.empty(shape, dtype=BRAIN, device="meta") for shape in ((9, 256), (256,), (256, 256), (256,))]
    assert torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")(*operands).shape == (9, 128, 2)


def test_the_operators_pass_opcheck(device):
    def made(op, dtype):
        return [tensor.to(device) for tensor in operands_of(op, 5, 16, 256, dtype)]

    input, weight = normal(5, 256, device=device), normal(256, device=device)
    for fused, arguments in (
        (activations.activated_linear, (*made("swiglu", BRAIN), "swiglu", SWIGLU)),
        (norm.normalized_linear, (*made("rms_norm_linear", HALF), 1e-6, NORM)),
        (norm.normalized, (input.clone().requires_grad_(), weight, 1e-6)),
        (norm.normalized_with_factors, (input.clone().requires_grad_(), weight, 1e-6)),
        (fp8.quantized, (input,)),
        (fp8.scaled_product, (*made("fp8", BRAIN), BRAIN, FP8)),
        (fourier.transformed, (torch.view_as_complex(normal(3, 128, 2, dtype=HALF, device=device)),)),
    ):
        # The other checks compare values, which torch cannot do in FP8 or complex32.
        plain = fused not in (fp8.quantized, fp8.scaled_product, fourier.transformed)
        torch.library.opcheck(
            fused.operator.dispatched, arguments, **{} if plain else {"test_utils": "test_faketensor"}
        )


def gradients_match(function, twin, *operands):
    leaves = [operand.requires_grad_() for operand in operands]
    wide = [operand.detach().float().requires_grad_() for operand in operands]
    result = function(*leaves)
    grad = torch.randn_like(result)
    pairs = zip(
        torch.autograd.grad(result, leaves, grad), torch.autograd.grad(twin(*wide), wide, grad.float()), strict=True
    )
    return all((ours - exact).norm() < 2**-7 * exact.norm() for ours, exact in pairs)


@pytest.mark.parametrize(
    "view", [lambda x: x, lambda x: x.transpose(0, 1), lambda x: x[0, 0], lambda x: x[..., :201], lambda x: x.mT]
)
def test_the_norms_gradients_are_torchs(device, view):
    input = view(normal(2, 5, 256, device=device) * torch.arange(1, 11, device=device).view(2, 5, 1))
    twin = lambda input, weight: functional.rms_norm(input, weight.shape, weight, 0.5)  # noqa: E731
    assert gradients_match(partial(cute_gemm.rms_norm, eps=0.5), twin, input, normal(input.shape[-1], device=device))


def test_the_norms_gradient_has_a_gradient(device):
    def slope(norm, input, weight):
        with torch.autograd.graph.save_on_cpu():  # as offloading does; `torch.func` refuses such hooks
            return torch.autograd.grad(norm(input, weight), input, torch.ones_like(input), create_graph=True)[0]

    operands = normal(5, 64, dtype=HALF, device=device), normal(64, dtype=HALF, device=device)
    assert gradients_match(partial(slope, cute_gemm.rms_norm), partial(slope, reference.rms_norm), *operands)


def test_a_frozen_norm_passes_on_an_expanded_gradient(device):
    input, weight = normal(5, 64, device=device).requires_grad_(), normal(64, device=device)
    ours, exact = (
        torch.autograd.grad(module.rms_norm(input, weight).sum(), input)[0].float() for module in (cute_gemm, reference)
    )
    assert (ours - exact).norm() < 2**-7 * exact.norm()


@gpu
@pytest.mark.parametrize("wrap", [lambda function: function, partial(torch.compile, fullgraph=True)])
def test_the_products_gradients_are_torchs(wrap):
    def block(module, input, norm_weight, weight, bias):
        hidden = module.linear(module.rms_norm_linear(input, norm_weight, weight), weight, bias, activation="gelu")
        return module.linear(hidden, weight, bias, activation="swiglu")

    operands = [tensor.half() for tensor in layer_operands(70)]
    assert gradients_match(wrap(partial(block, cute_gemm)), partial(block, reference), *operands)


@gpu
def test_autocast_casts_as_for_linear():
    input, norm_weight, weight, bias = operands = layer_operands(9)
    with torch.autocast("cuda", BRAIN):
        found = layer(input.float(), norm_weight.float(), weight, bias.float())
    assert torch.equal(found, layer(*operands))


@pytest.mark.parametrize("dtype", [torch.float32, BRAIN])
def test_fp16_autocast_normalises_rows_that_fp16_cannot_hold(device, dtype, monkeypatch):
    input, weight = normal(3, 64, dtype=dtype, device=device), normal(64, dtype=HALF, device=device)
    input[0, 0], input[1] = 1e5, input[1] * 1e9
    exact = reference.rms_norm(input.float(), weight)
    if device == "cpu":
        monkeypatch.setattr(torch.Tensor, "is_cuda", True)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with torch.autocast("cuda", HALF):
        found = cute_gemm.rms_norm(input, weight)
    torch.testing.assert_close(found.float(), exact, rtol=2**-9, atol=2**-24)


def test_an_exported_program_loads_in_a_new_process(tmp_path):
    class Layer(torch.nn.Module):
        forward = staticmethod(lambda x, w: cute_gemm.rms_norm(cute_gemm.linear(x, w), x[0, :6]))

    torch.export.save(torch.export.export(Layer(), (meta(4, 32), meta(6, 32))), tmp_path / "layer.pt2")
    code = "import torch, cute_gemm.operators; print(torch.export.load('layer.pt2'))"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=child_environment(), text=True)
    assert "cute_gemm.product" in loaded


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_a_gradient_that_no_call_could_see_coming_is_refused_and_not_dropped(device):
    input, weight = normal(2, 4, 64, device=device).requires_grad_(), normal(16, 64, device=device)
    result = torch.vmap(lambda rows: cute_gemm.linear(rows, weight, activation="relu", config=TINY))(input)
    with pytest.raises(UsageError, match="has no backward pass"):
        result.sum().backward()


def test_a_row_too_long_to_count_is_refused():
    row = View.contiguous(1, 2**31 + 8)
    with pytest.raises(UsageError, match="a row may have"):
        rowwise("Quantize", "fp16", row, None, row)


def meta(*shape, dtype=HALF, **options):
    return torch.empty(shape, dtype=dtype, device="meta", **options)


X, W, V = meta(4, 32), meta(6, 32), meta(32)
A, B, ONE = meta(4, 32, dtype=E4M3), meta(6, 32, dtype=E4M3).T, meta(dtype=torch.float32)
REFUSED = {
    "activation must be None or one of relu, gelu, silu, swiglu": lambda: cute_gemm.linear(X, W, activation="tanh"),
    r"swiglu takes a weight of \(2 \* N, K\)": lambda: cute_gemm.linear(X, W[:5], activation="swiglu"),
    r"bias must be \(6,\), not \(3,\)": lambda: cute_gemm.linear(X, W, meta(3), activation="swiglu"),
    "out= has no backward pass": lambda: cute_gemm.rms_norm(meta(32, requires_grad=True), V, out=meta(32)),
    r"a weight of \(K,\), not \(4, 32\) and \(6, 32\)": lambda: cute_gemm.rms_norm_linear(X, W, V),
    "all float16 or all bfloat16": lambda: cute_gemm.rms_norm(X, V.float()),
    "weight must be a tensor, not NoneType": lambda: cute_gemm.rms_norm(X, None),
    "eps must be a number from 0 up, not -1": lambda: cute_gemm.rms_norm(X, V, -1),
    r"out must be \(4, 32\)": lambda: cute_gemm.rms_norm(X, V, out=W),
    "must be on one CUDA device, not cpu": lambda: cute_gemm.quantize_rowwise(torch.ones(2, 2, dtype=HALF)),
    "a row needs elements": lambda: cute_gemm.quantize_rowwise(meta(4, 0)),
    "quantize_rowwise has no backward pass": lambda: cute_gemm.quantize_rowwise(meta(4, requires_grad=True)),
    "scaled_matmul has no backward": lambda: cute_gemm.scaled_matmul(A, B, ONE.clone().requires_grad_(), ONE),
    "operands must be torch.float8_e4m3fn": lambda: cute_gemm.scaled_matmul(X, B, ONE, ONE),
    r"expected \(M, K\) times \(K, N\)": lambda: cute_gemm.scaled_matmul(A, B.T, ONE, ONE),
    r"scale_b must be float32 of \(1, 6\)": lambda: cute_gemm.scaled_matmul(A, B, ONE, ONE.expand(6, 1)),
    "out_dtype must be": lambda: cute_gemm.scaled_matmul(A, B, ONE, ONE, out_dtype=torch.float32),
    "fft takes torch.complex32": lambda: cute_gemm.fft(meta(64, dtype=torch.complex64)),
    "a power of two from 64 to 4096": lambda: cute_gemm.fft(meta(3, 96, dtype=torch.complex32)),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_bad_input_is_refused_with_the_cause(cause):
    with pytest.raises(UsageError, match=cause):
        REFUSED[cause]()


def test_a_config_of_another_op_is_refused(device):
    input = normal(8, 64, device=device)
    with pytest.raises(UsageError, match="does not serve matmul"):
        cute_gemm.linear(input, input, config=NORM)
    with pytest.raises(UsageError, match="does not serve fp8"):
        cute_gemm.scaled_matmul(*(tensor.to(device) for tensor in operands_of("fp8", 8, 8, 16, HALF)), config=TINY)
