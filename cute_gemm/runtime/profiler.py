"""Where Nsight Compute is, and whether it may read the GPU's counters."""

import os
import shutil
from pathlib import Path

MISSING = "Nsight Compute (ncu) is not on the PATH or in the CUDA toolkit"
FORBIDDEN = "the driver forbids this user to read the GPU's counters (ERR_NVGPUCTRPERM)"
DRIVER_PARAMETERS = Path("/proc/driver/nvidia/params")


def find_tool(name: str) -> str | None:
    """A program of the CUDA toolkit, whose folder is often not on the PATH."""
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "bin"
    return shutil.which(name) or shutil.which(name, path=toolkit)


def counters_need_root() -> bool:
    return DRIVER_PARAMETERS.exists() and "RmProfilingAdminOnly: 1" in DRIVER_PARAMETERS.read_text()
