import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import cute_gemm
from cute_gemm import Problem
from cute_gemm.errors import UsageError
from cute_gemm.gemm import build
from cute_gemm.runtime.driver import read_gpu
from tests.samples import CLASSIC, HALF_SUMS, LARGE, NAMES, SHAPES, SPLIT, TINY, runnable
from tuner.measure.check import check

gpu = pytest.mark.gpu
each_family = pytest.mark.parametrize("name", [CLASSIC, LARGE, TINY])


def whole_numbers(*shape, dtype=torch.float16):
    """Sums of these are exact, so results must equal torch's bit for bit."""
    return torch.randint(-3, 4, shape, device="cuda", dtype=dtype)


def expected(input, other):
    return torch.matmul(input.double(), other.double()).to(input.dtype)


@gpu
@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, dtype) for name in NAMES for dtype in ("fp16", "bf16")] + [(n, "fp16") for n in HALF_SUMS],
)
def test_every_config_agrees_with_torch_matmul(name, dtype):
    config = runnable(name)
    build(config, dtype, read_gpu(0), precompile_headers=True)  # only to save time
    generator = torch.Generator("cuda").manual_seed(0)
    for shape in [*SHAPES, (20_000, 1032, 72), (136, 72, 8200)]:  # several tiles a block, and deep K
        verdict = check(
            lambda a, w, c: cute_gemm.matmul(a, w.T, out=c, config=name),
            Problem(*shape, dtype),
            generator,
            config.accumulator,
        )
        assert verdict.fault is None, shape


@gpu
@pytest.mark.parametrize(
    "operands",
    [
        pytest.param(lambda: (whole_numbers(70, 64), whole_numbers(40, 64).T), id="K contiguous"),
        pytest.param(lambda: (whole_numbers(64, 70).T, whole_numbers(64, 40)), id="transposed"),
        pytest.param(lambda: (whole_numbers(64), whole_numbers(40, 64).T), id="vector"),
        pytest.param(lambda: (whole_numbers(2, 3, 5, 64), whole_numbers(40, 64).T), id="leading dimensions"),
        pytest.param(lambda: (whole_numbers(70, 128)[:, 64:], whole_numbers(40, 72)[:, :64].T), id="wide rows"),
        pytest.param(lambda: (whole_numbers(70 * 64 + 1)[1:].view(70, 64), whole_numbers(40, 64).T), id="offset"),
        pytest.param(lambda: (whole_numbers(70, 67)[:, :64], whole_numbers(40, 64).T), id="odd stride"),
        pytest.param(lambda: (whole_numbers(1, 64).expand(70, 64), whole_numbers(40, 64).T), id="expanded"),
        pytest.param(lambda: (whole_numbers(64).as_strided((1, 64), (0, 1)), whole_numbers(8, 64).T), id="one row"),
        pytest.param(lambda: (whole_numbers(0, 64), whole_numbers(40, 64).T), id="no rows"),
        pytest.param(lambda: (whole_numbers(5, 0), whole_numbers(40, 0).T), id="no K"),
    ],
)
@each_family
def test_it_means_what_torch_matmul_means(operands, name):
    input, other = operands()
    assert torch.equal(cute_gemm.matmul(input, other, config=runnable(name)), expected(input, other))


@gpu
@pytest.mark.parametrize("shape", [(1, 4096, 512), (3000, 256, 256), (8, 128, 2880), (130, 136, 20_000)])
def test_it_needs_no_config(shape):
    m, n, k = shape
    a, w = whole_numbers(m, k, dtype=torch.bfloat16), whole_numbers(n, k, dtype=torch.bfloat16)
    assert torch.equal(cute_gemm.matmul(a, w.T), expected(a, w.T))


@gpu
@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (2, 1, 0)])
def test_out_may_have_any_strides(order):
    a, w = whole_numbers(3, 5, 64), whole_numbers(40, 64)
    out = torch.empty_permuted((3, 5, 40), order, dtype=a.dtype, device=a.device)
    assert cute_gemm.matmul(a, w.T, out=out, config=CLASSIC) is out
    assert torch.equal(out, expected(a, w.T))


@gpu
def test_an_unusable_out_is_refused():
    a, w = whole_numbers(64, 64), whole_numbers(64, 64)
    for out, cause in ((a, "overlaps"), (w, "overlaps"), (a[:3], "must be"), (a[0].clone().expand(64, 64), "expanded")):
        with pytest.raises(UsageError, match=cause):
            cute_gemm.matmul(a, w.T, out=out, config=CLASSIC)


@gpu
def test_sizes_that_are_no_multiple_of_8_are_refused():
    with pytest.raises(UsageError, match="K must be a multiple of 8"):
        cute_gemm.matmul(whole_numbers(4, 3), whole_numbers(3, 8))


@gpu
def test_it_runs_on_the_current_stream():
    a, w = whole_numbers(300, 64), whole_numbers(40, 64)
    cute_gemm.matmul(a, w.T, config=CLASSIC)
    late = torch.zeros_like(a)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)  # a kernel on any other stream would read zeros
        late.copy_(a)
        result = cute_gemm.matmul(late, w.T, config=CLASSIC)
    torch.cuda.synchronize()
    assert torch.equal(result, expected(a, w.T))


@gpu
@pytest.mark.parametrize("name", [CLASSIC, SPLIT])
def test_even_a_first_call_can_be_captured_in_a_graph(name):
    a, w = whole_numbers(300, 64), whole_numbers(40, 64)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = cute_gemm.matmul(a, w.T, config=runnable(name.replace("_s3", "_s6")))
    a.copy_(whole_numbers(300, 64))
    graph.replay()
    assert torch.equal(result, expected(a, w.T))


@gpu
@each_family
def test_it_runs_from_a_second_thread(name):
    a, w = whole_numbers(300, 64), whole_numbers(40, 64)
    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(cute_gemm.matmul, a, w.T, config=runnable(name)).result()
    assert torch.equal(result, expected(a, w.T))


@gpu
@each_family
def test_operands_may_pass_2_to_the_31_elements_and_65535_tiles(name):
    if torch.cuda.mem_get_info()[0] < 12e9:
        pytest.skip("needs 12 GB")
    a, w = whole_numbers(2**25 + 300, 64), whole_numbers(64, 64)
    result = cute_gemm.matmul(a, w.T, config=runnable(name))
    for rows in (slice(0, 500), slice(-500, None)):
        assert torch.equal(result[rows], expected(a[rows], w.T))


@pytest.mark.parametrize(
    ("input", "other", "cause"),
    [
        (torch.ones(8, 8), torch.ones(8, 8), "float16"),
        (torch.ones(8, 8).half(), torch.ones(8, 8).bfloat16(), "float16"),
        (torch.ones(8, 8).half(), torch.ones(16, 8).half(), r"\(8, 8\) and \(16, 8\)"),
        (torch.ones(8, 8).half().requires_grad_(), torch.ones(8, 8).half(), "no backward pass"),
        (torch.ones(8, 8).half(), torch.ones(8, 8).half(), "cute_gemm.reference"),
    ],
)
def test_unusable_operands_are_refused_with_the_cause(input, other, cause):
    with pytest.raises(UsageError, match=cause):
        cute_gemm.matmul(input, other)


def test_the_reference_sums_in_fp32_and_rounds_once():
    ones = torch.ones(4096, dtype=torch.bfloat16)  # bf16 sums would stop at 256
    result = cute_gemm.reference.matmul(ones[None], ones[:, None])
    assert (result.item(), result.dtype) == (4096, torch.bfloat16)


def test_importing_the_packages_does_not_import_torch():
    script = "import sys, cute_gemm, tuner.job; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
