"""`mma.sync` straight from global memory, K split among warps: templates/tiny.cuh, for sm_80 and later."""

from cute_gemm.families.family import Family
from cute_gemm.families.quads import quad_accesses
from cute_gemm.families.tiny.config import TinyConfig
from cute_gemm.families.tiny.search import candidates, estimate_us, sensible, stock, variations
from cute_gemm.families.tiny.source import declarations, launcher, source
from cute_gemm.layout.banks import SharedAccess
from cute_gemm.problem import Form, Problem
from cute_gemm.runtime.arguments import Launch, Operands


def shared_accesses(config: TinyConfig, problem: Problem) -> list[SharedAccess]:
    return quad_accesses(config.quads, config.warps * config.tile_count(problem), remote=False)


def launch(config: TinyConfig, problem: Problem, form: Form, operands: Operands, capacity: int) -> Launch:
    operands.order.divide(problem, *config.tile[:2])
    return Launch(((operands.order.count, 1),), operands, operands)


TINY = Family(
    name=TinyConfig.family,
    parse=TinyConfig.parse,
    options=("tiles", "splits"),
    candidates=candidates,
    sensible=sensible,
    variations=variations,
    stock=stock,
    estimate_us=estimate_us,
    shared_accesses=shared_accesses,
    source=source,
    declarations=declarations,
    launcher=launcher,
    launch=launch,
)
