import os
import subprocess
import sys

import pytest

from cute_gemm.errors import CompileError, UsageError
from cute_gemm.families import parse_config
from cute_gemm.gemm import build
from cute_gemm.problem import Form
from cute_gemm.runtime.cache import compile_cached
from cute_gemm.runtime.gpu import Gpu
from tests.samples import CLASSIC

SOURCE = 'extern "C" __global__ void gemm(int* out) { *out = 7; }'


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CUTE_GEMM_CACHE", str(tmp_path))
    return tmp_path


def test_every_parameter_changes_the_machine_code():
    changes = [("", ""), ("aB3", "aB1"), ("bB3M3", "bB3M4"), ("cB2M3S3", "cB2M3S4"), ("s3", "s4"), ("p32x32", "p32x16")]
    changes += [("cB2M3S3", "cB2M3S3_fp16sums"), ("w2x2", "w2x4"), ("128x128", "64x128")]
    names = [CLASSIC.replace(old, new) for old, new in changes]
    cubins = {build(parse_config(name), Form(), Gpu.typical("sm_90"), precompile_headers=True).cubin for name in names}
    assert len(cubins) == len(names)


def test_an_invalid_config_is_refused_before_compiling(cache):
    with pytest.raises(UsageError, match="stages must be"):
        build(parse_config(CLASSIC.replace("s3", "s9")), Form(), Gpu.typical("sm_90"))
    assert not list(cache.iterdir())


def test_a_compile_error_leads_with_the_compilers_complaint(cache):
    with pytest.raises(CompileError, match=r'^gemm.cu\(1\): error: identifier "nothing" is undefined'):
        compile_cached(SOURCE.replace("7", "nothing"), "sm_90")


def test_a_second_build_comes_from_the_cache_unless_the_architecture_differs(cache):
    first, second, other = (compile_cached(SOURCE, arch) for arch in ("sm_90", "sm_90", "sm_80"))
    assert (second.cubin, second.registers, second.compile_seconds) == (first.cubin, first.registers, None)
    assert other.compile_seconds is not None


@pytest.mark.parametrize("damage", [lambda data: data[:-30], lambda data: data.replace(b"ELF", b"ELK"), lambda _: b""])
def test_a_damaged_entry_is_rebuilt(cache, damage):
    first = compile_cached(SOURCE, "sm_90")
    (entry,) = cache.rglob("*.zip")
    entry.write_bytes(damage(entry.read_bytes()))
    assert compile_cached(SOURCE, "sm_90").cubin == first.cubin
    assert compile_cached(SOURCE, "sm_90").compile_seconds is None


def test_processes_that_build_the_same_kernels_at_once_agree(cache):
    script = (
        "import hashlib; from cute_gemm.runtime.cache import compile_cached\n"
        "for i in range(6):\n"
        f"  print(hashlib.md5(compile_cached({SOURCE!r}.replace('7', str(i)), 'sm_90').cubin).digest())"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    processes = [
        subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, env=environment) for _ in "123"
    ]
    outputs = {process.communicate()[0] for process in processes}
    assert [process.returncode for process in processes] == [0, 0, 0]
    assert len(outputs) == 1
    assert sorted(path.suffix for path in cache.rglob("*.*")) == [".zip"] * 6
