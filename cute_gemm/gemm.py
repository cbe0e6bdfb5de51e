"""The straight path from a config to a callable kernel: refuse, generate, compile, load, launch."""

from functools import cache

from cute_gemm.errors import CudaError, UsageError
from cute_gemm.families import FAMILIES, Config
from cute_gemm.runtime.cache import compile_cached
from cute_gemm.runtime.compiler import Binary
from cute_gemm.runtime.driver import read_gpu
from cute_gemm.runtime.gpu import Gpu
from cute_gemm.runtime.launch import Kernel, Matrix


def build(config: Config, dtype: str, gpu: Gpu, *, precompile_headers: bool = False) -> Binary:
    if reason := config.rejection(dtype, gpu):
        raise UsageError(f"{config.name} cannot run: {reason}")
    source = FAMILIES[config.family].source(config, dtype, gpu)
    return compile_cached(source, gpu.arch, precompile_headers=precompile_headers)


class Gemm:
    """One config, loaded on one device."""

    def __init__(self, config: Config, binary: Binary, device: int) -> None:
        self.config = config
        try:
            self.kernel = Kernel(binary.cubin, device, config.threads, config.shared_bytes)
        except CudaError as error:
            raise CudaError(f"{config.name} did not load: {error}") from None

    def __call__(self, a: Matrix, b: Matrix, c: Matrix, stream: int) -> None:
        launch = FAMILIES[self.config.family].launch(self.config, a, b, c, self.kernel.capacity)
        try:
            self.kernel.launch(launch, stream)
        except CudaError as error:
            raise CudaError(f"{self.config.name} on {c.rows}x{c.cols}x{a.cols}: {error}") from None


@cache
def load_gemm(config: Config, dtype: str, device: int) -> Gemm:
    return Gemm(config, build(config, dtype, read_gpu(device)), device)
