"""Which `Swizzle<B,M,S>`? Every legal one, and padding, put through the bank model."""

from dataclasses import dataclass
from itertools import groupby, product
from pathlib import Path
from typing import Any

from cute_gemm.errors import UsageError
from cute_gemm.layout.algebra import is_power_of_two, log2, modes
from cute_gemm.layout.banks import LINE_BYTES, Cost
from cute_gemm.layout.notation import layout_text
from cute_gemm.layout.swizzle import NO_SWIZZLE, Swizzle
from cute_gemm.study.answer import Answer, prose, table
from cute_gemm.study.bank_picture import BankPicture, plot_banks
from cute_gemm.study.shared_tile import Access, SharedTile

SHOWN = 6  # swizzles in a row of the terminal's table
TMA_MODES = {Swizzle(1, 4, 3): 32, Swizzle(2, 4, 3): 64, Swizzle(3, 4, 3): 128}


@dataclass(frozen=True)
class Padding:
    elements: int
    overhead: float
    ways: int


class Judge:
    """One tile under all the accesses that it must serve."""

    def __init__(self, tile: SharedTile, accesses: list[Access]) -> None:
        self.tile, self.accesses = tile, accesses
        self.vector = max(access.vector for access in accesses)
        self._starts = [access.starts(tile) for access in accesses]

    def costs(self, swizzle: Swizzle) -> list[Cost]:
        pairs = zip(self.accesses, self._starts, strict=True)
        return [access.cost(starts, swizzle, self.tile.element_bytes) for access, starts in pairs]

    def ways(self, swizzle: Swizzle) -> int:
        return max(cost.ways for cost in self.costs(swizzle))

    def ranking(self) -> list[tuple[int, Swizzle]]:
        """By conflict and then by size. Left out are swizzles that move no address to another bank."""
        tile_bits = (self.tile.span - 1).bit_length()
        bases = range(log2(self.vector), log2(LINE_BYTES // self.tile.element_bytes))
        triples = product(range(1, tile_bits), bases, range(1, tile_bits))
        swizzles = [Swizzle(b, m, s) for b, m, s in triples if b <= s and b + m + s <= tile_bits]
        legal = [swizzle for swizzle in swizzles if not swizzle.rejection(self.vector, self.tile.span)]
        return sorted((self.ways(swizzle), swizzle) for swizzle in [NO_SWIZZLE, *legal])

    def paddings(self) -> list[Padding]:
        lengths = range(self.vector, LINE_BYTES // self.tile.element_bytes, self.vector)
        tiles = {length: padded for length in lengths if (padded := self.tile.padded(length))}
        paddings = [
            Padding(length, padded.span / self.tile.span - 1, Judge(padded, self.accesses).ways(NO_SWIZZLE))
            for length, padded in tiles.items()
        ]
        return sorted(paddings, key=lambda padding: padding.ways)

    def picture(self, swizzle: Swizzle) -> BankPicture:
        """The worst phase of the worst access."""
        costs = self.costs(swizzle)
        worst = max(range(len(costs)), key=lambda index: costs[index].ways)
        access, size = self.accesses[worst], self.tile.element_bytes
        title = f"{access.description} with {swizzle}"
        return BankPicture.of_worst_phase(title, swizzle(self._starts[worst]) * size, access.vector * size)


def explain_swizzles(tile: SharedTile, accesses: list[Access], given: Swizzle | None) -> Answer:
    judge = Judge(tile, accesses)
    if given and (reason := given.rejection(judge.vector, tile.span)):
        raise UsageError(f"on {tile.dtype} offsets, {reason}")
    ranking, paddings = judge.ranking(), judge.paddings()
    best_ways, best = ranking[0]
    judged = given or NO_SWIZZLE
    shown = dict.fromkeys([NO_SWIZZLE, given if given and given.bits else best])
    pictures = [judge.picture(swizzle) for swizzle in shown]
    data: dict[str, Any] = {
        "layout": layout_text(tile.layout),
        "dtype": tile.dtype,
        "unit": "elements",
        "swizzle": _triple(judged),
        "ways": judge.ways(judged),
        "accesses": [
            {"access": access.description, "wavefronts": cost.wavefronts, "ideal": cost.ideal, "ways": cost.ways}
            for access, cost in zip(accesses, judge.costs(judged), strict=True)
        ],
        "best": _triple(best),
        "best_ways": best_ways,
        "best_in_bytes": _triple(best.to_bytes(tile.element_bytes)),
        "rule": _rule(judge, best, best_ways),
        "cpp": f"auto smem_layout = {best.composed_cpp(tile.layout)};",
        "ranking": [{"swizzle": _triple(swizzle), "ways": ways} for ways, swizzle in ranking],
        "padding": [vars(padding) for padding in paddings],
    }
    blocks = [
        prose(
            f"Layout {data['layout']} of {tile.dtype}, under {' and '.join(a.description for a in accesses)}.",
            f"It is the first of {tile.stages} stages." if tile.stages > 1 else "",
            "Swizzles are B,M,S on element offsets, unless bytes are named.",
            _transposition(tile, accesses),
        ),
        *([_verdict(judge, given, best, best_ways)] if given else []),
        f"{'Smallest conflict-free' if best_ways == 1 else f'None is conflict-free. Least bad, {best_ways}-way'}: "
        f"{best}{_twin(best, tile)}\n  {data['cpp']}",
        prose(data["rule"]),
        _ranking_table(ranking, paddings),
        *(picture.text() for picture in pictures),
    ]

    def plot(path: Path) -> None:
        plot_banks(pictures, path)

    return Answer(data, blocks, plot)


def _triple(swizzle: Swizzle) -> list[int]:
    return [swizzle.bits, swizzle.base, swizzle.shift]


def _conflict(ways: int) -> str:
    return "conflict-free" if ways == 1 else f"{ways}-way"


def _transposition(tile: SharedTile, accesses: list[Access]) -> str:
    if not any(access.description.startswith("ldmatrix.trans") for access in accesses):
        return ""
    caveat = (
        "" if tile.element_bytes == 2 else f" It moves 16-bit units, so it does not transpose {tile.dtype} elements."
    )
    return f"ldmatrix.trans reads 8 rows of 16 bytes like the plain form, and transposes on the way.{caveat}"


def _twin(swizzle: Swizzle, tile: SharedTile) -> str:
    if not swizzle.bits:
        return ""
    twin = swizzle.to_bytes(tile.element_bytes)
    mode = f", the {TMA_MODES[twin]}-byte mode of TMA and WGMMA" if twin in TMA_MODES else ""
    return f"\n  On byte addresses it is {twin}{mode}."


def _verdict(judge: Judge, given: Swizzle, best: Swizzle, best_ways: int) -> str:
    ways, size = judge.ways(given), judge.tile.element_bytes
    costs = zip(judge.accesses, judge.costs(given), strict=True)
    lines = [
        f"Given: {given} is {_conflict(ways)}{f', a tie with {best}' if ways == best_ways and given != best else ''}."
    ]
    lines += [f"  {a.description}: wavefronts {cost.wavefronts:g}, ideal {cost.ideal}." for a, cost in costs]
    if given in TMA_MODES and size > 1 and ways > 1:
        return "\n".join(
            [*lines, f"  Hopper's {given} acts on bytes; on these offsets that is {given.from_bytes(size)}."]
        )
    return "\n".join(lines) + _twin(given, judge.tile)


def _rule(judge: Judge, best: Swizzle, ways: int) -> str:
    size = judge.tile.element_bytes
    if not best.bits:
        return "The lanes of each phase already fall on different banks." if ways == 1 else "No swizzle helps here."
    first = best.base + best.shift
    cols = max((size for size, stride in modes(judge.tile.layout) if stride == 1), default=1)
    sentences = [
        f"M={best.base}: {2**best.base}-element ({size << best.base}-byte) runs stay whole.",
        f"B={best.bits}: they take {2**best.bits} different places, for lanes that would otherwise share banks.",
        f"S={best.shift}: the place is chosen by the offset's bits from M+S={first} up, "
        f"which change every {size << first:,} bytes.",
    ]
    if is_power_of_two(cols) and best == Swizzle.for_rows(cols, size):
        sentences.append(
            f"For rows of 2^r 16-byte chunks (here r={log2(cols * size // 16)}) that is M = log2(16 / element bytes), "
            "B = min(r, 3), S = max(r, 3)."
        )
    return "Rule. " + " ".join(sentences)


def _ranking_table(ranking: list[tuple[int, Swizzle]], paddings: list[Padding]) -> str:
    swizzles = {
        ways: [s.triple if s.bits else "none" for _, s in group] for ways, group in groupby(ranking, lambda r: r[0])
    }
    rows = []
    for ways in sorted({*swizzles, *(padding.ways for padding in paddings)}):
        tied = swizzles.get(ways, [])
        least = next((padding for padding in paddings if padding.ways == ways), None)
        rows.append(
            {
                "Conflict": _conflict(ways),
                "B,M,S (a row is a tie)": "  ".join(tied[:SHOWN])
                + (f"  and {len(tied) - SHOWN} more" * (len(tied) > SHOWN)),
                "Or pad rows by": f"{least.elements} (+{100 * least.overhead:.3g}% memory)" if least else "",
            }
        )
    return table(rows)
