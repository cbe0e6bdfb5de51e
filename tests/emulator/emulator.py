"""Runs a config's real source, with its real launch arguments, on the CPU."""

import ctypes
import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch

from cute_gemm.families import FAMILIES
from cute_gemm.ops.geometry import call_of
from cute_gemm.ops.tensors import span_bytes
from cute_gemm.plan import PAD_ENTRY, PAD_SOURCE, Plan
from cute_gemm.runtime.compiler import TEMPLATES
from cute_gemm.runtime.gpu import Gpu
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
        self.pad = self._library(PAD_SOURCE, [PAD_ENTRY])

    def build(self, config, form, planted=None):
        """`planted` is an (old, new) edit, made to a copy of the templates and the source."""
        source = FAMILIES[config.family].source(config, form, Gpu.typical("sm_90"))
        return EmulatedKernel(config, form, self._library(source, config.entries, planted), self.pad)

    def _library(self, source, entries, planted=None):
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        shutil.copytree(TEMPLATES, folder, dirs_exist_ok=True)
        (folder / "gemm.cu").write_text(source)
        if planted:
            old, new = planted
            (path,) = [path for path in folder.iterdir() if old in path.read_text()]
            path.write_text(path.read_text().replace(old, new))
        for header in REPLACED_HEADERS:
            (folder / header).parent.mkdir(parents=True, exist_ok=True)
            (folder / header).write_text("")
        source = '#include "gemm.cu"\n' + "".join(ENTRY.format(entry.name) for entry in entries)
        flags = (f"-I{folder}", *FLAGS, "-shared", "-iquote", self.folder, "-include", "shim.hpp")
        return ctypes.CDLL(compile_for_host(source, folder / "gemm.so", *flags))


def describe(mapping):
    """`TmaDescriptor` of sm90.hpp, in place of the driver's encoding."""
    fields = (mapping.matrix.data, mapping.matrix.cols, *np.ravel(mapping.dimensions), *mapping.box, mapping.span)
    mapping.map[: len(fields)] = list(map(int, fields))


def rights(tensors):
    """`Region`s of machine.hpp: for each 2 bytes that a tensor spans, whether they are one of its elements."""
    for tensor, *may in tensors:
        owned = torch.zeros(span_bytes(tensor) // 2, dtype=torch.bool)
        owned.as_strided(tensor.shape, tensor.stride()).fill_(True)
        yield owned, (tensor.data_ptr(), 2 * len(owned), owned.data_ptr(), *may)


class EmulatedKernel:
    def __init__(self, config, form, library, pad):
        self.config, self.form, self.library, self.pad = config, form, library, pad

    def __call__(self, a, b, c, addend=None, alpha=1, beta=1):
        """Returns the shared-memory accesses as rows of (thread, kind, bytes, address)."""
        entries = self.config.entries
        call = call_of(a, b.mT, c, addend, scaled=alpha != 1)
        plan = Plan(self.config, self.form, call, RESIDENT_CLUSTERS * entries[0].cluster)
        workspace = torch.full((max(1, plan.workspace_bytes // 2),), torch.nan, dtype=c.dtype)
        plan.bind(*(0 if t is None else t.data_ptr() for t in (a, b, c, addend, workspace)), alpha, beta)
        for mapping in plan.launch.mappings:
            describe(mapping)
        tensors = [(a, 1, 0), (b, 1, 0), (c, 0, 1), (workspace, 1, 1), *[(addend, 1, 0)] * (addend is not None)]
        _kept, regions = zip(*rights(tensors), strict=True)
        regions = np.array(regions)

        def run(library, entry, grid, arguments):
            emulate = library[f"emulate_{entry.name}"]
            emulate.restype = Outcome
            fields = (ctypes.addressof(arguments), regions.ctypes.data, len(regions), *grid, entry.threads)
            outcome = emulate((ctypes.c_int64 * 9)(*fields, entry.shared_bytes, entry.cluster, entries[0].dependent))
            if outcome.fault:
                raise KernelFaultError(outcome.fault.decode())
            if not outcome.length:
                return np.empty((0, 4), int)
            return np.ctypeslib.as_array(outcome.trace, (outcome.length, 4)).copy()

        if plan.pad_blocks:
            run(self.pad, PAD_ENTRY, (plan.pad_blocks, 1), plan.paddings)
        steps = zip(entries, plan.launch.grids, strict=True)
        return np.concatenate([run(self.library, entry, grid, plan.launch.arguments) for entry, grid in steps])
