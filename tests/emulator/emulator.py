"""Runs a config's real source, with its real launch arguments, on the CPU."""

import ctypes
import shutil
import tempfile
from pathlib import Path

import numpy as np

from cute_gemm.families import FAMILIES
from cute_gemm.ops.tensors import as_matrix
from cute_gemm.runtime.compiler import TEMPLATES
from cute_gemm.runtime.gpu import Gpu
from tests.host import compile_for_host

HERE = Path(__file__).parent
# Hidden symbols keep each library's machine its own. CUTLASS names GPU intrinsics in templates
# that are never instantiated, which only -fpermissive allows.
FLAGS = ("-O1", "-fpermissive", "-fPIC", "-fno-strict-aliasing", "-fvisibility=hidden", f"-I{HERE}")
ENTRY = """
extern "C" __attribute__((visibility("default"))) machine::Outcome emulate(machine::Launch const* launch) {
  return machine::run(cute_gemm::gemm, *launch);
}
"""
RESIDENT_BLOCKS = 2  # few, so that blocks loop over tiles


class KernelFaultError(AssertionError):
    pass


class Outcome(ctypes.Structure):
    _fields_ = (("fault", ctypes.c_char_p), ("trace", ctypes.POINTER(ctypes.c_int)), ("length", ctypes.c_int64))


class Emulator:
    def __init__(self, folder):
        self.folder = folder
        compile_for_host((HERE / "shim.hpp").read_text(), folder / "shim.hpp.gch", *FLAGS, language="c++-header")

    def build(self, config, dtype, planted=None):
        """`planted` is an (old, new) edit, made to a copy of the templates and the source."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        shutil.copytree(TEMPLATES, folder, dirs_exist_ok=True)
        (folder / "gemm.cu").write_text(FAMILIES[config.family].source(config, dtype, Gpu.typical("sm_90")))
        if planted:
            old, new = planted
            (path,) = [path for path in folder.iterdir() if old in path.read_text()]
            path.write_text(path.read_text().replace(old, new))
        flags = (*FLAGS, "-shared", "-iquote", folder, "-iquote", self.folder, "-include", "shim.hpp")
        return EmulatedKernel(config, compile_for_host(f'#include "gemm.cu"\n{ENTRY}', folder / "gemm.so", *flags))


class EmulatedKernel:
    def __init__(self, config, library):
        self.config = config
        self.emulate = ctypes.CDLL(library).emulate
        self.emulate.restype = Outcome

    def __call__(self, a, b, c):
        """Returns the shared-memory accesses as rows of (thread, kind, bytes, address)."""
        config = self.config
        launch = FAMILIES[config.family].launch(config, as_matrix(a), as_matrix(b), as_matrix(c), RESIDENT_BLOCKS)
        regions = np.array([(t.data_ptr(), len(t), 2 * t.shape[1], 2 * t.stride(0), t is c) for t in (a, b, c)])
        fields = (ctypes.addressof(launch.arguments), regions.ctypes.data, len(regions), launch.blocks)
        outcome = self.emulate((ctypes.c_int64 * 6)(*fields, config.threads, config.shared_bytes))
        if outcome.fault:
            raise KernelFaultError(outcome.fault.decode())
        return np.ctypeslib.as_array(outcome.trace, (outcome.length, 4)).copy()
