import gc
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest
import torch
from cuda.bindings import driver

import cute_gemm
from cute_gemm import Problem, winners
from cute_gemm.families import default_config
from cute_gemm.gemm import Prepared, load_gemm
from cute_gemm.ops import eager
from cute_gemm.ops.geometry import call_of
from cute_gemm.ops.tensors import launch
from cute_gemm.problem import LAYOUTS, Form
from cute_gemm.runtime.driver import read_gpu
from tests.operands import cases_in_form, check, expected, whole_numbers
from tests.samples import CLASSIC, FORMED, HALF_SUMS, LARGE, NAMES, SHAPES, SPLIT, TINY, runnable

gpu = pytest.mark.gpu
each_family = pytest.mark.parametrize("name", [CLASSIC, LARGE, TINY])


@gpu
@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, dtype) for name in NAMES for dtype in ("fp16", "bf16")] + [(n, "fp16") for n in HALF_SUMS],
)
def test_every_config_agrees_with_torch_matmul(name, dtype):
    config = runnable(name)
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
@pytest.mark.parametrize("layout", LAYOUTS[1:])
@pytest.mark.parametrize("name", [*NAMES[::3], TINY])
def test_a_named_config_takes_every_layout(name, layout):
    for a, b, _, _ in cases_in_form(runnable(name), Form(layout=layout), "cuda"):
        assert torch.equal(cute_gemm.matmul(a, b.mT, config=name), expected(a, b.mT))


@gpu
@pytest.mark.parametrize(("name", "form"), FORMED)
def test_every_form_is_exact_on_odd_sizes_and_batches(name, form):
    gemm, alpha = load_gemm(runnable(name), form, 0), 1 if form.addend == "none" else 2
    for a, b, c, addend in cases_in_form(gemm.config, form, "cuda"):
        prepared = Prepared(gemm, call_of(a, b.mT, c, addend, scaled=alpha != 1))
        launch(prepared, a.data_ptr(), b.data_ptr(), c, 0 if addend is None else addend.data_ptr(), 0, alpha, -0.5)
        assert torch.equal(c, expected(a, b.mT, addend, alpha, -0.5)), c.shape


@gpu
@pytest.mark.parametrize(
    "shape", [(1, 4096, 512), (3000, 256, 256), (8, 128, 2880), (130, 136, 20_000), (700, 50_257, 768)]
)
def test_it_needs_no_config(shape):
    m, n, k = shape
    a, w = whole_numbers(m, k, dtype=torch.bfloat16), whole_numbers(n, k, dtype=torch.bfloat16)
    assert torch.equal(cute_gemm.matmul(a, w.T), expected(a, w.T))


@gpu
@pytest.mark.parametrize("shape", [(64, 64, 64), (33, 35, 37)])
def test_a_batch_takes_no_more_launches_than_one_item(shape):
    def launches(*batch):
        m, n, k = shape
        a, b = whole_numbers(*batch, m, k), whole_numbers(*batch[-1:], k, n)
        graph = torch.cuda.CUDAGraph(keep_graph=True)
        with torch.cuda.graph(graph):
            cute_gemm.matmul(a, b)
        return driver.cuGraphGetNodes(graph.raw_cuda_graph())[2]

    assert launches() == launches(500) == launches(7, 9) == 1 + (shape[0] % 8 > 0)


@gpu
def test_new_tensors_at_new_addresses_cost_no_memory_that_stays():
    a, w, kept = whole_numbers(2000, 64, 64), whole_numbers(41, 64), []
    right = expected(a, w.T)
    tracemalloc.start()
    for half in (range(1000), range(1000, 2000)):
        assert torch.equal(torch.stack([cute_gemm.linear(a[i], w) for i in half]), right[half.start : half.stop])
        gc.collect()
        kept.append((tracemalloc.get_traced_memory()[0], torch.cuda.memory_allocated()))
    tracemalloc.stop()
    assert kept[1][0] - kept[0][0] < 10_000  # under 10 bytes a call
    assert kept[1][1] == kept[0][1]


@gpu
def test_threads_on_their_own_streams_share_no_arguments_and_no_workspace():
    a, w = whole_numbers(4, 200, 40, 4099), whole_numbers(41, 4099)

    def work(items):
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            results = torch.stack([cute_gemm.linear(item, w) for item in items])
        stream.synchronize()
        return results

    torch.cuda.synchronize()
    with ThreadPoolExecutor(4) as threads:
        assert torch.equal(torch.stack(list(threads.map(work, a))), expected(a, w.T))


@gpu
def test_it_runs_on_the_tensors_device():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    a, w = (whole_numbers(rows, 67, device="cuda:1") for rows in (300, 40))
    for _ in range(2):
        assert torch.equal(cute_gemm.linear(a, w), expected(a, w.T))
    assert torch.cuda.current_device() == 0


@gpu
def test_a_stored_winner_runs_from_the_next_call_on():
    a, w, ran = whole_numbers(72, 88), whole_numbers(56, 88), []
    problem, gpu = Problem(72, 56, 88), read_gpu(0)
    with patch.object(eager, "load_gemm", lambda config, *rest: ran.append(config) or load_gemm(config, *rest)):
        cute_gemm.linear(a, w)
        winners.store(problem, gpu, runnable(CLASSIC))
        assert torch.equal(cute_gemm.linear(a, w), expected(a, w.T))
    assert ran == [default_config(problem, gpu), runnable(CLASSIC)]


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


def test_importing_the_packages_does_not_import_torch():
    script = "import sys, cute_gemm, tuner.job; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_importing_the_kernels_leaves_a_programs_help_to_it():
    script = "import sys, cute_gemm.families; print(sys.argv[1:])"
    assert subprocess.check_output([sys.executable, "-c", script, "--help"], text=True) == "['--help']\n"


@gpu
def test_a_prefetch_meets_a_transposed_operand_narrower_than_its_box():
    a, b = whole_numbers(64, 58_944), whole_numbers(64, 32)
    config = runnable("hopper_64x64x64_single_s8_B3M3S3_c2x1x1_k1_b8_pdl2")
    assert torch.equal(cute_gemm.matmul(a.T, b, config=config), expected(a.T, b))
