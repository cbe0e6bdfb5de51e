import re
import subprocess
import sys

import pytest

from cute_gemm.families import FAMILIES
from cute_gemm.gemm import build
from cute_gemm.runtime.driver import read_gpu
from cute_gemm.runtime.profiler import find_tool
from tests.fused import samples as fused
from tests.runtime.sanitized import kernels, run_fused
from tests.samples import LARGE, runnable
from tuner.worker import child_environment

OUR_KERNELS = ("gemm", "finish", "pad", "dequantize", "by_rows", "fft")
FUSED_FAMILIES = {name.partition("_")[0] for op, name, *_ in fused.KERNELS if FAMILIES[name.partition("_")[0]].op == op}
SANITIZER = find_tool("compute-sanitizer")
pytestmark = [
    pytest.mark.gpu,
    pytest.mark.sanitizer,
    pytest.mark.skipif(not SANITIZER, reason="needs compute-sanitizer"),
]


def sanitize(tool, *arguments):
    command = [SANITIZER, "--tool", tool, "--error-exitcode", "9", "--print-limit", "5"]
    command += [word for name in OUR_KERNELS for word in ("--kernel-name", f"kne={name}")]
    # The caching allocator would put a tensor inside a larger block, where an overrun goes unseen.
    environment = child_environment() | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    command += [sys.executable, "-m", "tests.runtime.sanitized", *arguments]
    return subprocess.run(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=600, check=False
    )


@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
@pytest.mark.parametrize("family", [family for family in FAMILIES if family not in FUSED_FAMILIES])
def test_every_family_is_clean_on_ragged_shapes(family, tool):
    for config, form in kernels(family):
        build(
            runnable(config.name, form), form, read_gpu(0), precompile_headers=True
        )  # far quicker outside the sanitizer
    assert_clean(sanitize(tool, family), len(kernels(family)))


@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_so_are_the_fused_functions(tool):
    runnable(LARGE)
    run_fused(None)  # which builds their kernels
    assert_clean(sanitize(tool, "fused"), len(fused.KERNELS))


def assert_clean(done, kernel_count):
    assert done.returncode == 0, done.stdout
    assert re.search(r"SUMMARY: 0 (errors|hazards)", done.stdout), done.stdout
    assert done.stdout.count("ran ") == kernel_count


@pytest.mark.parametrize(
    ("tool", "planted", "complaint"),
    [("memcheck", "overrun", "Invalid __global__ read"), ("racecheck", "race", "Race reported")],
)
def test_the_sanitizer_as_we_run_it_finds_a_planted_bug(tool, planted, complaint):
    done = sanitize(tool, "multistage", planted)
    assert done.returncode != 0
    assert complaint in done.stdout, done.stdout
