"""Can kernels run here, and if not, what is the remedy?"""

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass

from cute_gemm.errors import SetupError
from cute_gemm.families import FAMILIES, default_config
from cute_gemm.problem import Problem
from cute_gemm.runtime import compiler, driver, profiler
from cute_gemm.runtime.cache import cache_folder
from cute_gemm.runtime.gpu import Gpu

PROBLEM = Problem(200, 136, 72)
TORCH_REMEDY = "install a CUDA 13 build: pip install --force-reinstall 'torch>=2.11'"


@dataclass(frozen=True)
class Finding:
    check: str
    status: str  # ok, fault, note (kernels run all the same) or skipped
    detail: str
    remedy: str = ""


def _driver() -> str:
    if reason := driver.why_no_driver():
        raise SetupError(reason)
    return f"supports CUDA {driver.cuda_version_text(driver.driver_version() or 0)}"


def _gpu() -> str:
    gpu = driver.read_gpu(0)
    if gpu.capability < 80:
        raise SetupError(f"{gpu.name} is {gpu.arch}")
    return f"{gpu.name}, {gpu.arch}, {gpu.sms} SMs"


def _torch() -> str:
    import torch

    if torch.version.hip:
        raise SetupError(f"{torch.__version__} is a ROCm build, for AMD GPUs")
    if not torch.version.cuda:
        raise SetupError(f"{torch.__version__} is a CPU-only build")
    return f"{torch.__version__}, for CUDA {torch.version.cuda}"


def _nvrtc() -> str:
    found = compiler.versions()["NVRTC"]
    if not found.startswith("13."):
        raise SetupError(f"version {found} was loaded")
    return found


def _headers() -> str:
    wanted = ("multistage.cuh", "cute/layout.hpp", "cuda_fp16.h", "cuda/std/type_traits")
    for header in wanted:
        if not any((folder / header).exists() for folder in compiler.include_folders()):
            raise SetupError(f"{header} is missing")
    return f"CUTLASS {compiler.versions()['nvidia-cutlass']}, the CUDA runtime's and CCCL's"


def _cache() -> str:
    cache_folder().mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=cache_folder()).close()
    return str(cache_folder())


def _profiler() -> str:
    ncu = profiler.find_tool("ncu")
    if ncu is None:
        raise SetupError(profiler.MISSING)
    if profiler.counters_need_root() and os.geteuid() != 0:
        raise SetupError(profiler.FORBIDDEN)
    return ncu


def _build() -> str:
    gpu = Gpu.typical(driver.DEFAULT_ARCH)
    config = default_config(PROBLEM, gpu)
    binary = compiler.compile_source(FAMILIES[config.family].source(config, PROBLEM.form, gpu), gpu.target)
    return f"one kernel for {gpu.arch} in {binary.compile_seconds:.1f} s"


def _run() -> str:
    import torch

    from cute_gemm import matmul, reference

    # Sums of small whole numbers are exact, so the two must be equal.
    a, w = (torch.randint(-3, 4, (rows, PROBLEM.k), dtype=torch.float16) for rows in (PROBLEM.m, PROBLEM.n))
    if not torch.equal(matmul(a.cuda(), w.cuda().T).cpu(), reference.matmul(a, w.T)):
        raise SetupError("the kernel ran, and its result is wrong")
    return f"{PROBLEM} equals the reference"


# Name, check, the checks that it builds on, remedy.
CHECKS: tuple[tuple[str, Callable[[], str], tuple[str, ...], str], ...] = (
    ("driver", _driver, (), "install NVIDIA driver 580 or later; in a container, start it with --gpus all"),
    ("GPU", _gpu, ("driver",), "use a GPU of sm_80 or later, and look at nvidia-smi and CUDA_VISIBLE_DEVICES"),
    ("torch", _torch, (), TORCH_REMEDY),
    ("NVRTC", _nvrtc, (), compiler.INSTALL_TOOLKIT),
    ("headers", _headers, ("NVRTC",), compiler.INSTALL_TOOLKIT),
    ("cache", _cache, (), "set CUTE_GEMM_CACHE to a folder that you can write to"),
    (
        "profiler",
        _profiler,
        (),
        "only --counters needs it: install Nsight Compute, and run as root or load the driver with "
        "NVreg_RestrictProfilingToAdminUsers=0",
    ),
    ("build", _build, ("NVRTC", "headers"), compiler.INSTALL_TOOLKIT),
    (
        "run",
        _run,
        ("GPU", "torch", "cache", "build"),
        f"free the GPU if nvidia-smi shows it full or exclusive, or {TORCH_REMEDY}",
    ),
)


def diagnose() -> list[Finding]:
    findings: dict[str, Finding] = {}
    for name, check, needs, remedy in CHECKS:
        if lacking := [need for need in needs if findings[need].status != "ok"]:
            findings[name] = Finding(name, "skipped", f"needs {' and '.join(lacking)}")
            continue
        try:
            findings[name] = Finding(name, "ok", check())
        except Exception as error:  # a broken installation can raise anything, and each is a finding
            status = "note" if check is _profiler else "fault"
            findings[name] = Finding(name, status, str(error).partition("\n")[0], remedy)
    return list(findings.values())
