"""The report of a sweep: each result against each varied key, the curves that runs made, and the fits."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analysis.plots import label, panels, parity
from workflows.sweep import rows
from workflows.sweep.step import Step, lineage
from workflows.sweep.values import is_replica_key, quantities
lazy from orchestrator.dataset import Sample
lazy from orchestrator.models import Model

MAX_PANELS = 36
MAX_LINES = 10
MAX_BAND_STRUCTURES = 6
MAX_DOTS = 20_000
_MAX_NAMED_TICKS = 25
_BAND_WINDOW_EV = (-12, 10)
_CURVES = {"rdf": "The radial distribution function", "msd": "The mean square displacement"}
Captioned = Iterator[tuple[str, Figure]]


def _literal(text: object) -> str:
    """matplotlib would read what stands between two `$` as mathematics."""
    return str(text)[:60].replace("$", r"\$")


def _title(point: Iterable[tuple[str, object]]) -> str:
    return ", ".join(_literal(f"{key} = {value}") for key, value in point)


@dataclass
class _Step:
    """What is drawn of one step's jobs."""

    points: list[rows.Row] = field(default_factory=list)
    results: dict[str, dict[int, float]] = field(default_factory=lambda: defaultdict(dict))
    curves: dict[str, dict[str, dict[str, Any]]] = field(default_factory=lambda: defaultdict(dict))
    """For each kind of curve, the features of the first replica at each of the first points."""
    keys: set[str] = field(default_factory=set)
    """Those that acted on it, or on a step that led to it."""

    def add(self, sample: Sample, step: Step) -> None:
        self.keys |= rows.keys_used(sample, step)
        for name, value in rows.measured(sample).items():
            if value is not None:
                self.results[name][len(self.points)] = value
        self.points.append(point := rows.varied(sample.inputs))
        for kind in sample.features.keys() & {*_CURVES, "bands", "dos"}:
            if len(self.curves[kind]) < MAX_LINES and isinstance(sample.features[kind], dict):
                title = _title(each for each in point.items() if not is_replica_key(each[0]))
                self.curves[kind].setdefault(title, sample.features[kind])

    def column(self, name: str) -> Any:
        values = np.full(len(self.points), np.nan)
        known = self.results.get(name, {})
        values[list(known)] = list(known.values())
        return values


def _grid(count: int) -> tuple[Figure, list[Axes]]:
    """With fixed margins, since a layout engine would draw every panel twice."""
    columns = min(count, 2 if count == 4 else 3)
    lines = math.ceil(count / columns)
    width, height = min(9.0, 4.5 * columns), (2.4 if count > 2 else 3.0) * lines + 0.5
    figure = Figure(figsize=(width, height))
    margins = {"left": 0.75 / width, "right": 1 - 0.15 / width, "bottom": 0.6 / height, "top": 1 - 0.75 / height}
    grid = figure.add_gridspec(lines, columns, wspace=0.36, hspace=0.6, **margins)
    axes = [figure.add_subplot(grid[index]) for index in range(count)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
        each.tick_params(labelsize=8)
        each.locator_params(nbins=4)
        each.ticklabel_format(useOffset=False)
        each.yaxis.offsetText.set_fontsize(7)
    return figure, axes


def _draw_line(axes: Axes, x: Any, y: Any, errors: Any, name: str, joined: bool) -> None:
    """Each job is a dot, and the line goes through the mean at each x."""
    x, y, errors = (each[np.isfinite(y)] for each in (x, y, errors))
    places, which, counts = np.unique(x, return_inverse=True, return_counts=True)
    means, alone = np.bincount(which, y) / counts, len(places) == len(x)
    marker = "o" if alone and len(x) < 100 else ""
    (line,) = axes.plot(places, means, marker=marker, ms=4, lw=1.2 * joined, label=name)
    if not marker:
        stride = math.ceil(len(x) / MAX_DOTS) or 1
        axes.plot(x[::stride], y[::stride], ".", color=line.get_color(), alpha=0.5, ms=5, mew=0)
    if np.isfinite(errors).any() and len(x) <= 1000:
        axes.vlines(x, y - errors, y + errors, color=line.get_color(), lw=0.8)


def _against(step: _Step, key: str, others: Sequence[str], names: Sequence[str]) -> tuple[str, Figure]:
    values = [point[key] for point in step.points]
    words = [] if (numbers := quantities(values)) else list(dict.fromkeys(values))
    places = {word: place for place, word in enumerate(words)}
    x = np.array(numbers[0] if numbers else [places[value] for value in values])
    lines = defaultdict(list)
    for index, point in enumerate(step.points):
        lines[tuple((other, point[other]) for other in others)].append(index)
    # A table of points may change several keys together, and then no line holds the others still.
    apart = len(lines) <= MAX_LINES and len(lines) < len(step.points)
    joined = bool(numbers) and not is_replica_key(key) and (apart or len(set(values)) < len(values))
    figure, axes = _grid(len(names))
    for each, name in zip(axes, names, strict=True):
        y, errors = step.column(name), step.column(re.sub("_mean$", "_error", name) if name.endswith("_mean") else "")
        each.locator_params("x", integer=bool((x % 1 == 0).all()))
        for held, chosen in lines.items() if apart else [((), list(range(len(x))))]:
            _draw_line(each, x[chosen], y[chosen], errors[chosen], _title(held), joined)
        if 0 < len(words) <= _MAX_NAMED_TICKS:
            each.set_xticks(range(len(words)), [_literal(word)[-14:] for word in words], rotation=25, fontsize=7)
        each.set_title(_literal(name), fontsize=10, y=1.07)
        each.set_xlabel(_literal(f"{key} ({numbers[1]})" if numbers and numbers[1] else key), fontsize=9)
    if apart and others:
        handles, texts = axes[0].get_legend_handles_labels()
        across = max(1, int(17 * figure.get_figwidth() / (8 + max(map(len, texts)))))
        figure.legend(handles, texts, loc="upper center", ncols=across, fontsize=7, frameon=False)
    caption = f"against {key}. Each dot is a job"
    if joined:
        caption += ", and a line joins their means" + (f" over {', '.join(others)}" if others and not apart else "")
    if len(words) > _MAX_NAMED_TICKS:
        caption += f". The values of {key} are numbered in their order"
    return caption, figure


def _results(role: str, step: _Step) -> Captioned:
    keys = [key for key in step.points[0] if key in step.keys and len({point[key] for point in step.points}) > 1]
    bars = {
        re.sub("mean$", end, name) for name in step.results if name.endswith("_mean") for end in ("error", "samples")
    }
    constant = [name for name, values in step.results.items() if len(set(values.values())) == 1 and name not in bars]
    names = sorted(
        (name for name in step.results if name not in bars and name not in constant),
        key=lambda name: not name.endswith("_mean"),
    )
    notes = ["Bars are one standard error."] if bars & step.results.keys() else []
    if constant:
        notes.append(f"The same in every job: {', '.join(constant)}.")
    if names[MAX_PANELS:]:
        notes.append(f"Not drawn: {', '.join(names[MAX_PANELS:])}.")
    for key in keys if (names := names or constant) else ():
        others = [other for other in keys if other != key and not is_replica_key(other)]
        caption, figure = _against(step, key, others, names[:MAX_PANELS])
        yield " ".join([f"{role}: each result {caption}.", *notes]), figure
        notes = []


def _curves(role: str, step: _Step) -> Captioned:
    for kind, what in {**_CURVES, "dos": "The density of states"}.items():
        if curves := step.curves.get(kind):
            figure, (axes,) = panels(1, height=3.4)
            figure.set_figwidth(6.5)
            for title, curve in curves.items():
                axes.plot(curve["x"], curve["y"], lw=1.2, label=title)
            label(axes, "", curve["x_label"], curve["y_label"])
            yield f"{role}: {what.lower()}, of {len(curves)} of {len(step.points)} jobs.", figure


def _bands(role: str, step: _Step) -> Captioned:
    if not (chosen := list(step.curves["bands"].items())[:MAX_BAND_STRUCTURES]):
        return
    columns = min(3, len(chosen))
    figure, axes = panels(columns, math.ceil(len(chosen) / columns), height=4)
    for each, (title, bands) in zip(axes, chosen, strict=False):
        for energies, colour in zip(bands["energies_ev"], ("C0", "C3"), strict=False):
            each.plot(bands["path"], energies, color=colour, lw=1)
        names = [re.sub(r"(?i)^\\?(gamma|g)$", "Γ", name) for name in bands["labels"]]
        if names:
            each.set_xticks(bands["ticks"], map(_literal, names))
        each.grid(axis="x", color="#ccc", lw=0.6)
        each.axhline(0, color="#888", lw=0.7, ls="--")
        each.margins(x=0)
        each.set_ylim(_BAND_WINDOW_EV)
        label(each, title.replace(r"\$", "$"), "", "E − E_F (eV)")
    for unused in axes[len(chosen) :]:
        unused.set_axis_off()
    spin = " Spin up is blue, and spin down red." if any(len(bands["energies_ev"]) > 1 for _, bands in chosen) else ""
    yield f"{role}: the bands, of {len(chosen)} of {len(step.points)} jobs.{spin}", figure


def _fit(model: Model) -> tuple[str, Figure]:
    figure, axes = panels(2, height=3.4)
    parity(axes, {"test": (model.arrays["computed"], model.arrays["held_out"])}, "", _literal(model.card["predict"]))
    return f"{model.name}: each row, predicted by a fit that saw no row of its group.", figure


def figures(samples: Iterable[Sample], steps: list[Step], models: Sequence[Model]) -> Captioned:
    """Each step's in turn, and then the fits'."""
    by_role, drawn = {step.role: step for step in steps}, {step.role: _Step() for step in steps}
    for sample in samples:
        if step_of_sample := by_role.get(sample.role):  # A step may have been renamed since.
            drawn[sample.role].add(sample, step_of_sample)
    for role, step in drawn.items():
        step.keys.update(*(drawn[earlier.role].keys for earlier in lineage(steps, role)[:-1]))
        for draw in (_results, _curves, _bands) if step.points else ():
            yield from draw(role, step)
    yield from map(_fit, models)
