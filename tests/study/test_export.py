import ctypes
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

import cute_gemm
from cute_gemm import Problem
from cute_gemm.runtime.profiler import find_tool
from tests.host import compile_for_host
from tests.samples import CLASSIC, HALF_SUMS, LARGE, SPLIT, TINY, runnable
from tuner.measure.check import random_operands

REORDERED = "multistage_128x128x64_w2x2_s3_p32x2.4.2.4:1.8.32.2x16_aB3M3S3_bB3M3S3_cdirect"
needs_nvcc = pytest.mark.skipif(not find_tool("nvcc"), reason="needs nvcc")


def build_as_its_first_lines_say(command, folder, options, *more_flags):
    command.text(f"export {options} -o '{folder}/my gemm.cu'")
    build = shlex.split((folder / "my gemm.cu").read_text().splitlines()[1].removeprefix("//"))
    path = f"{Path(find_tool('nvcc')).parent}{os.pathsep}{os.environ['PATH']}"
    log = subprocess.check_output(
        [*build, *more_flags], cwd=folder, env=os.environ | {"PATH": path}, stderr=subprocess.STDOUT, text=True
    )
    assert "serialized" not in log
    return folder / "libmy gemm.so"


@needs_nvcc
@pytest.mark.parametrize(("name", "conversions"), [(CLASSIC, 64), (HALF_SUMS[0], 0)])
def test_an_export_builds_alone_and_converts_only_fp32_sums(command, tmp_path, name, conversions):
    library = build_as_its_first_lines_say(command, tmp_path, name, "--keep")
    assert ctypes.CDLL(library).launch_gemm(None, None, None, 8, 4, 8, None) == 1  # N = 4 is an invalid value
    assert (tmp_path / "my gemm.ptx").read_text().count("cvt.rn.f16x2.f32") == conversions  # 128 sums, two at a time


@needs_nvcc
@pytest.mark.parametrize("name", [SPLIT, TINY])
def test_every_family_exports_a_file_that_builds_alone(command, tmp_path, name):
    library = build_as_its_first_lines_say(command, tmp_path, f"{name} --arch sm_90")
    assert ctypes.CDLL(library).launch_gemm(None, None, None, 8, 4, 8, None) == 1
    both = ":".join(str(shutil.copy(library, tmp_path / file)) for file in ("first.so", "second.so"))
    loader = {"LD_PRELOAD": both, "LD_BIND_NOW": "1", "LD_DEBUG": "bindings"}
    bindings = subprocess.check_output([shutil.which("true")], env=loader, stderr=subprocess.STDOUT, text=True)
    assert "second.so" in bindings
    assert not re.search(r"second\.so .* to .*first\.so", bindings)


@pytest.mark.gpu
@needs_nvcc
@pytest.mark.parametrize(
    ("name", "dtype", "layout"),
    [
        (REORDERED, "bf16", "NN"),
        (LARGE, "bf16", "TN"),
        (LARGE, "fp16", "NT"),
        (SPLIT, "fp16", "TT"),
        (TINY, "fp16", "TN"),
    ],
)
def test_an_export_gives_the_librarys_result_bit_for_bit(command, tmp_path, name, dtype, layout):
    runnable(name)
    launch = ctypes.CDLL(
        build_as_its_first_lines_say(command, tmp_path, f"{name} --dtype {dtype} --layout {layout}")
    ).launch_gemm
    a, w = random_operands(Problem(30_008, 264, 200, dtype, layout), torch.Generator("cuda"))
    out = a.new_full((30_008, 264), torch.nan)
    assert launch(*(ctypes.c_void_p(tensor.data_ptr()) for tensor in (a, w, out)), 30_008, 264, 200, None) == 0
    assert torch.equal(out, cute_gemm.matmul(a, w.T, config=name))


def test_a_files_name_stays_inside_its_comment(command, tmp_path):
    command.text(f"export {CLASSIC} -o '{tmp_path}/a\n#error b\\'")
    assert "\n#error" not in next(tmp_path.iterdir()).read_text()


def test_a_config_that_cannot_run_is_not_exported(command, tmp_path):
    assert "only for fp16" in command.refusal(f"export {HALF_SUMS[0]} --dtype bf16 -o {tmp_path}/gemm.cu")
    assert not list(tmp_path.iterdir())


def test_the_printed_cpp_compiles_and_means_what_the_commands_say(command, tmp_path):
    source = f"""
        #include <cute/tensor.hpp>
        {command.text(f"export {CLASSIC} --cute --dtype bf16")}
        static_assert(size(TiledMma{{}}) == 128 && cosize(SmemLayoutA{{}}) == 128 * 32 * 3);
        constexpr {command.json("swizzle --cols 32")["cpp"]}
        static_assert(smem_layout(2, 0) == 64 + 8);
        constexpr {command.json("mma --permutation '(2,4,2,4):(1,8,32,2)'")["cpp"]}
        static_assert(tile_size<1>(tiled_mma) == 64);
    """
    assert compile_for_host(source, tmp_path / "declarations.o", "-c").exists()


def test_an_nf4_kernel_is_refused(command):
    assert "not those of nf4gemv" in command.refusal("export nf4gemv_1x32x2048_s3_B3M3S3")
