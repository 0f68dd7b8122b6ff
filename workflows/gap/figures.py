"""The gap report's figures."""

from collections.abc import Iterator

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from analysis import plots
from analysis.metrics import r_squared
from orchestrator.dataset import Dataset, Sample
from orchestrator.models import Model
from workflows.gap import selection
from workflows.gap.networks import PAPER_QUADRATIC_EV, quadratic_fit


def all_figures(data: Dataset, models: list[Model]) -> Iterator[tuple[str, Figure]]:
    """As many as the data and the models allow."""
    if samples := [sample for sample in data.samples() if "bn_fraction" in sample.features]:
        yield (
            "Flakes from the smallest gap to the largest. Boron is pink and nitrogen blue (the paper's Figure 1).",
            _flakes(samples),
        )
        yield (
            f"Gap against BN fraction f. On C166H34 the paper fits {PAPER_QUADRATIC_EV} f² (its Figure 2).",
            _trend(samples),
        )
    for model in models:
        note = "as in the paper's Figure 3" if "test_r2" in model.arrays else "where training points are leave-one-out"
        yield f"Predicted against computed gaps of {model.name}, {note}.", _parity(model)
    if networks := [model for model in models if "test_r2" in model.arrays]:
        yield (
            "Test R² over random starts (the paper's Figures 4 and 5). Dashed lines mark the paper's best.",
            _histograms(networks),
        )
    if models and (curve := models[0].metrics.get("learning_curve")):
        figure, (axes,) = plots.panels(1)
        axes.plot(*(np.array(curve) * [1, 1e3]).T, marker="o", color=plots.colour("test"))
        plots.label(axes, "tight binding", "training flakes", "test MAE (meV)")
        yield "The learning curve, on the first test set.", figure


def scores(models: list[Model]) -> list[dict[str, object]]:
    """A row for each model and set."""
    return [
        {
            "Model": model.name,
            "Flakes": f"{rows.shape[1]} {key.removeprefix('parity_')}",
            "R²": f"{r_squared(rows[0], rows[1]):.4f}" if np.ptp(rows[0]) else None,
            "MAE (meV)": f"{1e3 * np.abs(rows[0] - rows[1]).mean():.1f}",
            "Largest error (meV)": f"{1e3 * np.abs(rows[0] - rows[1]).max():.0f}",
            "The paper's best R²": None if key == "parity_train" else model.metrics.get("paper_best_r2"),
        }
        for model in models
        for key, rows in model.arrays.items()
        if key.startswith("parity_")
    ]


def _flakes(samples: list[Sample]) -> Figure:
    ordered = sorted(samples, key=lambda sample: sample.features["gap_ev"])
    shown = [ordered[index] for index in np.unique(np.linspace(0, len(ordered) - 1, 4).astype(int))]
    figure, axes = plots.panels(len(shown), height=2.4)
    for each, sample in zip(axes, shown, strict=True):
        atoms = selection.atoms_of(sample.inputs)
        plots.draw_atoms(
            each, atoms.numbers, atoms.positions, f"{atoms.get_chemical_formula()}\n{sample.features['gap_ev']:.2f} eV"
        )
    return figure


def _trend(samples: list[Sample]) -> Figure:
    figure, (scatter, histogram) = plots.panels(2)
    fractions, gaps = (np.array([sample.features[key] for sample in samples]) for key in ("bn_fraction", "gap_ev"))
    roles, grid = np.array([sample.role for sample in samples]), np.linspace(0, 1)
    for role in dict.fromkeys(roles):
        own = roles == role
        scatter.scatter(fractions[own], gaps[own], s=9, alpha=0.7, linewidths=0, color=plots.colour(role), label=role)
    if fractions.any():
        scatter.plot(
            grid, (fit := quadratic_fit(fractions, gaps)) * grid**2, color="k", linewidth=1, label=f"{fit:.2f} f²"
        )
    scatter.plot(grid, PAPER_QUADRATIC_EV * grid**2, color="k", linewidth=1, linestyle="--", label="the paper")
    plots.label(scatter, "", "BN fraction f", "gap (eV)")
    histogram.hist(gaps, bins=30, color=plots.colour("all"))
    plots.label(histogram, "", "gap (eV)", "flakes")
    return figure


def _parity(model: Model) -> Figure:
    figure, axes = plots.panels(2, height=3.2)
    sets = {key.removeprefix("parity_"): (rows[0], rows[1]) for key, rows in model.arrays.items() if "parity_" in key}
    plots.parity(axes, sets, model.name, "gap (eV)")
    return figure


def _histograms(networks: list[Model]) -> Figure:
    figure, axes = plots.panels(2, 2, height=2.6)
    lowest = max(0.0, min(0.9, *(np.quantile(model.arrays["test_r2"], 0.02) for model in networks)))
    bins = np.linspace(lowest, 1, 41).tolist()
    viridis = colormaps["viridis"]
    for each, model, shade in zip(axes, networks, ("#222", "#9467bd", "#9aa"), strict=False):
        scores, sizes = np.clip(model.arrays["test_r2"], lowest, 1), model.arrays["hidden"]
        for size, own in zip(sizes, scores, strict=True):
            each.hist(own, bins, histtype="step", color=viridis(0.85 * size / sizes.max()), label=f"{size} hidden")
        each.axvline(model.metrics["paper_best_r2"], color="k", linestyle="--", linewidth=0.8)
        plots.label(each, model.name, "R² (lower values in the first bin)", "starts")
        nearest = np.abs(sizes - 100).argmin()
        axes[-1].hist(scores[nearest], bins, alpha=0.6, color=shade, label=model.name)
    plots.label(axes[-1], f"{sizes[nearest]} hidden neurons", "R²", "starts")
    return figure
