"""The multi-stage kernel's grid."""

from cute_gemm.families.multistage.config import MultistageConfig
from cute_gemm.problem import Form, Problem
from cute_gemm.runtime.arguments import Launch, Operands


def launch(config: MultistageConfig, problem: Problem, form: Form, operands: Operands, capacity: int) -> Launch:
    operands.order.divide(problem, *config.tile[:2])
    # Blocks are persistent: as many as the device holds at once, each looping over tiles.
    return Launch(((min(operands.order.count, capacity), 1),), operands, operands)
