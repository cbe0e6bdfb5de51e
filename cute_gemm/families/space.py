"""The part of a search that the user has pinned down."""

from dataclasses import dataclass, fields

from cute_gemm.layout.swizzle import Swizzle

STAGES = range(2, 9)
DIRECT = "direct"  # an epilogue that stores straight from registers, and so has no swizzle


def parse_epilogue(text: str) -> Swizzle | None:
    return None if text.strip().lower() == DIRECT else Swizzle.parse(text)


def epilogue_text(swizzle: Swizzle | None) -> str:
    return swizzle.triple if swizzle else DIRECT


@dataclass(frozen=True)
class Space:
    """An empty tuple leaves the choice to the family."""

    stages: tuple[int, ...] = ()
    tiles: tuple[tuple[int, ...], ...] = ()
    warps: tuple[tuple[int, ...], ...] = ()
    permutations: tuple[str, ...] = ()  # text, since N's layout alone takes its M from the warps
    swizzles: tuple[Swizzle, ...] = ()
    swizzles_b: tuple[Swizzle, ...] = ()  # for B, where it is not to follow A
    swizzles_c: tuple[Swizzle | None, ...] = ()  # None stores straight from registers
    accumulator: str = "fp32"
    warpgroups: tuple[str, ...] = ()
    clusters: tuple[tuple[int, ...], ...] = ()
    splits: tuple[int, ...] = ()

    @property
    def pinned(self) -> list[str]:
        return [field.name for field in fields(self) if getattr(self, field.name) != field.default]


def one_factor_rows[T](config: T, factors: dict[str, list[T]]) -> dict[str, list[T]]:
    """Each factor's distinct configs with `config` among them, where that leaves something to compare."""
    rows = {factor: list(dict.fromkeys([*configs, config])) for factor, configs in factors.items()}
    return {factor: configs for factor, configs in rows.items() if len(configs) > 1}
