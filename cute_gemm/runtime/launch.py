"""Loading a cubin on a device, and launching it."""

import ctypes
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from cuda.bindings import driver

from cute_gemm.errors import CudaError
from cute_gemm.runtime.compiler import ENTRY
from cute_gemm.runtime.driver import attribute, checked

Grid = tuple[int, int]
PORTABLE_CLUSTER = 8  # larger clusters need an opt-in


class Matrix(ctypes.Structure):
    """`Matrix` of partition.cuh."""

    _fields_ = (("data", ctypes.c_void_p), ("stride", ctypes.c_int64), ("rows", ctypes.c_int), ("cols", ctypes.c_int))


class Operands(ctypes.Structure):
    """`Operands` of partition.cuh."""

    _fields_ = (("a", Matrix), ("b", Matrix), ("c", Matrix))


@dataclass(frozen=True)
class Entry:
    """A kernel of a cubin, with what all its launches have in common."""

    threads: int
    shared_bytes: int
    cluster: int = 1
    dependent: bool = False  # may start before the stream's previous kernel ends
    name: str = ENTRY


@dataclass(frozen=True)
class Launch:
    """A config's entries run one after another, each on its own grid, with the same argument."""

    grids: tuple[Grid, ...]
    arguments: ctypes.Structure


class PrimaryContext:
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


@lru_cache(maxsize=4096)
def _launch_config(entry: Entry, grid: Grid, stream: int) -> Any:
    attributes = []
    if entry.cluster > 1:
        attributes.append(cluster := driver.CUlaunchAttribute())
        cluster.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        cluster.value.clusterDim.x, cluster.value.clusterDim.y, cluster.value.clusterDim.z = entry.cluster, 1, 1
    if entry.dependent:
        attributes.append(overlap := driver.CUlaunchAttribute())
        overlap.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        overlap.value.programmaticStreamSerializationAllowed = 1
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = *grid, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = entry.threads, 1, 1
    config.sharedMemBytes, config.hStream = entry.shared_bytes, driver.CUstream(stream)
    config.attrs, config.numAttrs = attributes, len(attributes)
    return config


class Kernel:
    """Never unloaded, since a captured graph may launch it at any later time."""

    def __init__(self, cubin: bytes, device: int, entry: Entry) -> None:
        _check_limit("threads a block", entry.threads, attribute(device, "MAX_THREADS_PER_BLOCK"))
        shared_limit = attribute(device, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        _check_limit("bytes of shared memory", entry.shared_bytes, shared_limit)
        self._entry, self._max_blocks = entry, attribute(device, "MAX_GRID_DIM_X")
        with PrimaryContext(device):
            module = checked(driver.cuModuleLoadData(cubin))
            self._function = checked(driver.cuModuleGetFunction(module, entry.name.encode()))
            self._allow("MAX_DYNAMIC_SHARED_SIZE_BYTES", entry.shared_bytes)
            if entry.cluster > PORTABLE_CLUSTER:
                self._allow("NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1)
            self.blocks_per_sm: int = checked(
                driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(self._function, entry.threads, entry.shared_bytes)
            )
            # Blocks that the device holds at once. A cluster cannot span two groups of SMs, so some stay idle.
            self.capacity = self.blocks_per_sm * attribute(device, "MULTIPROCESSOR_COUNT")
            if entry.cluster > 1:
                one = _launch_config(Entry(entry.threads, entry.shared_bytes, entry.cluster), (entry.cluster, 1), 0)
                self.capacity = entry.cluster * checked(driver.cuOccupancyMaxActiveClusters(self._function, one))
        if not self.capacity:
            raise CudaError(f"the device has no room for a cluster of {entry.cluster} such blocks")

    def _allow(self, name: str, value: int) -> None:
        key = getattr(driver.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        checked(driver.cuFuncSetAttribute(self._function, key, value))

    def launch(self, grid: Grid, arguments: ctypes.Structure, stream: int) -> None:
        """The device's `PrimaryContext` must be current."""
        _check_limit("blocks", grid[0], self._max_blocks)
        parameters = ctypes.c_void_p(ctypes.addressof(arguments))
        config = _launch_config(self._entry, grid, stream)
        checked(driver.cuLaunchKernelEx(config, self._function, ctypes.addressof(parameters), 0))
