"""What a measurement was made with."""

import platform
import re
from importlib.metadata import version

from cute_gemm.runtime import compiler
from cute_gemm.runtime.driver import cuda_version_text, driver_version
from cute_gemm.runtime.gpu import Gpu


def card_slug(gpu: Gpu) -> str:
    return re.sub("[^a-z0-9]+", "-", gpu.name.lower()).removeprefix("nvidia-").strip("-")


def software_versions(*, measured: bool) -> dict[str, str]:
    versions = {"Python": platform.python_version(), **compiler.versions(), "optuna": version("optuna")}
    if measured:
        versions |= {"torch": version("torch"), "driver for CUDA": cuda_version_text(driver_version() or 0)}
    return versions


def versions_text(versions: dict[str, str]) -> str:
    return ", ".join(f"{name} {number}" for name, number in versions.items())


def identity_parts(gpu: Gpu, versions: dict[str, str]) -> list[object]:
    """All that a config's time and cuBLAS's depend on, with the code that turns a config's name into a kernel."""
    libraries = {name: number for name, number in versions.items() if name not in ("Python", "optuna")}
    package = compiler.TEMPLATES.parent
    modules = sorted(path for folder in ("families", "layout") for path in (package / folder).rglob("*.py"))
    return [gpu.model, libraries, compiler.fingerprint(), *(path.read_bytes() for path in modules)]
