"""`torch.compile` of the plain product, as a contender, and as a script whose time the tuner's is compared with."""

import sys
from contextlib import redirect_stderr
from io import StringIO

import torch
from torch import Tensor

from tuner.trial import COMPILE_MODE


def _plain(a: Tensor, b: Tensor) -> Tensor:
    return torch.matmul(a, b.mT)


class CompiledProduct:
    """It compiles on its first call. It makes its own output, which may have any strides."""

    def __init__(self) -> None:
        torch.compiler.reset()  # past a few shapes of one function, Dynamo compiles no more
        self._function = torch.compile(_plain, mode=COMPILE_MODE, dynamic=False, fullgraph=True)
        self._results: dict[int, Tensor] = {}

    def __call__(self, a: Tensor, b: object, c: Tensor) -> None:
        assert isinstance(b, Tensor)
        with redirect_stderr(StringIO()):  # Inductor prints its trials into the progress bar
            # Each set keeps its result, so that outputs rotate like the others' and none stays in the L2.
            self._results[c.data_ptr()] = self._function(a, b)

    def result(self, c: Tensor) -> Tensor:
        """What the last call with `c` gave."""
        return self._results[c.data_ptr()]


def main(dtype: str, m: int, n: int, k: int, batch: int) -> None:
    kind, leading = {"fp16": torch.float16, "bf16": torch.bfloat16}[dtype], [batch] * (batch > 1)
    a, b = (torch.randn(*leading, rows, k, dtype=kind, device="cuda") for rows in (m, n))
    CompiledProduct()(a, b, a)
    torch.cuda.synchronize()


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
