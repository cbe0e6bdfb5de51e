"""torch's own products as contenders. `torch.compile`'s is also a script, whose time the tuner's is compared with."""

import logging
import sys
from collections.abc import Callable
from contextlib import redirect_stderr
from io import StringIO
from typing import Any

import torch
from torch import Tensor

from tuner.trial import COMPILE_MODE


def in_torch(a: Tensor, b: Any) -> Tensor:
    """`b` is a tensor, or a fused op's weight."""
    result: Tensor = torch.matmul(a, b.mT) if isinstance(b, Tensor) else b.in_torch(a)
    return result


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """It compiles on its first call."""
    torch.compiler.reset()  # past a few shapes of one function, Dynamo compiles no more
    logging.getLogger("torch._inductor.select_algorithm").disabled = True  # it logs trials that do not fit as errors
    optimized = torch.compile(function, mode=COMPILE_MODE, dynamic=False, fullgraph=True)

    def quietly(*arguments: object) -> Any:
        with redirect_stderr(StringIO()):  # Inductor prints its trials into the progress bar
            return optimized(*arguments)

    return quietly


class TorchProduct:
    """It makes its own output, which may have any strides."""

    def __init__(self, function: Callable[[Tensor, Any], Tensor]) -> None:
        self._function = function
        self._results: dict[int, Tensor] = {}

    def __call__(self, a: Tensor, b: object, c: Tensor) -> None:
        # Each set keeps its result, so that outputs rotate like the others' and none stays in the L2.
        self._results[c.data_ptr()] = self._function(a, b)

    def result(self, c: Tensor) -> Tensor:
        """What the last call with `c` gave."""
        return self._results[c.data_ptr()]


def main(dtype: str, m: int, n: int, k: int, batch: int) -> None:
    kind, leading = {"fp16": torch.float16, "bf16": torch.bfloat16}[dtype], [batch] * (batch > 1)
    a, b = (torch.randn(*leading, rows, k, dtype=kind, device="cuda") for rows in (m, n))
    compiled(in_torch)(a, b)
    torch.cuda.synchronize()


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
