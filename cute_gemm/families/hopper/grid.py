"""The Hopper kernel's grids and arguments."""

import ctypes
from math import prod

from cute_gemm.families.hopper.config import SLICE_THREADS, HopperConfig
from cute_gemm.problem import Form, Problem
from cute_gemm.runtime.arguments import Launch, Mapping, Operands, TensorMap, aligned_new


class Arguments(ctypes.Structure):
    """`Arguments` of hopper_work.cuh."""

    _fields_ = (
        *((name, TensorMap) for name in ("a", "b", "c_boxes")),
        ("operands", Operands),
        *((name, ctypes.c_int) for name in ("k_tiles", "slices", "band", "prefetch", "stream_b", "warm")),
        ("padding", ctypes.c_char * 40),  # up to a tensor map's alignment
    )


WARM = 512


def launch(config: HopperConfig, problem: Problem, form: Form, operands: Operands, capacity: int) -> Launch:
    arguments = aligned_new(Arguments)
    arguments.operands, arguments.k_tiles, arguments.slices = operands, config.k_tiles(problem.k), config.slices
    arguments.band, arguments.prefetch = config.band, config.prefetch or 0
    arguments.stream_b, arguments.warm = config.streams_b, config.warms * WARM
    operands = arguments.operands
    pairs = ((arguments.a, operands.a), (arguments.b, operands.b), (arguments.c_boxes, operands.c))
    maps = [Mapping(*pair, operands.batch, box) for pair, box in zip(pairs, config.boxes(form), strict=True)]
    if config.split > 1 or not form.aligned:  # TMA does not store C
        maps.pop()

    size, clusters = prod(config.cluster), config.cluster_count(problem)
    # Unless K is split, blocks are persistent.
    first = (size * clusters if config.split > 1 else min(size * clusters, capacity), config.slices)
    second = (config.tile_count(problem), prod(config.tile[:2]) // 4 // SLICE_THREADS)
    return Launch((first, second)[: len(config.entries)], arguments, operands, tuple(maps))
