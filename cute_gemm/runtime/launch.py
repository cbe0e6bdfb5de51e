"""Loading a cubin on a device, and launching it."""

import ctypes
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from cuda.bindings import driver

from cute_gemm.errors import CudaError
from cute_gemm.runtime.arguments import Entry, Grid, Mapping
from cute_gemm.runtime.driver import attribute, checked
from cute_gemm.runtime.tensor_map import encode

PORTABLE_CLUSTER = 8  # larger clusters need an opt-in


class PrimaryContext:
    """Makes torch's context of a device current, whichever thread calls and whichever device it is on."""

    def __init__(self, device: int) -> None:
        self.handle = checked(driver.cuDevicePrimaryCtxRetain(device))

    def __enter__(self) -> None:
        checked(driver.cuCtxPushCurrent(self.handle))

    def __exit__(self, *_: object) -> None:
        driver.cuCtxPopCurrent()


primary_context = cache(PrimaryContext)


def _check_limit(what: str, wanted: int, limit: int) -> None:
    if wanted > limit:
        raise CudaError(f"{wanted:,} {what} exceed the device's limit of {limit:,}")


def _launch_config(entry: Entry, grid: Grid) -> Any:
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
    config.sharedMemBytes = entry.shared_bytes
    config.attrs, config.numAttrs = attributes, len(attributes)
    return config


class Kernel:
    """Never unloaded, since a captured graph may launch it at any later time."""

    def __init__(self, cubin: bytes, device: int, entry: Entry) -> None:
        _check_limit("threads a block", entry.threads, attribute(device, "MAX_THREADS_PER_BLOCK"))
        shared_limit = attribute(device, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        _check_limit("bytes of shared memory", entry.shared_bytes, shared_limit)
        self._entry, self._max_blocks = entry, attribute(device, "MAX_GRID_DIM_X")
        with primary_context(device):
            module = checked(driver.cuModuleLoadData(cubin))
            self.function = checked(driver.cuModuleGetFunction(module, entry.name.encode()))
            self._allow("MAX_DYNAMIC_SHARED_SIZE_BYTES", entry.shared_bytes)
            if entry.cluster > PORTABLE_CLUSTER:
                self._allow("NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1)
            self.blocks_per_sm: int = checked(
                driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(self.function, entry.threads, entry.shared_bytes)
            )
            # Blocks that the device holds at once. A cluster cannot span two groups of SMs, so some stay idle.
            self.capacity = self.blocks_per_sm * attribute(device, "MULTIPROCESSOR_COUNT")
            if entry.cluster > 1:
                one = _launch_config(Entry(entry.threads, entry.shared_bytes, entry.cluster), (entry.cluster, 1))
                self.capacity = entry.cluster * checked(driver.cuOccupancyMaxActiveClusters(self.function, one))
        if not self.capacity:
            raise CudaError(f"the device has no room for a cluster of {entry.cluster} such blocks")

    def _allow(self, name: str, value: int) -> None:
        key = getattr(driver.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        checked(driver.cuFuncSetAttribute(self.function, key, value))

    def launch_config(self, grid: Grid) -> Any:
        _check_limit("blocks", grid[0], self._max_blocks)
        return _launch_config(self._entry, grid)


load_kernel = cache(Kernel)  # configs that differ only in a launch's arguments share one


class Launches:
    """Kernels to run one after another. Their arguments may change between runs, but not their grids."""

    def __init__(
        self, device: int, steps: Sequence[tuple[Kernel, Grid, ctypes.Structure]], mappings: Iterable[Mapping] = ()
    ) -> None:
        self._context, self._stream = primary_context(device), 0
        self._pointers = [ctypes.pointer(arguments) for _, _, arguments in steps]
        self._steps = [
            (kernel.launch_config(grid), kernel.function, ctypes.addressof(pointer))
            for (kernel, grid, _), pointer in zip(steps, self._pointers, strict=True)
        ]
        with self._context:
            self._maps: list[list[Any]] = [[encode(mapping), mapping.matrix, None] for mapping in mappings]

    def enqueue(self, stream: int) -> None:
        """Tensor maps follow their matrices' addresses."""
        if driver.cuCtxGetCurrent()[1] != self._context.handle:
            with self._context:
                return self.enqueue(stream)
        for each in self._maps:
            tensor_map, matrix, address = each
            if matrix.data != address:
                if (result := driver.cuTensorMapReplaceAddress(tensor_map, matrix.data))[0]:
                    checked(result)
                each[2] = matrix.data
        if stream != self._stream:
            for config, _, _ in self._steps:
                config.hStream = driver.CUstream(stream)
            self._stream = stream
        for config, function, parameters in self._steps:
            if (result := driver.cuLaunchKernelEx(config, function, parameters, 0))[0]:
                checked(result)
        return None
