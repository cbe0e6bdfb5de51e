"""TMA, `wgmma` and specialised warps: the kernel of templates/hopper.cuh, for sm_90."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from cute_gemm.families.family import Family
from cute_gemm.families.hopper.config import HopperConfig
from cute_gemm.families.hopper.declarations import declarations
from cute_gemm.families.hopper.field import DENSE, Variant
from cute_gemm.families.hopper.grid import launch
from cute_gemm.families.hopper.plan import shared_accesses
from cute_gemm.families.hopper.search import candidates, sensible, variations
from cute_gemm.families.hopper.source import launcher, source
from cute_gemm.families.hopper.stock import CONFIGS, stock


def on_hopper(variant: Variant, stock_configs: Sequence[HopperConfig], **own: Any) -> Family[Any]:
    """A family on this main loop. `own` is the fields in which it differs."""
    family: Family[Any] = Family(
        name=variant.config.family,
        parse=variant.config.parse,
        options=("stages", "tiles", "swizzles", "warpgroups", "clusters", "splits"),
        candidates=partial(candidates, variant),
        sensible=partial(sensible, variant),
        variations=partial(variations, variant),
        stock=partial(stock, variant, stock_configs),
        estimate_us=variant.estimate_us,
        shared_accesses=shared_accesses,
        source=source,
        launch=launch,
    )
    return replace(family, **own)


HOPPER = on_hopper(DENSE, CONFIGS, declarations=declarations, launcher=launcher)
