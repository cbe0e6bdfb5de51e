"""A config as one CUDA file that needs nothing from this project."""

import re
import shlex
from pathlib import Path

from cute_gemm.families import FAMILIES, Config
from cute_gemm.problem import Form
from cute_gemm.runtime.compiler import CUTLASS_HEADERS, TEMPLATES
from cute_gemm.runtime.gpu import Gpu


def standalone_source(config: Config, form: Form, gpu: Gpu, file_name: str) -> str:
    family = FAMILIES[config.family]
    assert family.launcher
    path = Path(file_name)
    # -arch=sm_90a would also make a plain sm_90 pass, which has no wgmma.
    target = f"-gencode=arch={gpu.target.replace('sm', 'compute')},code={gpu.target}"
    command = ["nvcc", "-std=c++17", "-O3", target, "--expt-relaxed-constexpr", f"-I{CUTLASS_HEADERS}"]
    # Without -Bsymbolic, a program's second export would call the kernel of its first.
    command += [
        "-shared",
        "-Xcompiler",
        "-fPIC",
        "-Xlinker",
        "-Bsymbolic",
        f"./{path.name}",
        "-o",
        f"lib{path.stem}.so",
    ]
    comment = re.sub(r"[\x00-\x1f\\]", "?", shlex.join(command))  # a file's name must not end the comment
    return (
        f"// {config.name}, {form.dtype}, {form.layout}. Build with:\n//   {comment}\n"
        "// Any CUTLASS 4.2 include folder will do. Call launch_gemm, near the end of this file.\n\n"
        "#ifndef NDEBUG\n#define NDEBUG  // an assert in CUTLASS is a call, which has ptxas serialise wgmma\n#endif\n\n"
        + _inlined(f"{family.source(config, form, gpu)}\n{family.launcher(config, form)}", set())
    )


def _inlined(source: str, seen: set[str]) -> str:
    def header(match: re.Match[str]) -> str:
        if match[1] in seen:
            return ""
        seen.add(match[1])
        text = (TEMPLATES / match[1]).read_text(encoding="utf-8").replace("#pragma once\n", "")
        return _inlined(text, seen) + "\n"

    return re.sub(r'^#include "(.+)"\n', header, source, flags=re.MULTILINE)
