"""`cp.async`, `ldmatrix` and `mma.sync`: the kernel of templates/multistage.cuh, for sm_80 and later."""

from cute_gemm.families.family import Family
from cute_gemm.families.multistage.config import MultistageConfig
from cute_gemm.families.multistage.declarations import declarations
from cute_gemm.families.multistage.estimate import estimate_us
from cute_gemm.families.multistage.grid import launch
from cute_gemm.families.multistage.plan import shared_accesses
from cute_gemm.families.multistage.search import candidates, sensible, stock, variations
from cute_gemm.families.multistage.source import source

MULTISTAGE = Family(
    name=MultistageConfig.family,
    parse=MultistageConfig.parse,
    options=("stages", "tiles", "warps", "permutations", "swizzles", "swizzles_b", "swizzles_c", "accumulator"),
    candidates=candidates,
    sensible=sensible,
    variations=variations,
    stock=stock,
    estimate_us=estimate_us,
    shared_accesses=shared_accesses,
    source=source,
    declarations=declarations,
    launcher=lambda *_: '#include "multistage_launcher.cu"\n',
    launch=launch,
)
