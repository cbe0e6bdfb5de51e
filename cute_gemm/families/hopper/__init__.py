"""TMA, `wgmma` and specialised warps: the kernel of templates/hopper.cuh, for sm_90."""

from functools import partial

from cute_gemm.families.family import Family
from cute_gemm.families.hopper.config import HopperConfig
from cute_gemm.families.hopper.declarations import declarations
from cute_gemm.families.hopper.field import DENSE
from cute_gemm.families.hopper.grid import launch
from cute_gemm.families.hopper.plan import shared_accesses
from cute_gemm.families.hopper.search import candidates, sensible, variations
from cute_gemm.families.hopper.source import launcher, source
from cute_gemm.families.hopper.stock import CONFIGS, stock

HOPPER = Family(
    name=HopperConfig.family,
    parse=HopperConfig.parse,
    options=("stages", "tiles", "swizzles", "warpgroups", "clusters", "splits"),
    candidates=partial(candidates, DENSE),
    sensible=partial(sensible, DENSE),
    variations=partial(variations, DENSE),
    stock=partial(stock, DENSE, CONFIGS),
    estimate_us=DENSE.estimate_us,
    shared_accesses=shared_accesses,
    source=source,
    declarations=declarations,
    launcher=launcher,
    launch=launch,
)
