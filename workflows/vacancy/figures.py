"""The vacancy report's figures."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from analysis import plots
from analysis.vibration.detector import STONE_WALES, VACANCY, Detector
from analysis.vibration.probe import Array, ProbeMap, probe_map
from analysis.vibration.statistics import power_spectrum
from orchestrator.dataset import Dataset, Sample
from orchestrator.engines.lammps import Trajectory
from orchestrator.models import Model
from workflows.vacancy.dynamics import FRAME_FS

_RATES = {"ta": "TA", "tpr": "TPR", "tnr": "TNR"}
_CELL = "cell size a (Å)"
Meshes = list[dict[str, Any]]


def draw_map(axes: Axes, probe: ProbeMap, found: Array | None, truth: Array | None, title: str) -> None:
    """A probe map on a logarithmic scale. Circles are true defects, + a reported vacancy and x a Stone-Wales one."""
    norm = LogNorm() if np.nanmin(probe.msd) > 0 else None
    mesh = axes.pcolormesh(probe.x, probe.y, probe.msd.T, norm=norm, cmap="magma")
    axes.figure.colorbar(mesh, ax=axes, label="msd (Å²)", shrink=0.8)
    if truth is not None:
        axes.scatter(truth[:, 0], truth[:, 1], s=130, facecolors="none", edgecolors="white", linewidths=1)
    if found is not None:
        for kind, marker, colour in ((VACANCY, "+", "#00c8ff"), (STONE_WALES, "x", "#50f050")):
            x, y = found[found[:, 3] == kind, :2].T
            axes.scatter(x, y, marker=marker, color=colour, s=45, linewidths=1.3)
    axes.set(aspect="equal")
    plots.label(axes, title, "x (Å)", "y (Å)")


def all_figures(data: Dataset, models: list[Model]) -> Iterator[tuple[str, Figure]]:
    """As many as the data and the models allow."""
    named, first = {model.name: model for model in models}, list(islice(data.samples(), 200))
    if not first:
        return
    tested = [*islice(data.samples("test"), 5)] or first[-5:]
    shown = max(tested, key=lambda sample: len(sample.features["vacancies"]))
    found = Detector.from_arrays(named["detector"].arrays) if "detector" in named else None
    yield (
        f"Probe maps of a {shown.role} sheet. Circles are its defects. Our detector reports vacancies at the blue "
        "crosses, and Stone-Wales defects at the green ones.",
        _maps(shown, found),
    )
    if found:
        yield (
            "Our detector beside plain peak finding, and its learning curve on the validation sheets.",
            _detector(named["detector"]),
        )
    yield (
        "Two sheets, with each atom coloured by its vibrational energy (the paper's Figure 1).",
        _sheets([first[0], shown]),
    )
    yield (
        "From vibration to features: a stencil of cells, and one atom's height and spectrum (the paper's Figure 2).",
        _features(first[0]),
    )
    for case, scores in named["paper-logistic"].metrics.items() if "paper-logistic" in named else ():
        meshes, which = scores["meshes"], "4" if case == "one defect" else "5"
        yield (
            f"The paper's method with {case}: validation on small sheets (its Figures 3 and S1). "
            "Bands are 95% intervals.",
            _validation(meshes),
        )
        yield (
            f"The same on {scores['test_sheets']} large sheets (its Figure {which}). "
            "The control has no vibration, and scores by "
            "counting atoms. The dense test adds a query at every vacancy.",
            _test(meshes),
        )
        yield (
            f"With {case}: weighted costs (its Figure 6), and the five kinds of edge cell (its Figures S3 to S7).",
            _variants(meshes),
        )


def _maps(sample: Sample, detector: Detector | None) -> Figure:
    figure, axes = plots.panels(2, height=3.9)
    for each, width in zip(axes, (1.5, 3.0), strict=True):
        probe = probe_map(sample.features["positions"], sample.features["energy"], width)
        draw_map(
            each,
            probe,
            detector.defects(probe) if detector else None,
            sample.features["vacancies"],
            f"probe width {width:g} Å",
        )
    return figure


def _detector(model: Model) -> Figure:
    figure, (bars, curve) = plots.panels(2)
    scores: dict[str, Any] = next(iter(model.metrics["test"].values()), {})
    for shift, key, name in ((-0.2, "f1", "our detector"), (0.2, "peak_finding_f1", "peak finding")):
        shade = plots.colour("test" if key == "f1" else name)
        values = [each[key] or 0 for each in scores.values()]
        bars.bar_label(
            bars.barh(np.arange(len(values)) + shift, values, 0.4, color=shade, label=name),
            fmt="%.2f",
            fontsize=7,
            padding=2,
        )
    bars.set(yticks=range(len(scores)), yticklabels=list(scores), xlim=(0, 1.1), ylim=(len(scores) + 0.5, -0.6))
    plots.label(bars, "first test set", "F1")
    curve.plot(*np.array(model.metrics["learning_curve"], dtype=float).T, marker="o", color=plots.colour("train"))
    plots.label(curve, "", "maps seen", "validation F1")
    return figure


def _atoms(axes: Axes, sample: Sample) -> None:
    positions, holes = sample.features["positions"], sample.features["vacancies"]
    axes.scatter(
        positions[:, 0],
        positions[:, 1],
        c=sample.features["energy"],
        s=3e4 / np.ptp(positions) ** 2,
        cmap="viridis",
        linewidths=0,
    )
    axes.scatter(holes[:, 0], holes[:, 1], marker="x", color="crimson", s=25)
    axes.set(aspect="equal")
    plots.label(axes, f"{sample.role}: {len(positions)} atoms", "x (Å)", "y (Å)")


def _sheets(samples: list[Sample]) -> Figure:
    figure, axes = plots.panels(2, height=3.6)
    for each, sample in zip(axes, samples, strict=True):
        _atoms(each, sample)
    return figure


def _features(sample: Sample) -> Figure:
    figure, (stencil, series, spectrum) = plots.panels(3, height=2.7)
    _atoms(stencil, sample)
    region = sample.features["region"]
    x, y = (region.mean(axis=0) + np.arange(-2.5, 3)[:, None] * np.ptp(region, axis=0) / 9).T
    stencil.vlines(x, y[0], y[-1], colors="k", linewidths=0.6)
    stencil.hlines(y, x[0], x[-1], colors="k", linewidths=0.6)
    try:
        z = (
            np.array(Trajectory.read(sample.folder).positions[:, len(sample.features["energy"]) // 2, 2:])
            if sample.folder
            else None
        )
    except FileNotFoundError:
        z = None
    if z is None:
        for each in (series, spectrum):
            each.set_axis_off()
        plots.label(series, "The trajectory was not kept.")
        return figure
    series.plot(np.arange(len(z)) * FRAME_FS / 1e3, z - z.mean(), linewidth=0.8)
    plots.label(series, "", "time (ps)", "z (Å)")
    spectrum.semilogy(np.fft.rfftfreq(len(z), FRAME_FS / 1e3)[1:], power_spectrum(z)[1:], linewidth=0.8)
    plots.label(spectrum, "", "frequency (THz)", "power (Å²)")
    return figure


def _curve(axes: Axes, meshes: Meshes, path: list[Any], name: str, **style: Any) -> None:
    rates: list[Any] = meshes
    for key in path:
        rates = [each[key] for each in rates]
    plots.rate_curve(axes, [mesh["cell_angstrom"] for mesh in meshes], rates, name, **style)


def _validation(meshes: Meshes) -> Figure:
    figure, axes = plots.panels(3, height=2.6)
    for each, (key, title) in zip(axes, _RATES.items(), strict=True):
        for stencil in meshes[0]["validation"]:
            _curve(
                each,
                meshes,
                ["validation", stencil, key],
                stencil if key == "ta" else "",
                linestyle=":" if " " in stencil else "-",
            )
        plots.label(each, title, _CELL)
    return figure


def _test(meshes: Meshes) -> Figure:
    figure, axes = plots.panels(3, height=2.8)
    for each, (key, title) in zip(axes, _RATES.items(), strict=True):
        named = key == "tnr"
        _curve(each, meshes, ["test", "five_points", key], "five points, all three sets" * named)
        for index in range(len(meshes[0]["test"]["test_sets"])):
            rates = np.array([mesh["test"]["test_sets"][index][key][0] for mesh in meshes], dtype=float)
            each.plot([mesh["cell_angstrom"] for mesh in meshes], rates, color="C0", linewidth=0.4)
        if key != "ta":
            _curve(each, meshes, ["test", "dense", key], "dense" * named, color="C1")
        _curve(
            each,
            meshes,
            ["control", "five_points" if key == "ta" else "dense", key],
            "no vibration" * named,
            color="k",
            linestyle="--",
        )
        plots.label(each, title, _CELL)
    return figure


def _variants(meshes: Meshes) -> Figure:
    figure, axes = plots.panels(3, 2, height=2.5)
    for column, (key, title) in enumerate(_RATES.items()):
        for index, weighted in enumerate(meshes[0]["test"]["by_weight"]):
            path = ["test", "by_weight", index, "five_points" if key == "ta" else "dense", key]
            _curve(axes[column], meshes, path, f"w0/w1 = {weighted['ratio']:g}" * (key == "ta"))
        for edge in meshes[0]["test"]["edges"]:
            _curve(axes[3 + column], meshes, ["test", "edges", edge, key], edge * (key == "ta"))
        plots.label(axes[column], title)
        plots.label(axes[3 + column], f"{title} at edges", _CELL)
    return figure
