"""A process that prints the seconds to our first product, then to torch's. Importing it leaves cute_gemm out."""

import sys
import time
from collections.abc import Callable

import torch
from torch import Tensor

SIDE = 1024


def _ours(a: Tensor, b: Tensor) -> Tensor:
    import cute_gemm  # part of what is timed

    return cute_gemm.matmul(a, b)


def _timed(product: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor) -> tuple[float, Tensor]:
    device = torch.get_device_module(a.device)
    device.synchronize(a.device)
    start = time.perf_counter()
    result = product(a, b)
    device.synchronize(a.device)
    return time.perf_counter() - start, result


def main(dtype: str, device: str) -> None:
    # Sums of these stay small whole numbers, so that any right product is exact.
    a, w = (torch.randint(-1, 2, (SIDE, SIDE), dtype=getattr(torch, dtype), device=device) for _ in range(2))
    (ours, result), (theirs, expected) = (_timed(product, a, w.T) for product in (_ours, torch.matmul))
    if not torch.equal(result, expected):
        sys.exit("its product differs from torch's")
    print(ours, theirs)


if __name__ == "__main__":
    main(*sys.argv[1:])
