"""`mma.sync` on NF4 weights for a few rows, K split among warps: templates/nf4_gemv.cuh, for sm_80 and later."""

import ctypes

from cute_gemm.families.family import Family
from cute_gemm.families.nf4gemv.config import GemvConfig
from cute_gemm.families.nf4gemv.plan import shared_accesses, source
from cute_gemm.families.nf4gemv.search import candidates, estimate_us, sensible, stock, variations
from cute_gemm.problem import CHUNK, Form, Problem
from cute_gemm.runtime.arguments import Launch, Operands


class Arguments(ctypes.Structure):
    """`GemvArguments` of nf4_gemv.cuh."""

    _fields_ = (("operands", Operands), *((name, ctypes.c_uint) for name in ("pitch", "last", "early")))


def launch(config: GemvConfig, problem: Problem, form: Form, operands: Operands, capacity: int) -> Launch:
    operands.order.divide(problem, *config.tile[:2])
    pitch, early = problem.k // CHUNK, (config.prefetch or 0) * config.tile[2] // CHUNK
    arguments = Arguments(operands, pitch, problem.n * pitch - 1, min(pitch, early))
    return Launch(((operands.order.count, 1),), arguments, arguments.operands)


NF4_GEMV = Family(
    name=GemvConfig.family,
    op="nf4",
    parse=GemvConfig.parse,
    options=("stages", "tiles", "swizzles"),
    candidates=candidates,
    sensible=sensible,
    variations=variations,
    stock=stock,
    estimate_us=estimate_us,
    shared_accesses=shared_accesses,
    source=source,
    launch=launch,
)
