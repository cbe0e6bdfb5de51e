"""Runs a config's real source, with its real launch arguments, on the CPU."""

import ctypes
import shutil
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from cute_gemm.families import FAMILIES
from cute_gemm.ops.tensors import as_matrix
from cute_gemm.runtime.compiler import TEMPLATES
from cute_gemm.runtime.gpu import Gpu
from cute_gemm.runtime.launch import Operands
from cute_gemm.runtime.tensor_map import TensorMap
from tests.host import compile_for_host

HERE = Path(__file__).parent
# Hidden symbols keep each library's machine its own. CUTLASS names GPU intrinsics in templates
# that are never instantiated, which only -fpermissive allows.
FLAGS = ("-O1", "-fpermissive", "-fPIC", "-fno-strict-aliasing", "-fvisibility=hidden", f"-I{HERE}")
ENTRY = """
extern "C" __attribute__((visibility("default"))) machine::Outcome emulate_{0}(machine::Launch const* launch) {{
  return machine::run(cute_gemm::{0}, *launch);
}}
"""
# Nothing but instruction wrappers, for which sm90.hpp stands in.
REPLACED_HEADERS = (
    "dependent_launch.cuh",
    "cute/arch/cluster_sm90.hpp",
    "cute/arch/copy_sm90.hpp",
    "cute/arch/mma_sm90_gmma.hpp",
    "cutlass/arch/barrier.h",
    "cutlass/arch/reg_reconfig.h",
)
RESIDENT_CLUSTERS = 2  # few, so that blocks loop over tiles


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
        for header in REPLACED_HEADERS:
            (folder / header).parent.mkdir(parents=True, exist_ok=True)
            (folder / header).write_text("")
        source = '#include "gemm.cu"\n' + "".join(ENTRY.format(entry.name) for entry in config.entries)
        flags = (f"-I{folder}", *FLAGS, "-shared", "-iquote", self.folder, "-include", "shim.hpp")
        return EmulatedKernel(config, compile_for_host(source, folder / "gemm.so", *flags))


def plain_tensor_map(data, stride, shape, box):
    """`TmaDescriptor` of sm90.hpp."""
    return TensorMap(data, stride, *shape, *box)


class EmulatedKernel:
    def __init__(self, config, library):
        self.config, self.library = config, ctypes.CDLL(library)

    def __call__(self, a, b, c):
        """Returns the shared-memory accesses as rows of (thread, kind, bytes, address)."""
        config = self.config
        workspace = torch.full((1, 8 + config.workspace_bytes(*c.shape) // 2), torch.nan, dtype=c.dtype)
        operands, capacity = Operands(*map(as_matrix, (a, b, c))), RESIDENT_CLUSTERS * config.entries[0].cluster
        with patch("cute_gemm.families.hopper.grid.tensor_map", plain_tensor_map):
            launch = FAMILIES[config.family].launch(config, operands, workspace.data_ptr(), capacity)
        rights = ((a, 1, 0), (b, 1, 0), (c, 0, 1), (workspace[:, :-8], 1, 1))
        regions = np.array([(t.data_ptr(), len(t), 2 * t.shape[1], 2 * t.stride(0), *may) for t, *may in rights])
        traces = []
        for entry, grid in zip(config.entries, launch.grids, strict=True):
            emulate = self.library[f"emulate_{entry.name}"]
            emulate.restype = Outcome
            fields = (ctypes.addressof(launch.arguments), regions.ctypes.data, len(regions), *grid, entry.threads)
            outcome = emulate((ctypes.c_int64 * 9)(*fields, entry.shared_bytes, entry.cluster, entry.dependent))
            if outcome.fault:
                raise KernelFaultError(outcome.fault.decode())
            if outcome.length:
                traces.append(np.ctypeslib.as_array(outcome.trace, (outcome.length, 4)).copy())
        return np.concatenate([np.empty((0, 4), int), *traces])
