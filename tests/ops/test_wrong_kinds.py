"""Every function, with each argument in turn replaced by something of another kind."""

import numpy as np
import pytest
import torch

import cute_gemm
import tuner
from cute_gemm import nf4
from cute_gemm.errors import UsageError


def meta(*shape, dtype=torch.float16):
    return torch.empty(shape, dtype=dtype, device="meta")


X, W, V, ONE = meta(4, 64), meta(8, 64), meta(64), meta(dtype=torch.float32)
A, B, PACKED = X.to(torch.float8_e4m3fn), W.to(torch.float8_e4m3fn).T, nf4.quantize(torch.ones(8, 64))
LINEAR = {"input": X, "weight": W, "bias": None, "out": None, "config": None}
CALLS = [
    (cute_gemm.matmul, {"input": X, "other": W.T, "out": None, "config": None}),
    (cute_gemm.addmm, {"input": meta(8), "mat1": X, "mat2": W.T, "beta": 1, "alpha": 1, "out": None}),
    (cute_gemm.linear, LINEAR),
    (cute_gemm.linear, LINEAR | {"activation": "gelu"}),
    (cute_gemm.rms_norm, {"input": X, "weight": V, "eps": 0.1, "out": None}),
    (cute_gemm.rms_norm_linear, {"input": X, "norm_weight": V, "weight": W, "eps": 0.1, "out": None, "config": None}),
    (cute_gemm.quantize_rowwise, {"input": X}),
    (cute_gemm.scaled_matmul, {"input": A, "other": B, "scale_a": ONE, "scale_b": ONE, "out_dtype": torch.half}),
    (cute_gemm.fft, {"input": X}),
    (nf4.quantize, {"weight": W}),
    (nf4.dequantize, {"weight": PACKED, "dtype": torch.half}),
    (nf4.linear, {"input": X, "weight": PACKED, "bias": None, "config": None}),
]


@pytest.mark.parametrize(
    ("function", "arguments", "name"), [(function, given, name) for function, given in CALLS for name in given]
)
def test_the_message_names_the_argument(function, arguments, name):
    given = arguments[name]
    for wrong in ([1.0], *([np.ones((4, 64), "f2"), None] if isinstance(given, torch.Tensor) else [])):
        with pytest.raises(UsageError, match=f"^{name} must"):
            function(**arguments | {name: wrong})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"problem": "8x8x8"}, "must be a cute_gemm.Problem"),
        ({"trials": "3"}, "--trials must be"),
        ({"seed": 0.5}, "--seed must be"),
        ({"stages": 3.5}, "expected stages"),
        ({"tile": 128}, "--tile: expected MxNxK"),
        ({"swizzle": (3, 3)}, "--swizzle: expected a swizzle as B,M,S"),
    ],
)
def test_so_does_the_tuners(options, cause, tmp_path):
    with pytest.raises(UsageError, match=cause):
        tuner.tune(**{"problem": cute_gemm.Problem(8, 8, 8), "out": tmp_path} | options)
