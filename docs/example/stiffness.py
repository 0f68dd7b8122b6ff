"""How vacancies soften graphene: a whole campaign, outside hexworks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from ase.build import graphene_nanoribbon
from pydantic import Field
lazy from matplotlib.figure import Figure

from orchestrator.campaign import Campaign, Job, Parameters, Run
from orchestrator.dataset import Dataset
from orchestrator.engines.lammps import AIREBO, Lammps, Stage
from orchestrator.models import Model

STRAIN = 0.01
N_PER_M = 1e-5  # One bar times one Å.


class StiffnessParameters(Parameters):
    sheets: int = Field(12, ge=4, le=100_000)
    """How many sheets. Every fourth is held out."""
    max_vacancies: int = Field(6, ge=1, le=12)
    """Each sheet of 160 atoms has from none to this many."""


class Stiffness(Campaign[StiffnessParameters]):
    parameter_type = StiffnessParameters

    def jobs(self) -> Iterator[Job]:
        """Each job is seeded by its index, so that more sheets only add jobs."""
        for index in range(self.parameters.sheets):
            rng = np.random.default_rng([self.parameters.seed, index])
            missing = rng.choice(160, index % (self.parameters.max_vacancies + 1), replace=False)
            yield Job({"missing": sorted(missing.tolist())}, role="test" if index % 4 == 3 else "train")

    @staticmethod
    def calculation(inputs: dict[str, Any]) -> Lammps:
        """Let the sheet settle, stretch it along x, and let it settle again."""
        atoms = graphene_nanoribbon(8, 5, type="armchair", sheet=True, C_C=1.40, vacuum=5)
        del atoms[inputs["missing"]]
        settle = ["mobile nve", "mobile viscous 0.02"]
        tension = f"-pxx*ly*{N_PER_M}"
        stages = [
            Stage(settle, duration_ps=0.4, report={"tension_before": tension}),
            Stage([*settle, f"all deform 1 x scale {1 + STRAIN}"], duration_ps=0.1),
            Stage(settle, duration_ps=0.4, report={"tension_after": tension}),
        ]
        return Lammps(atoms, AIREBO, timestep_fs=2.0, stages=stages)

    @staticmethod
    def features(run: Run) -> dict[str, Any]:
        stiffness = (run.result["tension_after"] - run.result["tension_before"]) / STRAIN
        return {"vacancies": len(run.inputs["missing"]), "stiffness_n_per_m": stiffness}

    def train(self, data: Dataset) -> list[Model]:
        from sklearn.linear_model import LinearRegression

        training, test = table(data, "train"), table(data, "test")
        line = LinearRegression().fit(training[:, :1], training[:, 1])
        error = np.abs(line.predict(test[:, :1]) - test[:, 1]).mean()
        summary = f"{line.intercept_:.0f} N/m, {line.coef_[0]:+.1f} for each vacancy; held-out MAE {error:.1f} N/m"
        return [Model("line", summary, {"mae_n_per_m": error}, {"line": np.array([line.coef_[0], line.intercept_])})]

    def figures(self, data: Dataset, models: list[Model]) -> Iterator[tuple[str, Figure]]:
        from analysis import plots

        figure, (axes,) = plots.panels(1)
        for role in ("train", "test"):
            axes.scatter(*table(data, role).T, label=role)
        for model in models:
            axes.axline((0, model.arrays["line"][1]), slope=model.arrays["line"][0], color="k")
        plots.label(axes, x="vacancies", y="stiffness (N/m)")
        yield "Stiffness against the number of vacancies.", figure

    def methods(self) -> str:
        return "Sheets of 160 atoms were stretched by 1% at 0 K in LAMMPS, with the AIREBO potential."


def table(data: Dataset, role: str) -> np.ndarray:
    """Rows of vacancies and stiffness."""
    rows = [[sample.features["vacancies"], sample.features["stiffness_n_per_m"]] for sample in data.samples(role)]
    return np.array(rows).reshape(-1, 2)
