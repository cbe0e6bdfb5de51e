"""TMA's description of a matrix. CuTe cannot encode one under NVRTC, so the driver does it from here."""

import ctypes
from typing import Any

from cuda.bindings import driver

from cute_gemm.problem import ELEMENT_BYTES
from cute_gemm.runtime.arguments import Mapping
from cute_gemm.runtime.driver import checked

# By the bytes that a swizzle spans.
SWIZZLE_MODES = {16: "NONE", 32: "32B", 64: "64B", 128: "128B"}


def encode(mapping: Mapping) -> Any:
    """Fills in the map but for its address, and returns the driver's handle on it. A context must be current."""
    (rows, cols), dimensions = mapping.box, mapping.dimensions
    # Fetching two lines at a time pays for short rows, and costs a tenth where rows straddle lines.
    row_bytes = mapping.matrix.stride * ELEMENT_BYTES
    promotion = 256 if row_bytes <= 1024 and row_bytes % 128 == 0 else 128
    encoded = checked(
        driver.cuTensorMapEncodeTiled(
            driver.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_UINT16,  # TMA only moves bits
            4,
            1024,  # any aligned address will do until the first launch
            [driver.cuuint64_t(extent) for extent in (mapping.matrix.cols, *(count for count, _ in dimensions))],
            [driver.cuuint64_t(stride * ELEMENT_BYTES) for _, stride in dimensions],
            [driver.cuuint32_t(extent) for extent in (cols, rows, 1, 1)],
            [driver.cuuint32_t(1)] * 4,
            driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{SWIZZLE_MODES[mapping.span * ELEMENT_BYTES]}"),
            getattr(driver.CUtensorMapL2promotion, f"CU_TENSOR_MAP_L2_PROMOTION_L2_{promotion}B"),
            driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,  # zeros
        )
    )
    ctypes.memmove(mapping.map, encoded.getPtr(), ctypes.sizeof(mapping.map))
    return driver.CUtensorMap(_ptr=ctypes.addressof(mapping.map))
