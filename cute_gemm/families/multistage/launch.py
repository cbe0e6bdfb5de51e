"""The multi-stage kernel's grid and arguments."""

import ctypes

from cute_gemm.families.multistage.config import MultistageConfig
from cute_gemm.runtime.launch import Launch, Matrix


class Arguments(ctypes.Structure):
    """`Arguments` of multistage.cuh."""

    _fields_ = (("a", Matrix), ("b", Matrix), ("c", Matrix))


def launch(config: MultistageConfig, a: Matrix, b: Matrix, c: Matrix, capacity: int) -> Launch:
    # Blocks are persistent: as many as the device holds at once, each looping over tiles.
    return Launch(min(config.tile_count(c.rows, c.cols), capacity), Arguments(a, b, c))
