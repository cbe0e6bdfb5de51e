"""The Hopper kernel's grids and arguments."""

import ctypes
import os
from collections.abc import Iterator
from math import prod
from typing import Any

from cute_gemm.families.hopper.config import SLICE_THREADS, HopperConfig
from cute_gemm.problem import Form, Problem
from cute_gemm.runtime.arguments import Launch, Mapping, Operands, TensorMap, aligned_new

WIDE = bool(os.environ.get("WIDE"))


class Arguments(ctypes.Structure):
    """`Arguments` of hopper_work.cuh."""

    _fields_ = (
        *((name, TensorMap * 2) for name in ("a", "b")),
        ("c_boxes", TensorMap),
        ("operands", Operands),
        ("cluster", ctypes.c_uint * 3),
        *((name, ctypes.c_int) for name in ("k_tiles", "slices", "band", "prefetch", "stream_b", "warm")),
        ("padding", ctypes.c_char * 28),  # up to a tensor map's alignment
    )


def launch(config: HopperConfig, problem: Problem, form: Form, operands: Operands, capacity: int) -> Launch:
    arguments = aligned_new(Arguments)
    arguments.operands, arguments.k_tiles, arguments.slices = operands, config.k_tiles(problem.k), config.slices
    arguments.cluster, arguments.band, arguments.prefetch = config.cluster, config.band, config.prefetch or 0
    arguments.stream_b, arguments.warm = config.streams_b, config.warms
    operands = arguments.operands
    maps = [*_loads(config, form, "A", arguments.a, operands), *_loads(config, form, "B", arguments.b, operands)]
    if config.split == 1 and form.aligned:
        maps.append(Mapping(arguments.c_boxes, operands.c, operands.batch, config.store_box, config.store_box[1]))

    size, clusters = prod(config.cluster), config.cluster_count(problem)
    # Unless K is split, blocks are persistent.
    first = (size * clusters if config.split > 1 else min(size * clusters, capacity), config.slices)
    second = (config.tile_count(problem), prod(config.tile[:2]) // 4 // SLICE_THREADS)
    return Launch((first, second)[: len(config.entries)], arguments, operands, tuple(maps))


def _loads(config: HopperConfig, form: Form, operand: str, maps: Any, operands: Operands) -> Iterator[Mapping]:
    """For whole boxes and for the last rows, as far as the kernel will use them: each costs the host at every call."""
    matrix, (rows, cols) = getattr(operands, operand.lower()), config.load_box(form, operand)
    transposed = form.transposed(operand)
    whole, rest = divmod(matrix.cols, cols) if transposed else divmod(matrix.rows, rows)
    if whole or (transposed and WIDE):
        yield Mapping(maps[0], matrix, operands.batch, (rows, cols), cols)
    if rest:
        yield Mapping(maps[1], matrix, operands.batch, (rows, cols if WIDE else rest) if transposed else (rest, cols), cols)
