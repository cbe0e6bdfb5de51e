"""The emulator in the driver's place, under the torch functions. All of their Python runs as it does on a GPU."""

from collections import deque
from functools import cache, partial
from types import SimpleNamespace

import torch

from cute_gemm import gemm
from cute_gemm.ops import checks, eager
from cute_gemm.runtime.gpu import Gpu
from tests.emulator.emulator import RESIDENT_CLUSTERS, describe, run

# torch has this kernel only for GPUs, and its formula for any device.
_aten, _backward = torch.library.Library("aten", "IMPL"), torch.ops.aten._fused_rms_norm_backward.default
_aten.impl(_backward, torch._decomp.decomposition_table[_backward], "CPU")


def install(emulator, monkeypatch):
    seen, data_ptr = deque(), torch.Tensor.data_ptr

    def remembering(tensor):
        """A kernel may touch the elements of the tensors whose addresses were taken for it, and nothing else."""
        if tensor.is_cpu and type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.numel():
            seen.append(tensor)
        return data_ptr(tensor)

    def enqueue(steps, mappings, stream):
        for mapping in mappings:
            describe(mapping)
        allowed = [(tensor, 1, 1) for tensor in list(seen)]
        for kernel, grid, arguments in steps:
            run(kernel.library, kernel.entry, grid, arguments, allowed)
        seen.clear()

    def load_kernel(source, device, entry):
        library = emulator.copier(source, entry.name)
        return SimpleNamespace(library=library, entry=entry, capacity=RESIDENT_CLUSTERS * entry.cluster)

    def launches(device, steps, mappings=()):
        return SimpleNamespace(enqueue=partial(enqueue, steps, mappings))

    for owner, name, value in (
        (torch.Tensor, "data_ptr", remembering),
        (torch._C, "_cuda_getCurrentRawStream", lambda _: 0),
        (torch._C, "_cuda_getDevice", lambda: 0),
        (checks, "DEVICE_TYPES", ("cpu", "meta")),
        (eager, "routines", {}),
        (eager, "read_gpu", lambda _: Gpu.typical("sm_90")),
        (eager, "chosen_gemm", eager.chosen_gemm.__wrapped__),
        (eager, "load_gemm", cache(gemm.load_gemm.__wrapped__)),
        (gemm, "_kernel", gemm._kernel.__wrapped__),
        (gemm, "read_gpu", lambda _: Gpu.typical("sm_90")),
        (gemm, "compile_cached", lambda source, *_, **__: SimpleNamespace(cubin=source)),
        (gemm, "load_kernel", load_kernel),
        (gemm, "Launches", launches),
    ):
        monkeypatch.setattr(owner, name, value, raising=owner is not torch._C)
