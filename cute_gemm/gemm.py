"""The straight path from a config to a callable kernel: refuse, generate, compile, load, launch."""

from functools import cache

from cute_gemm.errors import CudaError, UsageError
from cute_gemm.families import FAMILIES, Config
from cute_gemm.runtime.cache import compile_cached
from cute_gemm.runtime.compiler import Binary
from cute_gemm.runtime.driver import read_gpu
from cute_gemm.runtime.gpu import Gpu
from cute_gemm.runtime.launch import Kernel, Operands, PrimaryContext


def build(config: Config, dtype: str, gpu: Gpu, *, precompile_headers: bool = False) -> Binary:
    if reason := config.rejection(dtype, gpu):
        raise UsageError(f"{config.name} cannot run: {reason}")
    source = FAMILIES[config.family].source(config, dtype, gpu)
    return compile_cached(source, gpu.target, precompile_headers=precompile_headers)


class Gemm:
    """One config, loaded on one device."""

    def __init__(self, config: Config, binary: Binary, device: int) -> None:
        self.config, self._context = config, PrimaryContext(device)
        try:
            self.kernels = [Kernel(binary.cubin, device, entry) for entry in config.entries]
        except CudaError as error:
            raise CudaError(f"{config.name} did not load: {error}") from None

    def __call__(self, operands: Operands, workspace: int, stream: int) -> None:
        """`workspace` points at the config's `workspace_bytes`, which need no initial value."""
        try:
            with self._context:
                launch = FAMILIES[self.config.family].launch(self.config, operands, workspace, self.kernels[0].capacity)
                for kernel, grid in zip(self.kernels, launch.grids, strict=True):
                    kernel.launch(grid, launch.arguments, stream)
        except CudaError as error:
            shape = f"{operands.c.rows}x{operands.c.cols}x{operands.a.cols}"
            raise CudaError(f"{self.config.name} on {shape}: {error}") from None


@cache
def load_gemm(config: Config, dtype: str, device: int) -> Gemm:
    return Gemm(config, build(config, dtype, read_gpu(device)), device)
