"""Loading a cubin on a device, and launching it."""

import ctypes
from dataclasses import dataclass

from cuda.bindings import driver

from cute_gemm.errors import CudaError
from cute_gemm.runtime.compiler import ENTRY
from cute_gemm.runtime.driver import attribute, checked


class Matrix(ctypes.Structure):
    """`Matrix` of partition.cuh."""

    _fields_ = (("data", ctypes.c_void_p), ("stride", ctypes.c_int64), ("rows", ctypes.c_int), ("cols", ctypes.c_int))


@dataclass(frozen=True)
class Launch:
    blocks: int
    arguments: ctypes.Structure


class _PrimaryContext:
    """Makes torch's context of a device current, whichever thread calls and whichever device it is on."""

    def __init__(self, device: int) -> None:
        self._context = checked(driver.cuDevicePrimaryCtxRetain(device))

    def __enter__(self) -> None:
        checked(driver.cuCtxPushCurrent(self._context))

    def __exit__(self, *_: object) -> None:
        driver.cuCtxPopCurrent()


def _check_limit(what: str, wanted: int, limit: int) -> None:
    if wanted > limit:
        raise CudaError(f"{wanted:,} {what} exceed the device's limit of {limit:,}")


class Kernel:
    """Never unloaded, since a captured graph may launch it at any later time."""

    def __init__(self, cubin: bytes, device: int, threads: int, shared_bytes: int) -> None:
        _check_limit("threads a block", threads, attribute(device, "MAX_THREADS_PER_BLOCK"))
        _check_limit("bytes of shared memory", shared_bytes, attribute(device, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"))
        self._max_blocks = attribute(device, "MAX_GRID_DIM_X")
        self._threads, self._shared_bytes = threads, shared_bytes
        self._context = _PrimaryContext(device)
        with self._context:
            module = checked(driver.cuModuleLoadData(cubin))
            self._function = checked(driver.cuModuleGetFunction(module, ENTRY.encode()))
            opt_in = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            checked(driver.cuFuncSetAttribute(self._function, opt_in, shared_bytes))
            self.blocks_per_sm: int = checked(
                driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(self._function, threads, shared_bytes)
            )
        self.capacity = self.blocks_per_sm * attribute(device, "MULTIPROCESSOR_COUNT")

    def launch(self, launch: Launch, stream: int) -> None:
        _check_limit("blocks", launch.blocks, self._max_blocks)
        grid, block = (launch.blocks, 1, 1), (self._threads, 1, 1)
        parameters = ctypes.c_void_p(ctypes.addressof(launch.arguments))
        with self._context:
            checked(
                driver.cuLaunchKernel(
                    self._function, *grid, *block, self._shared_bytes, stream, ctypes.addressof(parameters), 0
                )
            )
