"""What split K and dependent launch could break: equal bits from run to run, and the order of a stream."""

import pytest
import torch

import cute_gemm
from cute_gemm.families import FAMILIES, parse_config
from cute_gemm.gemm import Gemm, build
from cute_gemm.problem import Form
from cute_gemm.runtime.compiler import compile_source
from cute_gemm.runtime.driver import read_gpu
from tests.samples import HOPPER_NAMES, SPLIT, TINY, TINY_NAMES, runnable
from tuner.measure.rig import product_of

pytestmark = pytest.mark.gpu
DEPENDENT = [name for name in HOPPER_NAMES + TINY_NAMES if "_pdl" in name]
SIDE, LINKS = 520, 24


def loaded(name):
    config = runnable(name)
    return product_of(Gemm(config, Form(), build(config, Form(), read_gpu(0), precompile_headers=True), 0))


def chain_is_right(product, role):
    """Each link shuffles the last one's result, exactly, into the buffer that the last one reads."""
    order = torch.randperm(SIDE, device="cuda")
    shuffle = torch.eye(SIDE, device="cuda", dtype=torch.float16)[order]
    buffers = [torch.empty_like(shuffle) for _ in range(2)]
    graph = torch.cuda.CUDAGraph()  # launched from Python, each kernel would end before the next is sent
    with torch.cuda.graph(graph):
        for link in range(LINKS):
            source, target = buffers[link % 2], buffers[1 - link % 2]
            product(*((source, shuffle) if role == "A" else (shuffle, source)), target)
    expected = buffers[0].normal_().clone()
    buffers[1].fill_(torch.nan)
    graph.replay()
    for _ in range(LINKS):
        expected = expected[:, order] if role == "A" else expected.T[order]
    return torch.equal(buffers[0], expected)


@pytest.mark.parametrize("role", "AB")
@pytest.mark.parametrize("name", DEPENDENT)
def test_a_dependent_launch_reads_what_the_one_before_wrote(name, role):
    assert chain_is_right(loaded(name), role)


@pytest.mark.parametrize("name", [SPLIT, TINY])
def test_without_the_wait_the_chain_goes_wrong(name):
    config, gpu = runnable(name), read_gpu(0)
    no_wait = '#include "dependent_launch.cuh"\n#define wait_for_previous_kernel()\n'
    binary = compile_source(no_wait + FAMILIES[config.family].source(config, Form(), gpu), gpu.target)
    product = product_of(Gemm(config, Form(), binary, 0))
    assert not all(chain_is_right(product, "B") for _ in range(5))


@pytest.mark.parametrize("name", [name for name in HOPPER_NAMES + TINY_NAMES if parse_config(name).knobs["split"] > 1])
def test_a_split_k_gives_the_same_bits_on_every_run_and_stream(name):
    product = loaded(name)
    a, w = (torch.randn(rows, 16_392, device="cuda", dtype=torch.float16) for rows in (100, 264))
    results, streams = a.new_empty(12, 100, 264), [torch.cuda.Stream() for _ in range(3)]
    torch.cuda.synchronize()
    for run, result in enumerate(results):
        with torch.cuda.stream(streams[run % 3]):
            product(a, w, result)
    torch.cuda.synchronize()
    assert (results == results[0]).all()


def test_a_torch_kernel_on_either_side_keeps_its_place():
    runnable(SPLIT)
    a, eye = torch.zeros(SIDE, SIDE, device="cuda").half(), torch.eye(SIDE, device="cuda").half()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(LINKS):
            torch.add(cute_gemm.matmul(a, eye.T, config=SPLIT), 1, out=a)
    graph.replay()
    assert (a == LINKS).all()
