"""`nf4.dequantize`'s kernel beside an elementwise one that moves as many bytes, and beside bitsandbytes."""

from contextlib import suppress

import torch
from torch import Tensor

from cute_gemm import nf4
from cute_gemm.errors import SetupError
from cute_gemm.families.rules import dequantize_us
from cute_gemm.nf4.eager import dequantize
from cute_gemm.problem import ELEMENT_BYTES, Problem
from cute_gemm.runtime.driver import read_gpu
from tuner.bench.figures import Dequantized
from tuner.measure.check import Product
from tuner.measure.rig import rig
from tuner.measure.timing import fastest
from tuner.measure.weights import Bitsandbytes, Quantized, Right, dense
from tuner.runner import RACE_ROUNDS


def measure(problem: Problem, device: int) -> Dequantized:
    """Of the problem's B. Each set's dense copy is the output."""
    stopwatch = rig(problem, device).stopwatch
    weights = [b for _, b, _ in stopwatch.sets if isinstance(b, Quantized)]
    first, moved = weights[0], problem.b_bytes + problem.dense.b_bytes
    rivals = []
    with suppress(SetupError):  # the products' rows say why
        rivals = Bitsandbytes.both(weights)
    ours, theirs = nf4.dequantize(first.weight, first.dense.dtype), first.dense.clone()
    if rivals:
        rivals[0].dequantize(first, theirs.zero_())
    if not (torch.equal(ours, first.dense) and torch.equal(ours, theirs)):
        return Dequantized(problem, failure="it differs from the reference or from bitsandbytes")

    pairs: dict[Right, list[Tensor]] = {
        b: [b.dense.new_empty(moved // (2 * ELEMENT_BYTES)).normal_() for _ in range(2)] for b in weights
    }

    def decode(a: Tensor, b: Right, c: Tensor) -> None:
        assert isinstance(b, Quantized)
        dequantize(b.weight.packed, b.dense)

    def of(rival: Bitsandbytes) -> Product:
        return lambda a, b, c: rival.dequantize(b, dense(b))

    products = [decode, lambda a, b, c: torch.neg(pairs[b][0], out=pairs[b][1]), *map(of, rivals)]
    expected = [dequantize_us(problem, read_gpu(device))] * len(products)
    (kernel, elementwise, *others), _, _ = stopwatch.time(products, RACE_ROUNDS, expected)
    return Dequantized(problem, kernel, elementwise, fastest(others) if others else None)
