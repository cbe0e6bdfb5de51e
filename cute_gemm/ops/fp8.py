"""Row-wise FP8: quantising, and the product of two quantised operands."""

import torch
from torch import Tensor

from cute_gemm.call import Call, View
from cute_gemm.errors import UsageError
from cute_gemm.families import Config
from cute_gemm.gemm import Single
from cute_gemm.ops.checks import check_alike, check_device, check_dtype, check_tensors
from cute_gemm.ops.eager import prepare
from cute_gemm.ops.fused import Fused, Launch
from cute_gemm.ops.geometry import rows_of
from cute_gemm.ops.products import config_name
from cute_gemm.ops.tensors import DTYPE_NAMES, current_stream, launch, starts_aligned
from cute_gemm.plan import Fp8Scales
from cute_gemm.problem import FP8, FP8_VECTOR
from cute_gemm.rowwise import rowwise

E4M3 = torch.float8_e4m3fn


def quantize_rowwise(input: Tensor) -> tuple[Tensor, Tensor]:
    """e4m3 values (..., K) and fp32 scales (...), such that `values * scales[..., None]` is close to `input`."""
    check_tensors(input=input)
    values, scales = quantized(input)
    return values, scales


def scaled_matmul(
    input: Tensor,
    other: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    *,
    out_dtype: torch.dtype = torch.bfloat16,
    config: str | Config | None = None,
) -> Tensor:
    """`torch._scaled_mm`: (input * scale_a) @ (other * scale_b), for e4m3 (M, K) and (K, N).

    `scale_a` is (M, 1) and `scale_b` (1, N). Each may also be a vector, as from `quantize_rowwise`, or one number.
    """
    check_tensors(input=input, other=other, scale_a=scale_a, scale_b=scale_b)
    check_dtype("out_dtype", out_dtype)
    result: Tensor = scaled_product(input, other, scale_a, scale_b, out_dtype, config_name(config))
    return result


def _new_quantized(input: Tensor) -> tuple[Tensor, Tensor]:
    if not input.ndim or input.shape[-1] == 0:
        raise UsageError(f"a row needs elements to have a scale; input is {tuple(input.shape)}")
    check_alike(input)
    return input.new_empty(input.shape, dtype=E4M3), input.new_empty(input.shape[:-1], dtype=torch.float32)


def _plan_quantizing(result: tuple[Tensor, Tensor], input: Tensor) -> Launch | None:
    if (rows := rows_of(input, result[0])) is None:
        return None
    device, (source, target) = input.get_device(), rows.views
    kernel = Single(rowwise("Quantize", DTYPE_NAMES[input.dtype], source, None, target, rows.batch), device)

    def run(result: tuple[Tensor, Tensor], input: Tensor) -> None:
        kernel(current_stream(device), input.data_ptr(), 0, result[0].data_ptr(), scales=result[1].data_ptr())

    return run


def _new_product(
    input: Tensor, other: Tensor, scale_a: Tensor, scale_b: Tensor, out_dtype: torch.dtype, config: str | None
) -> Tensor:
    if (input.dtype, other.dtype) != (E4M3, E4M3):
        raise UsageError(f"operands must be {E4M3}, not {input.dtype} and {other.dtype}")
    if input.ndim != 2 or other.ndim != 2 or input.shape[1] != other.shape[0]:
        raise UsageError(f"expected (M, K) times (K, N), not {tuple(input.shape)} and {tuple(other.shape)}")
    m, n = input.shape[0], other.shape[1]
    for name, scale, matrix, count in (("scale_a", scale_a, (m, 1), m), ("scale_b", scale_b, (1, n), n)):
        if scale.dtype != torch.float32 or not (scale.numel() == 1 or scale.shape in (matrix, (count,))):
            raise UsageError(
                f"{name} must be float32 of {matrix} or ({count},), or one number; "
                f"not {scale.dtype} of {tuple(scale.shape)}"
            )
    check_device(input, other, scale_a, scale_b)
    return input.new_empty((m, n), dtype=out_dtype)


def _plan_product(
    out: Tensor, input: Tensor, other: Tensor, scale_a: Tensor, scale_b: Tensor, _: object, config: str | None
) -> Launch:
    if input.shape[1] == 0:  # there is no product to make
        return lambda out, *_: out.zero_()
    step_a, step_b = (scale.view(-1).stride(0) * (scale.numel() > 1) for scale in (scale_a, scale_b))
    a, b = (View(*rows.shape, *rows.stride()) for rows in (_readable(input), _readable(other.t())))
    call = Call(DTYPE_NAMES[out.dtype], a, b, View.contiguous(*out.shape), fusion=FP8, scale_steps=(step_a, step_b))
    device = input.get_device()
    gemm = prepare(call, config, device)
    copies = not (_lies_well(input) and _lies_well(other.t()))

    def run(out: Tensor, input: Tensor, other: Tensor, scale_a: Tensor, scale_b: Tensor, *_: object) -> None:
        if copies:
            input, other = _readable(input), _readable(other.t())
        scales = Fp8Scales(scale_a.data_ptr(), scale_b.data_ptr())
        launch(gemm, input.data_ptr(), other.data_ptr(), out, 0, device, 1, 1, scales)

    return run


def _lies_well(rows: Tensor) -> bool:
    """Whether TMA can read it."""
    (count, k), (stride, col_stride) = rows.shape, rows.stride()
    apart = count == 1 or (stride >= k and stride % FP8_VECTOR == 0)
    return starts_aligned(rows) and col_stride == 1 and k % FP8_VECTOR == 0 and apart


def _readable(rows: Tensor) -> Tensor:
    """pad.cuh moves 16-bit elements, so torch copies these, into rows that end in zeros."""
    if _lies_well(rows):
        return rows
    count, k = rows.shape
    copy = rows.new_zeros((count, k + -k % FP8_VECTOR), dtype=torch.uint8)
    copy[:, :k] = rows.view(torch.uint8)
    return copy


quantized = Fused("quantize_rowwise(Tensor input) -> (Tensor, Tensor)", _new_quantized, _plan_quantizing)
scaled_product = Fused(
    "scaled_matmul(Tensor input, Tensor other, Tensor scale_a, Tensor scale_b, ScalarType dtype, str? config)"
    " -> Tensor",
    _new_product,
    _plan_product,
)
