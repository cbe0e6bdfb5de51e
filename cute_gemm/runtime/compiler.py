"""C++ to cubin with NVRTC. Needs neither nvcc nor a driver."""

import hashlib
import re
import tempfile
import time
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path

from cuda.bindings import nvrtc
from cuda.pathfinder import find_nvidia_header_directory

from cute_gemm.cutlass import source_path
from cute_gemm.errors import CompileError, SetupError
from cute_gemm.runtime.arguments import ENTRY
from cute_gemm.runtime.atoms import with_its_atoms_only

TEMPLATES = Path(__file__).parent.parent / "templates"
CUTLASS_HEADERS = Path(source_path) / "include"
OPTIONS = (
    *("-std=c++17", "-default-device", "-DNDEBUG", "--ptxas-options=-v"),
    "--no-cache",  # a hit in the driver's own cache would skip ptxas and its report
    "-D_CCCL_META_UNROLL_LIMIT=4",  # at its default of 16, libcu++'s type lists take a third of a compile
)
INSTALL_TOOLKIT = (
    "pip install 'cuda-toolkit[nvrtc,cudart,crt]==13.*' 'nvidia-cuda-cccl==13.0.*' nvidia-cutlass==4.2.0.0"
)
PCH_HEAP_BYTES = 1 << 30  # the default is too small for CuTe


@dataclass(frozen=True)
class Binary:
    cubin: bytes
    log: str
    compile_seconds: float | None  # None if it came from the cache

    @property
    def registers(self) -> int:
        return int(re.findall(rf"entry function '{ENTRY}'.*?Used (\d+) registers", self.log, re.DOTALL)[0])

    @property
    def spill_bytes(self) -> int:
        return sum(map(int, re.findall(r"(\d+) bytes spill stores", self.log)))


@cache
def include_folders() -> tuple[Path, ...]:
    folders = [TEMPLATES, CUTLASS_HEADERS]
    for library in ("cudart", "cccl"):
        folder = find_nvidia_header_directory(library)
        if folder is None:
            raise SetupError(f"no {library} headers found; run: {INSTALL_TOOLKIT}")
        folders.append(Path(folder))
    return (*folders, folders[-1].parent)  # CUTLASS includes <cccl/cuda/std/...>


@cache
def versions() -> dict[str, str]:
    _, major, minor = nvrtc.nvrtcVersion()
    return {"NVRTC": f"{major}.{minor}", "nvidia-cutlass": version("nvidia-cutlass")}


@cache
def fingerprint() -> str:
    """A digest of everything but the generated source that decides what a kernel is."""
    templates = [path.read_text(encoding="utf-8") for path in sorted(TEMPLATES.glob("*.cuh"))]
    return hashlib.sha256(repr((templates, OPTIONS, versions())).encode()).hexdigest()


@cache
def _header_folder() -> tempfile.TemporaryDirectory[str]:
    """Precompiled headers are valid only in the process that made them, so they go when it ends."""
    nvrtc.nvrtcSetPCHHeapSize(PCH_HEAP_BYTES)
    return tempfile.TemporaryDirectory(prefix="cute-gemm-pch-")


def compile_source(source: str, arch: str, *, precompile_headers: bool = False) -> Binary:
    """`precompile_headers` slows a process's first kernel and speeds up all later ones."""
    options = [*OPTIONS, f"-arch={arch}", *(f"-I{folder}" for folder in include_folders())]
    if precompile_headers:
        options += ["-pch", f"--pch-dir={_header_folder().name}"]
    start = time.perf_counter()
    text = with_its_atoms_only(source, CUTLASS_HEADERS)
    _, program = nvrtc.nvrtcCreateProgram(text.encode(), b"gemm.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        log_buffer = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log_buffer)
        log = log_buffer.rstrip(b"\0").decode(errors="replace")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            first_error = next((line for line in log.splitlines() if "error" in line), status.name)
            raise CompileError(f"{first_error.strip()}\n{log}")
        # ptxas calls it mere information, but a serialised wgmma is two or three times slower.
        if serialised := re.search(r"\(C75[0-9]{2}\).*", log):
            raise CompileError(f"{serialised[0]}\n{log}")
        cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    return Binary(bytes(cubin), log, time.perf_counter() - start)
