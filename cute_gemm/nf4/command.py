"""`python -m cute_gemm nf4`: a weight file as a raw matrix, and what the kernel took for it."""

from pathlib import Path
from statistics import mean, median

import torch
from torch import Tensor

from cute_gemm import reference
from cute_gemm.errors import UsageError
from cute_gemm.nf4 import eager
from cute_gemm.nf4.file import load
from cute_gemm.nf4.weight import Weight
from cute_gemm.ops.tensors import TORCH_DTYPES, require_cuda_torch
from cute_gemm.runtime.driver import read_gpu, why_no_gpu


def convert(source: Path, target: Path, dtype: str, warmup: int, repeats: int, group: int) -> None:
    weight = load(source, group=group)
    if target.exists() and target.samefile(source):
        raise UsageError(f"the output would overwrite the weight file {source}")
    if absent := why_no_gpu():
        dense = reference.dequantize(weight, TORCH_DTYPES[dtype])
    else:
        require_cuda_torch()
        weight = weight.to("cuda")
        dense = eager.dequantize(weight.packed, eager.new_dense(weight.packed, TORCH_DTYPES[dtype]))
    target.write_bytes(dense.cpu().view(torch.uint8).numpy().data)
    rows, cols = weight.shape
    print(f"Matrix: {rows} x {cols} in blocks of {weight.blocksize}; {dense.nbytes:,} bytes of {dtype} in {target}")
    if absent:
        print(f"Nothing was timed ({absent}); the plain-torch reference did the conversion.")
        return

    times = _times_us(weight, dense, warmup, repeats)
    moved = source.stat().st_size + dense.nbytes
    print(f"GPU: {read_gpu(0).name}; {repeats:,} timed launches after {warmup:,}, each on a cold L2")
    figures = {"mean": mean(times), "median": median(times), "least": min(times), "greatest": max(times)}
    print("Time:", ", ".join(f"{name} {time:,.2f} µs" for name, time in figures.items()))
    print(f"Effective bandwidth: {moved / median(times) / 1e3:,.1f} GB/s, for {moved:,} bytes in the median time")


def _times_us(weight: Weight, dense: Tensor, warmup: int, repeats: int) -> list[float]:
    """Each is between two events, which add a few microseconds of their own."""
    filler = dense.new_empty(4 * read_gpu(0).l2_bytes, dtype=torch.uint8)
    events = []
    for _ in range(warmup + repeats):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        filler.zero_()  # which also keeps the GPU busy until the host has queued the rest
        start.record()
        eager.dequantize(weight.packed, dense)
        end.record()
        events.append((start, end))
    torch.cuda.synchronize()
    return [1e3 * start.elapsed_time(end) for start, end in events[warmup:]]
