"""The report's figures and tables."""

from __future__ import annotations

from collections.abc import Iterator

from matplotlib.figure import Figure

from analysis import plots
from orchestrator.models import Model


def all_figures(model: Model) -> Iterator[tuple[str, Figure]]:
    """The parity plots, once there are test frames, and the learning curve."""
    if "test_forces" in model.arrays:
        figure, (left, right) = plots.panels(2, height=3.6)
        (truth, predicted), test = model.arrays["test_energies"], model.metrics["test"]
        title = f"RMSE {test['force_rmse_ev_per_angstrom']:.3f} eV/Å"
        plots.parity(left, {"test": tuple(model.arrays["test_forces"])}, title, "force (eV/Å)")
        title, lowest = f"RMSE {test['energy_rmse_mev_per_atom']:.2f} meV/atom", truth.min()
        plots.parity(right, {"test": (1e3 * (truth - lowest), 1e3 * (predicted - lowest))}, title, "energy (meV/atom)")
        yield "The test frames, from runs that had no part in training. Energies count from the lowest.", figure
    figure, (axes,) = plots.panels(1, height=3.4)
    curve = model.metrics["rounds"]
    errors = {
        "training": [each["training_error"] for each in curve],
        "held-out training runs": [each["held_out_error"] for each in curve],
        "test": [each["test"].get("force_rmse_ev_per_angstrom") for each in curve],
    }
    for name, values in errors.items():
        if known := [(each["core_hours"], value) for each, value in zip(curve, values, strict=True) if value]:
            axes.plot(*zip(*known, strict=True), marker="o", markersize=3, label=name)
    axes.set(xlim=(0, None), ylim=(0, min(axes.get_ylim()[1], 5 * curve[-1]["training_error"] + 0.1)))
    plots.label(axes, "", "core-hours", "force RMSE (eV/Å)")
    yield "The error after each round. Training frames were chosen for being hard, so held-out ones err most.", figure
