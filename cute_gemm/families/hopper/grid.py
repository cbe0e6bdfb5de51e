"""The Hopper kernel's grids and arguments."""

import ctypes
from math import prod

from cute_gemm.families.hopper.config import SLICE_THREADS, SWIZZLE_SPANS, HopperConfig
from cute_gemm.runtime.launch import Launch, Matrix, Operands
from cute_gemm.runtime.tensor_map import TensorMap, tensor_map


class Arguments(ctypes.Structure):
    """`Arguments` of hopper_work.cuh."""

    _fields_ = (
        *((name, TensorMap) for name in ("a", "b", "c_boxes")),
        ("c", Matrix),
        ("workspace", ctypes.c_void_p),
        *((name, ctypes.c_int) for name in ("k_tiles", "slices", "band", "prefetch", "stream_b")),
        ("padding", ctypes.c_char * 76),  # up to a tensor map's alignment
    )


def launch(config: HopperConfig, operands: Operands, workspace: int, capacity: int) -> Launch:
    a, b, c = operands.a, operands.b, operands.c
    (m, n, _), (down, across, _), span = config.tile, config.cluster, SWIZZLE_SPANS[config.swizzle]
    # The blocks that share an operand's tile each load a part of it.
    boxes = ((a, (m // across, span)), (b, (n // down, span)), (c, config.store_box))
    maps = (tensor_map(matrix.data, matrix.stride, (matrix.rows, matrix.cols), box) for matrix, box in boxes)
    numbers = (config.k_tiles(a.cols), config.slices, config.band, config.prefetch or 0, config.streams_b)
    arguments = Arguments(*maps, c, workspace, *numbers)

    size, clusters = prod(config.cluster), config.cluster_count(c.rows, c.cols)
    if config.split == 1:  # blocks are persistent
        return Launch(((min(size * clusters, capacity), 1),), arguments)
    first = (size * clusters, config.slices)
    second = (config.tile_count(c.rows, c.cols), m * n // 4 // SLICE_THREADS)
    return Launch((first, second) if config.slices > 1 else (first,), arguments)
