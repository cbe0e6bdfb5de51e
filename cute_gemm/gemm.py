"""The straight path from a config to a running kernel: refuse, generate, compile, load, prepare, launch."""

from dataclasses import replace
from functools import cache
from itertools import repeat
from threading import Lock
from typing import Any

from cute_gemm.call import Call
from cute_gemm.errors import CudaError, UsageError
from cute_gemm.families import Config, kernel_source
from cute_gemm.plan import Extra, Plan
from cute_gemm.problem import Form
from cute_gemm.runtime.arguments import Entry, Grid, Step
from cute_gemm.runtime.cache import compile_cached
from cute_gemm.runtime.compiler import Binary
from cute_gemm.runtime.driver import read_gpu
from cute_gemm.runtime.gpu import Gpu
from cute_gemm.runtime.launch import Kernel, Launches, load_kernel

_building = Lock()  # threads that want the same kernel find it in the cache


def build(config: Config, form: Form, gpu: Gpu, *, precompile_headers: bool = False) -> Binary:
    if reason := config.rejection(form, gpu):
        raise UsageError(f"{config.name} cannot run: {reason}")
    return compile_cached(kernel_source(config, form, gpu), gpu.target, precompile_headers=precompile_headers)


class Gemm:
    """One config in one form, loaded on one device."""

    def __init__(self, config: Config, form: Form, binary: Binary, device: int) -> None:
        self.config, self.form, self.device = config, form, device
        try:
            self.kernels = [load_kernel(binary.cubin, device, entry) for entry in config.entries]
        except CudaError as error:
            raise CudaError(f"{config.name} did not load: {error}") from None


class Prepared:
    """A call that lacks only its addresses. It holds on to no memory, so no tensor map can outlive a tensor."""

    def __init__(self, gemm: Gemm, call: Call) -> None:
        self._name, self._lock = f"{gemm.config.name} on {call.problem.label}", Lock()
        self.plan = plan = Plan(gemm.config, gemm.form, call, gemm.kernels[0].capacity)
        self.workspace_bytes = plan.workspace_bytes
        dependent = gemm.config.entries[0].dependent
        before, after = ([_loaded(step, gemm.device, dependent) for step in part] for part in (plan.before, plan.after))
        own = zip(gemm.kernels, plan.launch.grids, repeat(plan.launch.arguments), strict=False)
        try:
            self._launches = Launches(gemm.device, [*before, *own, *after], plan.launch.mappings)
        except CudaError as error:
            raise CudaError(f"{self._name}: {error}") from None

    def __call__(
        self,
        a: int,
        b: int,
        c: int,
        addend: int,
        workspace: int,
        stream: int,
        alpha: float = 1,
        beta: float = 1,
        extra: Extra | None = None,
    ) -> None:
        """`workspace` points at `workspace_bytes`, which need no initial value."""
        with self._lock:  # threads share the arguments until the driver has copied them
            self.plan.bind(a, b, c, addend, workspace, alpha, beta, extra)
            try:
                self._launches.enqueue(stream)
            except CudaError as error:
                raise CudaError(f"{self._name}: {error}") from None


class Single:
    """One step on its own, which lacks only its addresses."""

    def __init__(self, step: Step, device: int) -> None:
        self._step, self._lock = step, Lock()
        self._launches = Launches(device, [_loaded(step, device, dependent=read_gpu(device).capability >= 90)])

    def __call__(self, stream: int, *addresses: int, **fields: object) -> None:
        with self._lock:
            self._step.bind(addresses, fields)
            self._launches.enqueue(stream)


def _loaded(step: Step, device: int, dependent: bool) -> tuple[Kernel, Grid, Any]:
    return _kernel(step.source, step.entry, device, dependent), step.grid, step.arguments


@cache
def _kernel(source: str, entry: Entry, device: int, dependent: bool) -> Kernel:
    cubin = compile_cached(source, read_gpu(device).target).cubin
    return load_kernel(cubin, device, replace(entry, dependent=dependent))


@cache
def load_gemm(config: Config, form: Form, device: int) -> Gemm:
    with _building:
        # A program that needs a second kernel will likely need more.
        binary = build(config, form, read_gpu(device), precompile_headers=load_gemm.cache_info().currsize > 0)
    return Gemm(config, form, binary, device)
