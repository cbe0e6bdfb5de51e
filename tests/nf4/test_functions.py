"""`nf4.dequantize` and `nf4.linear` as users call them."""

import copy
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch._subclasses import FakeTensorMode

from cute_gemm import nf4, reference
from cute_gemm.errors import UsageError
from cute_gemm.nf4 import operators
from cute_gemm.nf4.packed import Packed
from cute_gemm.nf4.weight import BLOCKSIZES
from tests.nf4.samples import COPYING, FILES, GEMV, KERNELS, WGMMA, picking_cases, random_weight, recorded
from tests.samples import runnable
from tuner.measure.check import Reference

gpu = pytest.mark.gpu
DTYPES = [torch.float16, torch.bfloat16]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def normal(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, dtype=dtype, device="cuda")


def assert_is_product(found, a, b):
    """Of a and the transpose of b, within the tuner's bound."""
    assert found.shape == (*a.shape[:-1], len(b))
    assert Reference(a.reshape(-1, a.shape[-1]), b).judge(found.reshape(-1, len(b))).fault is None


def test_a_weight_on_the_cpu_and_a_plain_tensor_are_refused():
    weight, input = random_weight(8, 64), torch.ones(1, 64, dtype=torch.float16)
    for call in (lambda: nf4.linear(input, weight), lambda: nf4.dequantize(weight)):
        with pytest.raises(UsageError, match=r"on cpu; move it with weight.to\('cuda'\)"):
            call()
    with pytest.raises(UsageError, match="not be a Tensor"):
        nf4.linear(input, input)


@pytest.mark.parametrize(
    ("shape", "dtype", "bias", "cause"),
    [
        ((3, 32), torch.half, None, r"a 8x64 weight takes input \(..., 64\), not \(3, 32\)"),
        ((), torch.half, None, "takes input"),
        ((3, 64), torch.float, None, "float16 or all bfloat16"),
        ((3, 64), torch.half, (3, 8), r"bias must be \(8,\)"),
        ((3, 64), torch.bfloat16, (8,), "float16 or all bfloat16"),
    ],
)
def test_bad_input_is_refused_with_the_cause(shape, dtype, bias, cause):
    fields = random_weight(8, 64).packed
    with FakeTensorMode():
        weight = Packed(*(torch.empty(t.shape, dtype=t.dtype, device="cuda") for t in fields[:4]), *fields[4:])
        bias = bias and torch.empty(bias, dtype=torch.half, device="cuda")
        with pytest.raises(UsageError, match=cause):
            operators.linear.dispatched(torch.empty(shape, dtype=dtype, device="cuda"), bias, None, *weight)
        with pytest.raises(UsageError, match=r"not torch\.float32"):
            operators.dequantize.dispatched(torch.float32, *weight)


@gpu
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_file_is_dequantised_as_bitsandbytes_did(path):
    assert torch.equal(nf4.dequantize(nf4.load(path).cuda(), torch.float16).cpu().flatten(), recorded(path))


@gpu
@pytest.mark.parametrize("dtype", DTYPES)
def test_any_weight_is_dequantised_as_by_the_reference(dtype):
    rng = random.Random(0)
    for blocksize in BLOCKSIZES * 6:
        shape = rng.choice([1, 3, 64, 301]), rng.choice([1, 7, 35, 96, 1027])
        weight = random_weight(*shape, blocksize, rng.choice([None, 256, 5]))
        assert torch.equal(nf4.dequantize(weight.cuda(), dtype).cpu(), reference.dequantize(weight, dtype)), weight


@gpu
@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_it_equals_bitsandbytes_on_the_gpu(dtype, double):
    functional = pytest.importorskip("bitsandbytes.functional")
    for blocksize, shape in ((size, shape) for size in BLOCKSIZES for shape in ((301, 257), (256, 1024))):
        matrix = normal(*shape, dtype=dtype)
        theirs = functional.quantize_4bit(matrix, blocksize=blocksize, compress_statistics=double, quant_type="nf4")
        weight, dense = nf4.from_bitsandbytes(*theirs), functional.dequantize_4bit(*theirs)
        assert torch.equal(nf4.dequantize(weight, dtype), dense), weight
        if shape[1] % 32 == 0:
            assert torch.equal(nf4.linear(torch.eye(16, shape[1], dtype=dtype, device="cuda"), weight), dense.T[:16])


@gpu
def test_what_is_quantised_on_the_gpu_is_close_and_survives_a_file(tmp_path):
    matrix = normal(300, 257)
    nf4.save(weight := nf4.quantize(matrix), tmp_path / "weight")
    assert torch.equal(nf4.dequantize(nf4.load(tmp_path / "weight").cuda()), dense := nf4.dequantize(weight))
    assert 0.085 < (dense - matrix).float().norm() / matrix.float().norm() < 0.095


@gpu
@pytest.mark.parametrize(("name", "form"), [*KERNELS, COPYING])
def test_every_weight_is_the_references_bit_for_bit(name, form):
    config = runnable(name, form)
    for a, weight, bias, expected in picking_cases(form):
        found = nf4.linear(a.cuda(), weight.cuda(), None if bias is None else bias.cuda(), config=config)
        assert torch.equal(found.cpu(), expected), weight


@gpu
@pytest.mark.parametrize("seed", range(6))
def test_any_shape_is_right_with_no_config(seed):
    rng, dtype = random.Random(seed), DTYPES[seed % 2]
    for _ in range(4):
        n, k = rng.choice([1, 105, 264, 4104]), rng.choice([35, 96, 1056, 2048, 5120])
        weight = random_weight(n, k, rng.choice(BLOCKSIZES[:3]), rng.choice([None, 256])).cuda()
        for m in rng.sample([1, 2, 7, 16, 17, 100, 300, 2100], 2):
            a = normal(m, k, dtype=dtype)
            assert_is_product(nf4.linear(a, weight), a, reference.dequantize(weight, dtype))


@gpu
def test_any_leading_dimensions_and_strides_are_right():
    weight = random_weight(72, 128).cuda()
    dense = reference.dequantize(weight)
    views = (normal(128), normal(2, 3, 128), normal(3, 5, 128)[:, 1:3], normal(128, 6).T, normal(4, 131)[:, 3:])
    for a in (*views, normal(1, 128).expand(5, 128), normal(3, 2, 128).transpose(0, 1)):
        assert_is_product(nf4.linear(a, weight), a, dense)
    assert nf4.linear(normal(0, 3, 128), weight).shape == (0, 3, 72)
    bias = normal(145)[1::2]
    assert torch.equal(nf4.linear(torch.eye(3, 128).to(dense), weight, bias), dense.T[:3] + bias)


@gpu
def test_more_than_two_to_the_31_weights_are_right():
    rows, cols, small = 2**18 + 256, 8192, random_weight(256, 8192, group=None).cuda()
    repeats = rows // 256
    weight = nf4.Weight((rows, cols), 64, small.codes.repeat(repeats), small.scales.repeat(repeats))
    dense = reference.dequantize(small)
    assert torch.equal(nf4.dequantize(weight)[-256:], dense)
    for m in (1, 40):
        assert torch.equal(nf4.linear(torch.eye(m, cols).to(dense), weight)[:, -256:], dense.T[:m])


@gpu
@pytest.mark.parametrize("compiled", [False, True])
def test_gradients_reach_the_input_and_the_bias(compiled):
    weight, grad = random_weight(264, 192).cuda(), normal(2, 5, 264)
    input, bias = normal(2, 5, 192).requires_grad_(), normal(264).requires_grad_()
    function = torch.compile(nf4.linear, fullgraph=True, backend="aot_eager") if compiled else nf4.linear
    result = function(input, weight, bias)
    result.backward(grad)
    assert torch.equal(result, nf4.linear(input.detach(), weight, bias.detach()))
    assert_is_product(input.grad, grad, reference.dequantize(weight).T)
    assert torch.equal(bias.grad, grad.sum((0, 1)))


@gpu
def test_torch_compile_takes_each_new_layer_and_row_count_without_compiling_again():
    def layer(input, weight):
        return nf4.linear(input, weight.to(input.device)).relu(), nf4.dequantize(weight)

    compiled = torch.compile(layer, fullgraph=True)
    with torch._dynamo.config.patch(recompile_limit=2):
        for m in (2, 3, 5, 9):
            arguments = normal(m, 128), random_weight(256 * m, 128).cuda()
            assert all(map(torch.equal, compiled(*arguments), layer(*arguments)))


@gpu
def test_autocast_casts_the_input_and_the_bias():
    weight, input, bias = (
        random_weight(64, 128).cuda(),
        normal(3, 128, dtype=torch.float),
        normal(64, dtype=torch.float),
    )
    with torch.autocast("cuda", torch.bfloat16):
        found = nf4.linear(input, weight, bias)
    assert torch.equal(found, nf4.linear(input.bfloat16(), weight, bias.bfloat16()))


@gpu
@pytest.mark.parametrize("name", [GEMV, WGMMA, "hopper_64x64x64_single_s3_B3M3S3_c1x1x1_k1_b8_pdl2"])
def test_a_chain_in_a_graph_on_a_side_stream_gives_the_bits_of_single_calls(name):
    config, start = runnable(name, dict(KERNELS)[GEMV]), normal(4, 1024)
    weights = [nf4.quantize(normal(1024, 1024) / 32) for _ in range(12)]
    graph, chained, stepped = torch.cuda.CUDAGraph(), start, start
    with torch.cuda.graph(graph):
        for weight in weights:
            chained = nf4.linear(chained, weight, config=config)
    start.normal_()
    graph.replay()
    for weight in weights:
        torch.cuda.synchronize()
        stepped = nf4.linear(stepped, weight, config=config)
    assert torch.equal(chained, stepped)


@gpu
def test_threads_and_copies_each_get_their_own_weight():
    weights, input = [random_weight(64, 128).cuda() for _ in range(4)], normal(2, 128)
    expected = [(nf4.linear(input, weight), nf4.dequantize(weight)) for weight in weights]
    weights = copy.deepcopy(weights)

    def agrees(turn):
        found = nf4.linear(input, weights[turn % 4]), nf4.dequantize(weights[turn % 4])
        return all(map(torch.equal, found, expected[turn % 4]))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(agrees, range(400)))


@gpu
@pytest.mark.parametrize("blocksize", [32, 64])
def test_a_weight_in_use_holds_no_more_than_its_packed_size(blocksize):
    weight, before = random_weight(2048, 2048, blocksize), torch.cuda.memory_allocated()
    on_gpu = weight.cuda()
    for m in (1, 64, 4096):
        nf4.linear(normal(m, 2048), on_gpu)
    assert torch.cuda.memory_allocated() - before < 1.01 * (weight.codes.nbytes + weight.scales.codes.nbytes)


@pytest.mark.parametrize("compiles", [False, True])
def test_both_passes_run_on_meta_tensors(compiles):
    weight = random_weight(8, 64).to("meta")
    input, bias = (torch.empty(shape, dtype=torch.half, device="meta", requires_grad=True) for shape in ((3, 64), 8))
    linear = torch.compile(nf4.linear, fullgraph=True, backend="aot_eager", disable=not compiles)
    gradients = torch.autograd.grad(linear(input, weight, bias).sum(), (input, bias))
    assert [gradient.shape for gradient in gradients] == [(3, 64), (8,)]
