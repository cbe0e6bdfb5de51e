"""The groups whose kernels are no products: `rms_norm`, `quantize` and `fft`, each as users call it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import cute_gemm
from cute_gemm import reference
from cute_gemm.fourier import LENGTHS
from cute_gemm.ops.tensors import TORCH_DTYPES
from cute_gemm.runtime.driver import read_gpu
from cute_gemm.runtime.gpu import Gpu
from tuner.bench.figures import Errors, Figures, Race
from tuner.limits import sets_for
from tuner.measure.check import relative_error
from tuner.measure.compiled import compiled
from tuner.measure.fused import EPS
from tuner.measure.timing import Racer, fastest
from tuner.runner import RACE_ROUNDS

Function = Callable[..., Any]
ROWS = (
    (81920, 256),
    (4096, 4096),
    (16384, 5120),
    (262144, 128),
    (1024, 28672),
    (8192, 3001),
    (16, 4096),
    (256, 131072),
)
POINTS = 2**25  # of a large batch of transforms
TRANSFORMS = (
    *((items, 512) for items in (64, 512, 4096)),
    *((POINTS // length, length) for length in LENGTHS),
    *((64, length) for length in (LENGTHS[0], LENGTHS[-1])),
)
METHOD = (
    "Each case is rows x columns. Calls run back to back in CUDA graphs, ours with dependent launch, over more inputs "
    f"and results than the L2 holds. There are {RACE_ROUNDS} interleaved samples. torch's time is that of {{}}. "
    "The elementwise kernel is `torch.neg` over as many bytes."
)


@dataclass(frozen=True)
class Contest:
    ours: Function
    theirs: Function
    operands: Callable[[int, int], list[Tensor]]
    error: Callable[..., float]  # of a result, for those operands
    compiles: bool = True


def measure(name: str, dtype: str, device: int) -> Figures:
    contest, gpu = contests(TORCH_DTYPES[dtype], torch.Generator("cuda").manual_seed(0))[name], read_gpu(device)
    figures = Figures(METHOD.format("cuFFT in half precision" if name == "fft" else "eager or compiled, the faster"))
    for shape in TRANSFORMS if name == "fft" else ROWS if name == "rms_norm" else ROWS[1::2]:
        operands, case = contest.operands(*shape), "x".join(map(str, shape))
        errors = (contest.error(function(*operands), *operands) for function in (contest.ours, contest.theirs))
        figures.errors.append(Errors(case, *errors))
        if figures.failure:
            return replace(figures, races=[])
        figures.races.append(_race(case, contest, operands, gpu))
    return figures


def contests(dtype: torch.dtype, generator: torch.Generator) -> dict[str, Contest]:
    normal = partial(torch.randn, generator=generator, device=generator.device)
    return {
        "rms_norm": Contest(
            cute_gemm.rms_norm,
            lambda input, weight: functional.rms_norm(input, weight.shape, weight, EPS),
            lambda rows, cols: [normal(rows, cols, dtype=dtype), normal(cols, dtype=dtype)],
            lambda found, input, weight: relative_error(found, reference.rms_norm(input.float(), weight)),
        ),
        "quantize": Contest(
            cute_gemm.quantize_rowwise,
            reference.quantize_rowwise,
            lambda rows, cols: [normal(rows, cols, dtype=dtype)],
            lambda found, input: relative_error(found[0].float() * found[1][:, None], input.float()),
        ),
        "fft": Contest(
            cute_gemm.fft,
            torch.fft.fft,
            lambda rows, cols: [torch.view_as_complex(normal(rows, cols, 2, dtype=torch.float16))],
            lambda found, input: relative_error(found.to(torch.complex128), torch.fft.fft(input.to(torch.complex128))),
            compiles=False,  # Inductor writes no code for complex numbers
        ),
    }


def _race(name: str, contest: Contest, operands: Sequence[Tensor], gpu: Gpu) -> Race:
    result = contest.ours(*operands)
    moved = operands[0].nbytes + (result if isinstance(result, Tensor) else result[0]).nbytes
    count = sets_for(moved, gpu)
    racer = Racer([(index,) for index in range(count)], gpu)
    peers = [contest.theirs, *([compiled(contest.theirs)] if contest.compiles else [])]
    inputs = [[operand.clone() for operand in operands] for _ in range(count)]
    plain = [[operands[0].new_empty(moved // 4, dtype=torch.float16).normal_()] for _ in range(count)]

    def rotating(function: Function, sets: list[list[Tensor]]) -> Callable[[int], None]:
        results = {}  # each set keeps its own, so that none stays in the L2

        def call(index: int) -> None:
            results[index] = function(*sets[index])

        return call

    calls = [rotating(contest.ours, inputs), rotating(torch.neg, plain), *(rotating(peer, inputs) for peer in peers)]
    racer.pace(lambda: [racer.capture(calls[1])])
    ours, elementwise, *theirs = racer.race([racer.capture(call) for call in calls], RACE_ROUNDS)
    return Race(name, ours, fastest(theirs), elementwise, items=len(operands[0]))
