"""Tests that take `device` run on the GPU, and on the CPU with torch in the kernels' place."""

import ctypes

import pytest
import torch

from cute_gemm.ops import checks, eager
from cute_gemm.ops.tensors import TORCH_DTYPES


class Interpreted:
    """Does what a `Call` says, at the addresses that a kernel would get."""

    workspace_bytes = 0

    def __init__(self, gemm, call):
        self.call = call

    def tensor(self, view, address):
        shape = (*reversed(self.call.batch), view.rows, view.cols)
        strides = (*reversed(view.steps), view.stride, view.col_stride)
        span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        assert view.starts_aligned == (address % 16 == 0)
        memory = (ctypes.c_uint16 * span).from_address(address)
        return torch.frombuffer(memory, dtype=TORCH_DTYPES[self.call.dtype]).as_strided(shape, strides)

    def __call__(self, a, b, c, addend, workspace, stream, alpha, beta, scales):
        call = self.call
        sums = self.tensor(call.a, a).float() @ self.tensor(call.b, b).float().mT
        if call.form.addend != "none":
            sums = alpha * sums + (beta * self.tensor(call.addend, addend).float() if call.addend else 0)
        self.tensor(call.c, c).copy_(sums)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    torch.manual_seed(0)
    if request.param == "cpu":
        monkeypatch.setattr(checks, "DEVICE_TYPES", ("cpu", "meta"))
        monkeypatch.setattr(eager, "routines", {})
        monkeypatch.setattr(eager, "chosen_gemm", lambda *_: None)
        monkeypatch.setattr(eager, "Prepared", Interpreted)
        monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: 0, raising=False)
        monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda: 0, raising=False)
    return request.param
