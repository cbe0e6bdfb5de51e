"""Building C++ for this machine's CPU."""

import shutil
import subprocess

import pytest

from cute_gemm.runtime.compiler import include_folders


def compile_for_host(source, output, *flags, language="c++"):
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    source_file = output.with_suffix(".cpp")
    source_file.write_text(source)
    includes = [f"-I{folder}" for folder in include_folders()]
    command = ["g++", "-std=c++17", "-w", *map(str, flags), *includes, "-x", language, source_file, "-o", output]
    built = subprocess.run(command, text=True, capture_output=True, check=False)
    assert built.returncode == 0, built.stderr[:4000]
    return output
