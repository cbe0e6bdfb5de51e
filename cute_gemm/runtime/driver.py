"""The CUDA driver, and what it says about a device."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from cuda.bindings import driver

from cute_gemm.errors import CudaError, SetupError, UsageError
from cute_gemm.runtime.gpu import Gpu

DEFAULT_ARCH = "sm_90"
LEAST_DRIVER = 13_000  # cubins of NVRTC 13.0 load on no older one


def checked(result: tuple[Any, ...]) -> Any:
    """A driver call's value, or its error raised."""
    status, *values = result
    if status != driver.CUresult.CUDA_SUCCESS:
        raise CudaError(f"{status.name}: {driver.cuGetErrorString(status)[1].decode()}")
    return values[0] if values else None


def driver_version() -> int | None:
    """The newest CUDA that the driver supports (13000 for 13.0), or None without a driver."""
    try:
        return int(checked(driver.cuDriverGetVersion()))
    except RuntimeError:  # libcuda is absent, or is the toolkit's stub
        return None


def why_no_driver() -> str | None:
    version = driver_version()
    if version is None:
        return "no NVIDIA driver is installed"
    if version < LEAST_DRIVER:
        return f"the driver supports CUDA {cuda_version_text(version)}; CUDA 13 needs driver 580 or later"
    return None


def why_no_gpu() -> str | None:
    if reason := why_no_driver():
        return reason
    try:
        checked(driver.cuInit(0))
    except CudaError as error:
        return str(error)
    return None


def cuda_version_text(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"


def attribute(device: int, name: str) -> int:
    key = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(checked(driver.cuDeviceGetAttribute(key, device)))


def device_count() -> int:
    return int(checked(driver.cuDeviceGetCount()))


def device_uuid(device: int) -> str:
    return bytes(checked(driver.cuDeviceGetUuid(device)).bytes).hex()


@cache
def read_gpu(device: int) -> Gpu:
    if reason := why_no_gpu():
        raise SetupError(reason)
    transfers_per_second = 2 * 1e3 * attribute(device, "MEMORY_CLOCK_RATE")
    return Gpu(
        name=checked(driver.cuDeviceGetName(256, device)).partition(b"\0")[0].decode(),
        capability=10 * attribute(device, "COMPUTE_CAPABILITY_MAJOR") + attribute(device, "COMPUTE_CAPABILITY_MINOR"),
        sms=attribute(device, "MULTIPROCESSOR_COUNT"),
        shared_bytes_per_block=attribute(device, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        threads_per_sm=attribute(device, "MAX_THREADS_PER_MULTIPROCESSOR"),
        blocks_per_sm=attribute(device, "MAX_BLOCKS_PER_MULTIPROCESSOR"),
        clock_ghz=attribute(device, "CLOCK_RATE") / 1e6,
        bandwidth_gbs=transfers_per_second * attribute(device, "GLOBAL_MEMORY_BUS_WIDTH") / 8e9,
        l2_bytes=attribute(device, "L2_CACHE_SIZE"),
        memory_bytes=int(checked(driver.cuDeviceTotalMem(device))),
    )


def target_gpu(arch: str | None, devices: Sequence[int] = (0,)) -> tuple[Gpu, str | None]:
    """The GPU to compile for, and why nothing can run on it, or None."""
    if reason := why_no_gpu():
        return Gpu.typical(arch or DEFAULT_ARCH), f"no GPU: {reason}"
    if max(devices) >= (count := device_count()):
        raise UsageError(f"there is no CUDA device {max(devices)}; the last is {count - 1}")
    present, *others = map(read_gpu, devices)
    if other := next((gpu for gpu in others if gpu.model != present.model), None):
        raise UsageError(f"times from different GPUs cannot be compared: {present.model} and {other.model}")
    wanted = Gpu.typical(arch) if arch and arch != present.arch else present
    return (present, None) if wanted.arch == present.arch else (wanted, f"the GPU here is {present.arch}")
