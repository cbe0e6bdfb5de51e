"""Compiled kernels on disk, shared between processes."""

import hashlib
import os
import shutil
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cute_gemm.runtime.compiler import Binary, compile_source, fingerprint

FORMAT = 1


def cache_folder() -> Path:
    if chosen := os.environ.get("CUTE_GEMM_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cute-gemm"


@contextmanager
def replaced(path: Path) -> Iterator[Path]:
    """A draft to write, which then takes the file's place at once: another process sees all of it or none."""
    path = path.resolve()  # a link stays one
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
    try:
        yield draft
        with suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def cached(source: str, arch: str) -> Binary | None:
    """None if the entry is absent or damaged: a zip carries checksums."""
    try:
        with zipfile.ZipFile(_entry(source, arch)) as archive:
            return Binary(archive.read("gemm.cubin"), archive.read("ptxas.log").decode(), compile_seconds=None)
    except Exception:  # a damaged header can also name a compression, a password or a version that is not there
        return None


def compile_cached(source: str, arch: str, *, precompile_headers: bool = False) -> Binary:
    if binary := cached(source, arch):
        return binary
    binary = compile_source(source, arch, precompile_headers=precompile_headers)
    with replaced(_entry(source, arch)) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, content in (("gemm.cu", source), ("gemm.cubin", binary.cubin), ("ptxas.log", binary.log)):
            archive.writestr(name, content)
    return binary


def _entry(source: str, arch: str) -> Path:
    key = hashlib.sha256(f"{fingerprint()} {arch} {source}".encode()).hexdigest()[:32]
    return cache_folder() / f"kernels-v{FORMAT}" / f"{key}.zip"
