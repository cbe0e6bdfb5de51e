"""Runs a config's real source, with its real launch arguments, on the CPU."""

import ctypes
import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch

from cute_gemm.families import kernel_source, parse_config
from cute_gemm.layout.banks import asking_lanes, phase_wavefronts
from cute_gemm.nf4 import Weight
from cute_gemm.ops.geometry import call_of
from cute_gemm.ops.tensors import span_bytes
from cute_gemm.plan import Plan
from cute_gemm.problem import Form, Problem
from cute_gemm.runtime.compiler import TEMPLATES
from cute_gemm.runtime.gpu import Gpu
from tests.host import compile_for_host
from tests.samples import for_slow_tools
from tuner.counters.comparison import Counters, compare
from tuner.counters.ncu import Counted, Profile
from tuner.measure.check import new_output, random_operands
from tuner.measure.fused import FusedWeight
from tuner.measure.rig import plain_call
from tuner.measure.weights import Quantized, dense, extra, memory

HERE = Path(__file__).parent
# Hidden symbols keep each library's machine its own. CUTLASS names GPU intrinsics in templates
# that are never instantiated, which only -fpermissive allows.
FLAGS = (
    "-O1",
    "-ffp-contract=off",
    "-fpermissive",
    "-fPIC",
    "-fno-strict-aliasing",
    "-fvisibility=hidden",
    f"-I{HERE}",
)
ENTRY = """
extern "C" __attribute__((visibility("default"))) machine::Outcome emulate_{0}(machine::Launch const* launch) {{
  return machine::run(cute_gemm::{0}, *launch);
}}
"""
# Nothing but instruction wrappers, for which sm90.hpp stands in.
REPLACED_HEADERS = (
    "dependent_launch.cuh",
    "prmt.cuh",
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
        self.copier = cache(lambda source, entry_name: self._library(source, [entry_name]))

    def build(self, config, form, planted=None):
        """`planted` is an (old, new) edit, made to a copy of the templates and the source."""
        source = kernel_source(config, form, Gpu.typical("sm_90"))
        return EmulatedKernel(
            config, form, self._library(source, [entry.name for entry in config.entries], planted), self.copier
        )

    def build_ahead(self, wanted):
        """For a fixture. Builds each (name, form, planted) on every core, in the order of the tests."""
        pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
        builds = {key: pool.submit(self.build, parse_config(key[0]), *key[1:]) for key in wanted}

        @cache
        def built(key):  # under -k, a test does not wait for the builds before its own
            return self.build(parse_config(key[0]), *key[1:]) if builds[key].cancel() else builds[key].result()

        yield lambda name, form=None, planted=None: built((name, form or Form(), planted))
        pool.shutdown(cancel_futures=True)

    def _library(self, source, entry_names, planted=None):
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        shutil.copytree(TEMPLATES, folder, dirs_exist_ok=True)
        (folder / "gemm.cu").write_text(source)
        if planted:
            old, new = planted
            paths = [path for path in folder.iterdir() if old in path.read_text()]
            assert paths, f"no template has {old}"
            for path in paths:
                path.write_text(path.read_text().replace(old, new))
        for header in REPLACED_HEADERS:
            (folder / header).parent.mkdir(parents=True, exist_ok=True)
            (folder / header).write_text("")
        source = '#include "gemm.cu"\n' + "".join(map(ENTRY.format, entry_names))
        flags = (f"-I{folder}", *FLAGS, "-shared", "-iquote", self.folder, "-include", "shim.hpp")
        return ctypes.CDLL(compile_for_host(source, folder / "gemm.so", *flags))


def describe(mapping):
    """`TmaDescriptor` of sm90.hpp, in place of the driver's encoding."""
    fields = (mapping.matrix.data, mapping.matrix.cols, *np.ravel(mapping.dimensions), *mapping.box, mapping.span)
    mapping.map[: len(fields)] = list(map(int, fields))


def rights(tensors):
    """`Region`s of machine.hpp: for each byte that a tensor spans, whether it belongs to one of its elements."""
    for tensor, *may in tensors:
        owned = torch.zeros(span_bytes(tensor) // tensor.element_size(), dtype=torch.bool)
        owned.as_strided(tensor.shape, tensor.stride()).fill_(True)
        owned = owned.repeat_interleave(tensor.element_size())
        yield owned, (tensor.data_ptr(), len(owned), owned.data_ptr(), *may)


def run(library, entry, grid, arguments, allowed):
    """`allowed` has (tensor, readable, writable). Returns the shared accesses as (thread, kind, bytes, address)."""
    _kept, regions = zip(*rights(allowed), strict=True)
    regions, emulate = np.array(regions), library[f"emulate_{entry.name}"]
    emulate.restype = Outcome
    fields = (ctypes.addressof(arguments), regions.ctypes.data, len(regions), *grid, entry.threads)
    outcome = emulate((ctypes.c_int64 * 9)(*fields, entry.shared_bytes, entry.cluster, entry.dependent))
    if outcome.fault:
        raise KernelFaultError(outcome.fault.decode())
    if not outcome.length:
        return np.empty((0, 4), int)
    return np.ctypeslib.as_array(outcome.trace, (outcome.length, 4)).copy()


class EmulatedKernel:
    def __init__(self, config, form, library, copier):
        self.config, self.form, self.library, self.copier = config, form, library, copier

    def __call__(self, a, b, c, addend=None, alpha=1, beta=1):
        """`b` may be any of the tuner's. Returns its accesses to shared memory."""
        entries, b = self.config.entries, Quantized(b, a.new_empty(b.shape)) if isinstance(b, Weight) else b
        if isinstance(b, FusedWeight):
            call = plain_call(a, b, c)
        else:
            call = call_of(a, dense(b).mT, c, addend, scaled=alpha != 1)
            call = replace(call, blocksize=b.weight.blocksize) if isinstance(b, Quantized) else call
        plan = Plan(self.config, self.form, call, RESIDENT_CLUSTERS * entries[0].cluster)
        workspace = torch.full((max(1, plan.workspace_bytes // 2),), torch.nan, dtype=c.dtype)
        scales, (b, *statistics) = extra(b), memory(b)
        plan.bind(*(0 if t is None else t.data_ptr() for t in (a, b, c, addend, workspace)), alpha, beta, scales)
        for mapping in plan.launch.mappings:
            describe(mapping)
        read = [(tensor, 1, 0) for tensor in (a, b, addend, *statistics) if tensor is not None]
        allowed = [*read, (c, 0, 1), (workspace, 1, 1)]
        for step in plan.before:
            entry = replace(step.entry, dependent=entries[0].dependent)
            run(self.copier(step.source, entry.name), entry, step.grid, step.arguments, allowed)
        steps = zip(entries, plan.launch.grids, strict=True)
        return np.concatenate([run(self.library, entry, grid, plan.launch.arguments, allowed) for entry, grid in steps])


def against_the_model(kernel, problem=None):
    """The wavefronts of the addresses that a run touches, beside the bank model's."""
    problem = problem or Problem(*for_slow_tools(kernel.config, (200, 264, 136)), kernel.form.dtype)
    a, b = random_operands(problem, torch.Generator())
    trace = kernel(a, b, new_output(a, b))
    counted = {}
    for kind, size in np.unique(trace[:, 1:3], axis=0):
        rows = trace[(trace[:, 1] == kind) & (trace[:, 2] == size)]
        rows = rows[np.argsort(rows[:, 0], kind="stable")]
        warps = [rows[rows[:, 0] // 32 == warp, 3].reshape(32, -1).T for warp in np.unique(rows[:, 0] // 32)]
        instruction, lanes, width = [
            ("cp.async", 32, 16),
            (f"ldmatrix.x{size // 4}", 2 * size, 16),
            (f"ld.shared.b{8 * size}", 32, size),
            (f"st.shared.b{8 * size}", 32, size),
            (f"stmatrix.x{size // 4}", 2 * size, 16),
        ][kind]
        addresses = asking_lanes(np.concatenate(warps)[:, :lanes], instruction)
        phases = phase_wavefronts(addresses.astype(np.int64), width)
        counted[instruction] = Counted(len(addresses), phases.sum(), len(phases))
    name = kernel.config.name
    return compare(Counters([name], {name: Profile(counted, 0)}), problem)
