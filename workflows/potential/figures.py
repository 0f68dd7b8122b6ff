"""The report's figures and tables."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from analysis import plots
from orchestrator.models import Model
from workflows.potential import checks


def tables(model: Model) -> Iterator[tuple[str, list[dict[str, object]]]]:
    """The errors of each round, the checks, and how to use it."""
    rows: list[dict[str, object]] = []
    for each in model.metrics["rounds"]:
        errors = {
            "Training error (eV/Å)": each["training_error"],
            "On held-out runs": each["held_out_error"],
            "On test frames": each["test"].get("force_rmse_ev_per_angstrom"),
            "Test energies (meV/atom)": each["test"].get("energy_rmse_mev_per_atom"),
        }
        shown = {key: None if value is None else f"{value:.3g}" for key, value in errors.items()}
        rows.append({"Frames": each["frames"], "Core-hours": f"{each['core_hours']:.2g}", **shown})
    yield "RMS errors after each round", rows
    yield "Physical checks", [{"Check": name, "Outcome": said} for name, said in checks.lines(model.metrics["checks"])]
    card = model.card
    ranges = {
        "Temperature": "{:g} to {:g} K".format(*card["temperature_k"]),
        "Strain": "{:.1%} to {:.1%}".format(*card["strain"]),
    }
    yield (
        "Range of validity",
        [{"Structures": list(card["structures"]), "Elements": card["range"]["elements"], **ranges}],
    )


def all_figures(model: Model) -> Iterator[tuple[str, Figure]]:
    """The parity plots, once there are test frames, and the learning curve."""
    if "test_forces" in model.arrays:
        figure, panels = plots.panels(2, 2, height=3.1)
        (truth, predicted), forces = model.arrays["test_energies"], model.arrays["test_forces"]
        plots.parity(panels[:2], {"test": (forces[0], forces[1])}, "forces", "force (eV/Å)")
        energies = 1e3 * (truth - truth.min()), 1e3 * (predicted - truth.min())
        plots.parity(panels[2:], {"test": energies}, "energies", "energy (meV/atom)")
        yield "The test frames, from runs that had no part in training. Energies count from the lowest.", figure
    figure, (axes,) = plots.panels(1, height=3.4)
    curve = model.metrics["rounds"]
    errors = {
        "train": [each["training_error"] for each in curve],
        "held-out training runs": [each["held_out_error"] for each in curve],
        "test": [each["test"].get("force_rmse_ev_per_angstrom") for each in curve],
    }
    for name, values in errors.items():
        if known := [(each["core_hours"], value) for each, value in zip(curve, values, strict=True) if value]:
            axes.plot(*zip(*known, strict=True), marker="o", markersize=3, color=plots.colour(name), label=name)
    axes.set(xlim=(0, None), ylim=(0, min(axes.get_ylim()[1], 5 * curve[-1]["training_error"] + 0.1)))
    plots.label(axes, "", "core-hours", "force RMSE (eV/Å)")
    yield "The error after each round. Training frames are chosen for being hard, and their runs are hotter.", figure
