"""Hypothesis strategies for the layout algebra."""

from hypothesis import strategies as st
from pycute import Layout

from cute_gemm.families.hopper.config import ARRANGEMENTS, HopperConfig
from cute_gemm.families.hopper.rules import SWIZZLE_SPANS
from cute_gemm.families.multistage.config import MultistageConfig
from cute_gemm.families.tiny.config import TinyConfig
from cute_gemm.layout.mma import TiledMma
from cute_gemm.layout.swizzle import Swizzle


@st.composite
def swizzles(draw, least_base=0):
    bits = draw(st.integers(0, 3))
    return Swizzle(bits, draw(st.integers(least_base, 4)), draw(st.integers(bits, 4)) * draw(st.sampled_from([1, -1])))


@st.composite
def mmas(draw):
    """Any order of N's bits that keeps a register's two columns together."""
    warps = draw(st.sampled_from([(1, 1), (1, 2), (2, 1), (2, 2), (4, 1), (1, 4), (2, 4), (4, 2)]))
    bits = (8 * warps[1] * draw(st.sampled_from([1, 2, 4]))).bit_length() - 1
    order = draw(st.just(range(1, bits)) | st.permutations(range(1, bits)))
    n = Layout((2,) * bits, (1, *(2**bit for bit in order)))
    return TiledMma.of(warps, 16 * warps[0] * draw(st.sampled_from([1, 2])), n, draw(st.sampled_from([16, 32])))


@st.composite
def configs(draw):
    mma = draw(mmas())
    m, n, k = mma.tile
    return MultistageConfig(
        tile=(m * draw(st.integers(1, 3)), n * draw(st.integers(1, 3)), k * draw(st.sampled_from([2, 4]))),
        mma=mma,
        stages=draw(st.integers(2, 8)),
        swizzle_a=draw(swizzles(least_base=3)),
        swizzle_b=draw(swizzles(least_base=3)),
        swizzle_c=draw(st.none() | swizzles(least_base=3)),
        accumulator=draw(st.sampled_from(["fp32", "fp16"])),
    )


@st.composite
def hopper_configs(draw):
    schedule, swapped = draw(st.sampled_from(list(ARRANGEMENTS.values())))
    left, right = 64 * draw(st.integers(1, 4)), 8 * draw(st.integers(1, 32))
    cluster = draw(st.sampled_from([(1, 1, 1), (2, 1, 1), (1, 2, 1), (1, 1, 3)]))
    return HopperConfig(
        tile=(*((right, left) if swapped else (left, right)), draw(st.sampled_from([64, 128]))),
        schedule=schedule,
        swapped=swapped,
        stages=draw(st.integers(2, 4)),
        swizzle=draw(st.sampled_from(list(SWIZZLE_SPANS))),
        cluster=cluster,
        split=cluster[2] * draw(st.sampled_from([1, 1, 5])),
        band=draw(st.integers(1, 16)),
        prefetch=draw(st.none() | st.integers(0, 16)),
        streams_b=draw(st.booleans()),
        warms=draw(st.booleans()),
    )


def tiny_configs():
    return st.builds(TinyConfig, st.tuples(*[st.integers(1, 4096)] * 3), st.integers(1, 32), st.booleans())
