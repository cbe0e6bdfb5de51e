"""The multi-stage kernel's grid."""

from cute_gemm.families.multistage.config import MultistageConfig
from cute_gemm.runtime.launch import Launch, Operands


def launch(config: MultistageConfig, operands: Operands, workspace: int, capacity: int) -> Launch:
    # Blocks are persistent: as many as the device holds at once, each looping over tiles.
    return Launch(((min(config.tile_count(operands.c.rows, operands.c.cols), capacity), 1),), operands)
