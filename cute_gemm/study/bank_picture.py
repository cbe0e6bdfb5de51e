"""One phase of an access, drawn as banks across and wavefronts down."""

from dataclasses import dataclass
from pathlib import Path
from textwrap import indent

from tabulate import tabulate

from cute_gemm.layout.algebra import Offsets
from cute_gemm.layout.banks import BANK_BYTES, LINE_BYTES, phase_lanes, phase_wavefronts


@dataclass(frozen=True)
class BankPicture:
    title: str
    columns: list[list[int]]  # for each group of banks, a lane for each different word that is asked of it

    @classmethod
    def of_worst_phase(cls, title: str, addresses: Offsets, access_bytes: int) -> "BankPicture":
        lanes, unit_bytes = phase_lanes(access_bytes), max(access_bytes, BANK_BYTES)
        first = int(phase_wavefronts(addresses, access_bytes).argmax()) * lanes
        words: list[dict[int, int]] = [{} for _ in range(LINE_BYTES // unit_bytes)]
        for index, address in enumerate(addresses.ravel()[first : first + lanes].tolist(), first):
            words[address % LINE_BYTES // unit_bytes].setdefault(address // unit_bytes, index % addresses.shape[1])
        return cls(title, [list(column.values()) for column in words])

    @property
    def ways(self) -> int:
        return max(map(len, self.columns))

    @property
    def caption(self) -> str:
        return f"{self.title}: {'no lanes collide' if self.ways == 1 else f'{self.ways}-way'}"

    @property
    def bank_labels(self) -> list[str]:
        width = LINE_BYTES // BANK_BYTES // len(self.columns)
        return [f"{i * width}-{(i + 1) * width - 1}" if width > 1 else str(i) for i in range(len(self.columns))]

    def text(self) -> str:
        cells = [[f"{lane}{'*' * (len(lanes) > 1)}" for lane in lanes] for lanes in self.columns]
        rows = [
            [f"wavefront {row + 1}", *(column[row] if row < len(column) else "." for column in cells)]
            for row in range(self.ways)
        ]
        grid = tabulate([["banks", *self.bank_labels], *rows], tablefmt="plain", disable_numparse=True)
        key = " (* marks colliding lanes)" if self.ways > 1 else ""
        return f"{self.caption}{key}\n{indent(grid, '  ')}"


def plot_banks(pictures: list[BankPicture], path: Path) -> None:
    from cute_gemm.plotting import BLUE, RED, new_axes, save

    heights = [picture.ways for picture in pictures]
    panels = new_axes(9, 1.1 * len(pictures) + 0.3 * sum(heights), len(pictures), height_ratios=heights)
    for axes, picture in zip(panels, pictures, strict=True):
        for bank, lanes in enumerate(picture.columns):
            for row, lane in enumerate(lanes, 1):
                bar = axes.bar(bank, 0.9, 0.94, row - 0.45, color=RED if len(lanes) > 1 else BLUE)
                axes.bar_label(bar, [f"lane {lane}" if len(picture.columns) <= 8 else lane], label_type="center", c="w")
        axes.set_xticks(range(len(picture.columns)), picture.bank_labels, fontsize=8)
        axes.set(xlim=(-0.5, len(picture.columns) - 0.5), ylim=(picture.ways + 0.5, 0.5), xlabel="Banks")
        axes.set(yticks=range(1, picture.ways + 1), ylabel="Wavefront", title=picture.caption)
    save(panels[0], path)
