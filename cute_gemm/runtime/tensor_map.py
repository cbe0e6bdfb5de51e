"""TMA's description of a matrix. CuTe cannot encode one under NVRTC, so the driver does it from here."""

import ctypes
from functools import lru_cache

from cuda.bindings import driver

from cute_gemm.problem import ELEMENT_BYTES
from cute_gemm.runtime.driver import checked

TensorMap = ctypes.c_uint64 * 16
# By the bytes of a box's row. The swizzle spans exactly one row.
SWIZZLE_MODES = {16: "NONE", 32: "32B", 64: "64B", 128: "128B"}


@lru_cache(maxsize=4096)
def tensor_map(data: int, stride: int, shape: tuple[int, int], box: tuple[int, int]) -> ctypes.Array[ctypes.c_uint64]:
    """For a row-major matrix, moved in boxes of (rows, cols). The device's context must be current."""
    encoded = checked(
        driver.cuTensorMapEncodeTiled(
            driver.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_UINT16,  # TMA only moves bits
            2,
            data,
            [driver.cuuint64_t(extent) for extent in reversed(shape)],
            [driver.cuuint64_t(max(stride, shape[1]) * ELEMENT_BYTES)],  # a single row may have any stride
            [driver.cuuint32_t(extent) for extent in reversed(box)],
            [driver.cuuint32_t(1)] * 2,
            driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{SWIZZLE_MODES[box[1] * ELEMENT_BYTES]}"),
            driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
            driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,  # zeros
        )
    )
    return TensorMap.from_buffer_copy(ctypes.string_at(encoded.getPtr(), ctypes.sizeof(TensorMap)))
