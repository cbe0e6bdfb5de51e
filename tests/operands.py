"""Tensors as users have them: views, offsets, broadcasts and odd sizes."""

import torch

from cute_gemm.ops.tensors import TORCH_DTYPES
from tuner.measure.check import Check


def whole_numbers(*shape, dtype=torch.float16, device="cuda"):
    """Sums of these are exact, so results must equal torch's bit for bit."""
    return torch.randint(-3, 4, shape, device=device, dtype=dtype)


def expected(input, other, addend=None, alpha=1, beta=1):
    exact = alpha * torch.matmul(input.double(), other.double())
    return (exact if addend is None else exact + beta * addend.double()).to(input.dtype)


def scattered(rng, shape, dtype, device, *, expand=True):
    """Whole numbers in a random arrangement, with NaN wherever a kernel must not look."""
    order = list(range(len(shape)))
    if rng.random() < 0.3:
        order[-2:] = order[-2:][::-1]
    if rng.random() < 0.15:
        rng.shuffle(order)
    strides, span = [0] * len(shape), rng.choice([1] * 9 + [2])
    for axis in reversed(order):
        if not expand or rng.random() > 0.06:
            strides[axis] = span
            span = span * shape[axis] + rng.choice([0] * 5 + [1, 8, 8])
    offset = rng.choice([0] * 5 + [1, 3, 8])
    tensor = torch.full((offset + span,), torch.nan, dtype=dtype, device=device).as_strided(shape, strides, offset)
    distinct = tensor[tuple(slice(None if stride else 1) for stride in strides)]
    distinct.copy_(whole_numbers(*distinct.shape, dtype=dtype, device=device))
    return tensor


def cases_in_form(config, form, device):
    """(a, b, c, addend) for a kernel compiled in `form`: read in place, then padded, then batched."""
    dtype, (rows, cols, _) = TORCH_DTYPES[form.dtype], config.tile

    def operand(name, *shape):
        if not form.transposed(name):
            return whole_numbers(*shape, dtype=dtype, device=device)
        return whole_numbers(*shape[:-2], shape[-1], shape[-2], dtype=dtype, device=device).mT

    odd = 0 if form.aligned else 3
    for batch_a, batch_b, m, n, k in (
        ((), (), 2 * rows + 8, cols + 24, 136),
        ((), (), rows + 5, 2 * cols + 8 + odd, 107),
        ((3, 1), (1, 2), 8, 16 + odd, 72),
        ((2,), (2,), 2, 8 - 2 * odd, 3),
    ):
        a, b = operand("A", *batch_a, m, k), operand("B", *batch_b, n, k)
        c = a.new_full((*torch.broadcast_shapes(batch_a, batch_b), m, n), torch.nan)
        shape = {"none": None, "row": (*batch_b, 1, n), "matrix": (*batch_a, m, n)}[form.addend]
        yield a, b, c, shape and whole_numbers(*shape, dtype=dtype, device=device)


def check(product, problem, generator, accumulator="fp32"):
    return Check(problem, generator, accumulator)(product)
