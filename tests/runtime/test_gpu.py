import pytest

from cute_gemm.call import Call
from cute_gemm.errors import CudaError, UsageError
from cute_gemm.families import parse_config
from cute_gemm.gemm import Gemm, Prepared, build, load_gemm
from cute_gemm.problem import Form, Problem
from cute_gemm.runtime.arguments import Entry
from cute_gemm.runtime.driver import read_gpu
from cute_gemm.runtime.gpu import Gpu
from cute_gemm.runtime.launch import Kernel
from tests.samples import CLASSIC, LARGE, NAMES, runnable


@pytest.mark.parametrize(
    ("threads", "registers", "shared_bytes", "blocks"),
    [
        (128, 255, 0, 2),
        (128, 168, 0, 3),
        (128, 169, 0, 2),
        (128, 32, 76_800, 3),
        (128, 32, 76_801, 2),
        (1024, 16, 0, 2),
    ],
)
def test_occupancy_follows_the_tightest_limit(threads, registers, shared_bytes, blocks):
    assert Gpu.typical("sm_90").resident_blocks(threads, registers, shared_bytes) == blocks


@pytest.mark.parametrize("text", ["sm_90", "SM90", "90", "9.0", "sm_90a"])
def test_an_architecture_is_read_in_its_usual_spellings(text):
    assert Gpu.typical(text).arch == "sm_90"


def test_an_unsupported_architecture_lists_the_supported():
    with pytest.raises(UsageError, match="sm_80, sm_86"):
        Gpu.typical("sm_75")


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
def test_predicted_occupancy_equals_the_drivers(name):
    config, gpu = runnable(name), read_gpu(0)
    binary = build(config, Form(), gpu, precompile_headers=True)
    predicted = gpu.resident_blocks(config.threads, binary.registers, config.shared_bytes)
    assert predicted == Gemm(config, Form(), binary, 0).kernels[0].blocks_per_sm


@pytest.mark.gpu
def test_a_launch_beyond_the_devices_limits_is_refused_by_name():
    cubin = build(parse_config(CLASSIC), Form(), read_gpu(0)).cubin
    with pytest.raises(CudaError, match="2,048 threads a block exceed"):
        Kernel(cubin, 0, Entry(2048, 0))
    with pytest.raises(CudaError, match="1,000,000 bytes of shared memory exceed"):
        Kernel(cubin, 0, Entry(128, 10**6))
    with pytest.raises(CudaError, match="blocks exceed"):
        Kernel(cubin, 0, Entry(128, 0)).launch_config((2**31, 1))


@pytest.mark.gpu
def test_a_cuda_error_names_the_config_and_the_problem():
    prepared = Prepared(load_gemm(runnable(LARGE), Form(), 0), Call.dense(Problem(4, 16, 8)))
    with pytest.raises(CudaError, match=f"{LARGE} on 4x16x8: CUDA_ERROR_INVALID_VALUE"):
        prepared(2, 2, 2, 0, 0, 0)  # addresses that no tensor map can have
