"""Figures in one style. They use no pyplot, so they need no screen and keep no state."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike, NDArray

_ROLE_COLOURS = {
    "train": ("#0072b2", "#56b4e9", "#009e73", "#332288", "#44aa99", "#117733", "#6f8fe8"),
    "test": ("#d55e00", "#e69f00", "#cc79a7", "#882255", "#b8a000", "#e8384f", "#8c510a"),
}
_ATOM_STYLES = {1: ("#b9c0c9", 0.35), 5: ("#e8799b", 1.0), 6: ("#39414d", 1.0), 7: ("#4f9fe0", 1.0)}


def panels(columns: int, rows: int = 1, height: float = 3.0) -> tuple[Figure, list[Axes]]:
    """A figure as wide as the report, and its panels in reading order."""
    figure = Figure(figsize=(min(9.0, 4.5 * columns), height * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).ravel())
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
        each.tick_params(labelsize=8)
    return figure, axes


def label(axes: Axes, title: str = "", x: str = "", y: str = "") -> None:
    """Title and axis labels, and a legend if anything has a label. Text is never read as mathematics."""
    axes.set_title(title, fontsize=10, parse_math=False)
    axes.set_xlabel(x, fontsize=9)
    axes.set_ylabel(y, fontsize=9)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(fontsize=7, frameon=False)


def draw_atoms(axes: Axes, numbers: NDArray[np.integer], positions: NDArray[np.floating], title: str = "") -> None:
    """A flat structure: carbon dark, boron pink, nitrogen blue."""
    colours, sizes = zip(*(_ATOM_STYLES[number] for number in numbers), strict=True)
    axes.scatter(
        positions[:, 0],
        positions[:, 1],
        c=colours,
        s=np.array(sizes) * 9000 / np.ptp(positions, axis=0).max() ** 2,
        linewidths=0,
    )
    axes.set(aspect="equal")
    axes.set_axis_off()
    label(axes, title)


def colour(role: str) -> str:
    """A set's colour in every figure: training sets are cool, test sets warm, and all others grey."""
    for start, (own, *further) in _ROLE_COLOURS.items():
        if role.startswith(start):
            return own if role == start else further[zlib.crc32(role.encode()) % len(further)]
    return "#7a828e"


def parity(axes: Sequence[Axes], sets: Mapping[str, tuple[ArrayLike, ArrayLike]], title: str, quantity: str) -> None:
    """In two panels, for each set: predicted against computed values, and the residuals."""
    for name, (truth, predicted) in sets.items():
        style: dict[str, Any] = {"s": 12, "alpha": 0.7, "linewidths": 0, "color": colour(name)}
        axes[0].scatter(truth, predicted, label=name if len(sets) > 1 else None, **style)
        axes[1].scatter(truth, np.asarray(predicted) - np.asarray(truth), **style)
    lowest = min(np.min(np.asarray(truth)) for truth, _ in sets.values())
    axes[0].axline((lowest, lowest), slope=1, color="#888", linewidth=0.7, zorder=0)
    axes[1].axhline(0, color="#888", linewidth=0.7, zorder=0)
    label(axes[0], title, f"computed {quantity}", f"predicted {quantity}")
    label(axes[1], "residuals", f"computed {quantity}", "predicted − computed")


def rate_curve(
    axes: Axes, x: Sequence[float], rates: Sequence[Sequence[float | None]], name: str, **style: Any
) -> None:
    """A curve of rates with their intervals, as metrics.rate gives them."""
    middle, low, high = np.array(rates, dtype=float).reshape(-1, 3).T
    (line,) = axes.plot(x, middle, marker="o", markersize=3, label=name, **style)
    axes.fill_between(x, low, high, color=line.get_color(), alpha=0.12, linewidth=0)
