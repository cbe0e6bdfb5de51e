"""One look for every picture. Figures are made without pyplot, so no window or global state is involved."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.textpath import TextPath
from matplotlib.transforms import IdentityTransform
from numpy.typing import ArrayLike

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, RED, GREEN = "#0072B2", "#E69F00", "#D55E00", "#009E73"


def new_axes(width: float, height: float, rows: int = 1, cols: int = 1, **ratios: Any) -> list[Axes]:
    figure = Figure((width, height), dpi=110, layout="constrained")
    figure.subplots(rows, cols, **ratios)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure.axes


def save(axes: Axes, path: Path) -> None:
    """Saves the whole figure that `axes` is part of."""
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(path)


def label_points(axes: Axes, x: ArrayLike, y: ArrayLike, numbers: ArrayLike, points: float) -> None:
    """Centred numbers as one collection: a thousand separate texts would take seconds."""
    outlines = {number: TextPath((-0.32 * len(str(number)), -0.36), str(number), 1) for number in np.unique(numbers)}
    collection = PathCollection(
        [outlines[number] for number in np.ravel(numbers)],
        sizes=[points**2],
        offsets=np.column_stack([np.ravel(x), np.ravel(y)]),
        offset_transform=axes.transData,
        transform=IdentityTransform(),
        facecolor="k",
        linewidth=0,
    )
    axes.add_collection(collection, autolim=False)


def plot_errors(depths: Sequence[int], errors: Mapping[str, Sequence[float]], path: Path) -> None:
    (axes,) = new_axes(7, 3.6)
    for (label, values), marker in zip(errors.items(), "os+x", strict=False):
        axes.loglog(depths, values, marker=marker, label=label)
    axes.set_xticks(depths, [f"{depth:,}" for depth in depths])
    axes.set_xticks([], minor=True)
    axes.set(xlabel="K", ylabel="Relative error of the fp16 result")
    axes.legend(frameon=False)
    save(axes, path)
