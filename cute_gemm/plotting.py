"""One look for every picture. Figures are made without pyplot, so no window or global state is involved."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure


def new_axes(width: float, height: float, rows: int = 1, cols: int = 1) -> list[Axes]:
    figure = Figure((width, height), dpi=110, layout="constrained")
    figure.subplots(rows, cols)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure.axes


def save(axes: Axes, path: Path) -> None:
    """Saves the whole figure that `axes` is part of."""
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(path)
