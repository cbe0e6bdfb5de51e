"""The Hopper kernel's grids and arguments."""

import ctypes
from collections.abc import Iterator
from math import prod
from typing import Any

from cute_gemm.families.hopper.config import SLICE_THREADS, HopperConfig
from cute_gemm.problem import NORM, VECTOR, Form, Problem
from cute_gemm.runtime.arguments import Divisor, Launch, Mapping, Operands, TensorMap, aligned_new


class Arguments(ctypes.Structure):
    """`Arguments` of hopper_work.cuh, but for the padding at its end, for which `aligned_new` leaves room."""

    _fields_ = (
        *((name, TensorMap * 2) for name in ("a", "b")),
        *((name, TensorMap) for name in ("c_boxes", "norm_weights")),
        ("operands", Operands),
        ("cluster", Divisor * 4),
        *((name, ctypes.c_int) for name in ("k_tiles", "slices", "prefetch", "stream_b", "warm")),
    )


def launch(config: HopperConfig, problem: Problem, form: Form, operands: Operands, capacity: int) -> Launch:
    arguments = aligned_new(Arguments)
    size, (m, n, _), (down, across, _) = prod(config.cluster), config.tile, config.cluster
    operands.order.divide(problem, m * down, n * across, config.band)
    arguments.operands, arguments.k_tiles, arguments.slices = operands, config.k_tiles(problem.k), config.slices
    arguments.cluster = tuple(map(Divisor.of, (*config.cluster, size)))
    arguments.prefetch, arguments.stream_b, arguments.warm = config.prefetch or 0, config.streams_b, config.warms
    operands = arguments.operands
    maps = [*_loads(config, form, "A", arguments.a, operands), *_loads(config, form, "B", arguments.b, operands)]
    if config.split == 1 and form.aligned:
        maps.append(Mapping(arguments.c_boxes, operands.c, operands.order, config.store_box, config.store_box[1]))
    if config.fusion == NORM:
        maps.append(Mapping(arguments.norm_weights, operands.norm_weights, operands.order, (1, config.tile[2]), VECTOR))

    clusters = operands.order.count
    # Unless K is split, blocks are persistent.
    first = (size * clusters if config.split > 1 else min(size * clusters, capacity), config.slices)
    second = (config.tile_count(problem), prod(config.tile[:2]) // 4 // SLICE_THREADS)
    return Launch((first, second)[: len(config.entries)], arguments, operands, tuple(maps))


def _loads(config: HopperConfig, form: Form, operand: str, maps: Any, operands: Operands) -> Iterator[Mapping]:
    """For whole boxes and for the last rows, as far as the kernel will use them: each costs the host at every call."""
    matrix, (rows, cols) = getattr(operands, operand.lower()), config.load_box(form, operand)
    transposed, planes = form.transposed(operand), config.planes if operand == "B" else 1
    whole, rest = divmod(matrix.cols, cols) if transposed else divmod(matrix.rows, rows)
    if whole:
        yield Mapping(maps[0], matrix, operands.order, (rows, cols), cols, planes)
    if rest:
        yield Mapping(maps[1], matrix, operands.order, (rows, rest) if transposed else (rest, cols), cols, planes)
