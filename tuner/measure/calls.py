"""The benchmark's group `calls`: what an eager call costs the host, and what a process's first call costs."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

import cute_gemm
from cute_gemm.errors import SetupError
from cute_gemm.ops.tensors import TORCH_DTYPES
from tuner.bench.figures import Errors, Figures, Start
from tuner.measure import first_call
from tuner.measure.check import full_precision, relative_error
from tuner.measure.wall_clock import race
from tuner.worker import child_environment

Function = Callable[..., Tensor]
TORCH: dict[str, Function] = {"matmul": torch.matmul, "linear": torch.nn.functional.linear, "addmm": torch.addmm}
SIDE = 64  # so small that the GPU finishes a product before the host has issued the next
REPEATS = 100  # far fewer launches than the driver's queue holds
ROUNDS = 101
START_SECONDS = 120
METHOD = (
    f"The host's time for one eager call on {SIDE}x{SIDE} operands that need no gradient, its output's allocation "
    f"included; `linear` has a bias. There are {ROUNDS} interleaved samples of {REPEATS} calls, each begun on an idle "
    f"GPU. A first call is one sample of `matmul` on {first_call.SIDE:,} cubed in a new process that has torch and its "
    "CUDA tensors, from before `import cute_gemm` until the GPU is done. torch's own first product follows it there."
)


def measure(dtype: str, device: int) -> Figures:
    ours = {name: getattr(cute_gemm, name) for name in TORCH}
    figures = compare(ours, dtype, torch.Generator("cuda").manual_seed(0))
    return figures if figures.failure else replace(figures, starts=first_calls(dtype, f"cuda:{device}"))


def compare(ours: Mapping[str, Function], dtype: str, generator: torch.Generator) -> Figures:
    a, b, c, bias = (
        torch.randn(shape, dtype=TORCH_DTYPES[dtype], device=generator.device, generator=generator)
        for shape in (*[(SIDE, SIDE)] * 3, (SIDE,))
    )
    errors, pairs = [], {}
    for name, operands in {"matmul": (a, b), "linear": (a, b, bias), "addmm": (c, a, b)}.items():
        with full_precision():
            exact = TORCH[name](*(operand.float() for operand in operands))
        pairs[name] = (partial(ours[name], *operands), partial(TORCH[name], *operands))
        errors.append(Errors(name, *(relative_error(call(), exact) for call in pairs[name])))
    figures = Figures(METHOD, errors)
    if figures.failure:
        return figures
    races = [race(name, *pair, rounds=ROUNDS, repeats=REPEATS, until_done=False) for name, pair in pairs.items()]
    return replace(figures, races=races)


def first_calls(dtype: str, device: str) -> list[Start]:
    """Two processes share one new cache: the first compiles, and the second finds its kernel."""
    command = [sys.executable, "-P", "-m", first_call.__name__, str(TORCH_DTYPES[dtype]).removeprefix("torch."), device]
    starts = []
    with tempfile.TemporaryDirectory(prefix="cute-gemm-first-call-") as cache:
        environment = child_environment() | {"CUTE_GEMM_CACHE": cache}
        for name in ("the first call on an empty cache", "the first call of a later process"):
            done = subprocess.run(
                command, capture_output=True, text=True, timeout=START_SECONDS, env=environment, check=False
            )
            if done.returncode:
                cause = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
                raise SetupError(f"{name} failed: {cause}")
            starts.append(Start(name, *map(float, done.stdout.split()[-2:])))
    return starts
