"""`kind: sweep`."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

lazy from matplotlib.figure import Figure

from orchestrator.campaign import Campaign, Job, Run
from orchestrator.engines.calculation import Calculation
from orchestrator.errors import InputError
from orchestrator.host import modules
from orchestrator.host.resources import Resources
from workflows.sweep import checks, fitting, handover, rows
from workflows.sweep.parameters import SweepParameters
from workflows.sweep.points import Points, Structure
from workflows.sweep.recipes import Recipe, StepReader, Values
from workflows.sweep.step import Step, parents
from workflows.sweep.values import shown
lazy from orchestrator.dataset import Dataset
lazy from orchestrator.models import Model
lazy from workflows.sweep.features import of_run
lazy from workflows.sweep.figures import figures

_POINTS_TO_USE_A_KEY = 1000
"""A script may use a key only in a branch that the first point does not take."""

TABLE_ROWS = 40
_ENGINES = {
    "lammps": "LAMMPS (Thompson et al., Comput. Phys. Commun. 271, 108171, 2022)",
    "siesta": "SIESTA (Soler et al., J. Phys.: Condens. Matter 14, 2745, 2002)",
}


def _needs_analysis(step: Step) -> bool:
    return bool(step.averages or step.rdf or step.msd or step.feature or step.runs_with == "siesta")


def _with_structure(recipe: Recipe, structure: Structure) -> Recipe:
    if "data_file" in recipe and handover.is_data_file(structure.file):
        return handover.with_file(recipe, recipe["data_file"], structure.file)
    return {**recipe, "structure_in": (structure.file, structure.index)}


class Sweep(Campaign[SweepParameters]):
    """The first step runs at every point, and each later one as soon as the run before it has finished."""

    parameter_type = SweepParameters
    inputs_lead = True

    def jobs(self) -> Iterator[Job]:
        """The first step's. Each holds the recipes of all the steps at its point."""
        steps, points = self.parameters.steps, Points(self.parameters)
        self._check_analysis(points)
        checks.check_resources(self)
        readers = [StepReader(step, self.site, bool(step.structure)) for step in steps[1:]]
        readers.insert(0, StepReader(steps[0], self.site, bool(self.parameters.structures)))
        follows, last = parents(steps), min(len(points), _POINTS_TO_USE_A_KEY) - 1
        for index, (structure, point) in enumerate(points):
            recipe = self._recipe(readers, follows, point)
            inputs: dict[str, Any] = {key: shown(value) for key, value in point.items()}
            if structure:
                recipe, inputs = _with_structure(recipe, structure), {rows.STRUCTURE: structure.name, **inputs}
            if index == 0:
                checks.check_later_steps(recipe, self.site)
            if index == last:
                self._refuse_unused(readers, point)
            yield Job({**inputs, "_recipe": recipe}, readers[0].role)

    @staticmethod
    def _recipe(readers: list[StepReader], follows: dict[str, str], point: Values) -> Recipe:
        first, *later = readers
        recipes = {first.role: first.recipe(point)}
        for reader in later:
            try:
                recipes[reader.role] = recipe = reader.recipe(point)
                earlier = recipes[follows[reader.role]]
                earlier.setdefault("then", []).append(reader.link(point, recipe, earlier))
            except InputError as error:
                raise InputError(f"step {reader.role}: {error}") from None
        return recipes[first.role]

    @staticmethod
    def _refuse_unused(readers: list[StepReader], point: Values) -> None:
        for key in point.keys() - {key for reader in readers for key in reader.used - reader.step.values.keys()}:
            readers[0].refuse_unused(key, point)
            raise InputError(f"{key} is varied, but each step that uses it has a value of its own under `values`")

    def _check_analysis(self, points: Points) -> None:
        for step in self.parameters.steps:
            if step.feature:
                modules.load(step.feature)
            if step.every and rows.FRAME in points.keys:
                raise InputError(f"with `every`, a row has a field {rows.FRAME!r} already. Give the key another name")
        for fit in self.parameters.fits:
            fitting.check(fit, points)

    def calculation(self, inputs: dict[str, Any]) -> Calculation:
        """Of whichever engine the recipe names."""
        return handover.calculation(inputs["_recipe"])

    def resources_of(self, job: Job) -> Resources | None:
        """Its step's."""
        asking = (step for step in self.parameters.steps if step.resources)
        return next((step.resources for step in asking if step.role == job.role), None)

    def then(self, run: Run) -> Iterator[Job]:
        """The jobs of the steps that follow this one."""
        for link in run.inputs["_recipe"].get("then", ()):
            for frame, recipe in handover.following(run, link):
                place = {} if frame is None else {rows.FRAME: frame}
                yield Job({**rows.varied(run.inputs), **place, "_recipe": recipe}, link["role"])

    def later_jobs(self) -> Iterator[Job]:
        """One for each later step at each point. The first job stands in for one that cannot be built yet."""
        for job in self.jobs() if self.parameters.steps[1:] else ():
            for _, link in checks.links(job.inputs["_recipe"]):
                yield Job({"_recipe": link["recipe"]}, link["role"]) if checks.runs_alone(link) else job

    @property
    def chained(self) -> bool:
        """Whether any job is followed by another."""
        return len(self.parameters.steps) > 1

    @property
    def trains(self) -> bool:
        """Whether there is anything to fit."""
        return bool(self.parameters.fits)

    @property
    def features_on_ranks(self) -> bool:
        """Without analysis there is nothing to start MPI for."""
        return any(map(_needs_analysis, self.parameters.steps))

    def features(self, run: Run) -> dict[str, Any]:  # type: ignore[override]
        """What the run's step asks for."""
        if not _needs_analysis(step := next(each for each in self.parameters.steps if each.role == run.role)):
            return {}
        return of_run(run, step)

    def train(self, data: Dataset) -> list[Model]:
        """Each of `fits`."""
        return [fitting.train(data, self.parameters.steps, fit, n) for n, fit in enumerate(self.parameters.fits, 1)]

    def figures(self, data: Dataset, models: list[Model]) -> Iterable[tuple[str, Figure]]:
        """They need no set-up."""
        return figures(data.samples(), self.parameters.steps, models)

    def tables(self, data: Dataset, models: list[Model]) -> Iterator[tuple[str, list[rows.Row]]]:
        """The fits' scores, and the first rows of each step."""
        yield "Fits", [fitting.scores(model) for model in models]
        for step in self.parameters.steps:
            first = list(islice(data.samples(step.role), TABLE_ROWS + 1))
            more = f": the first {TABLE_ROWS} rows of `hexworks results`" if len(first) > TABLE_ROWS else ""
            yield step.role + more, [rows.varied(each.inputs) | rows.measured(each) for each in first[:TABLE_ROWS]]

    def methods(self) -> str:
        """Of the analysis. The physics is the user's own."""
        said = []
        for step in self.parameters.steps:
            ran = step.command or f"{os.path.basename(step.input or '')} in {_ENGINES[step.runs_with]}"
            said.append(f"The step {step.role} ran {ran}.")
            if step.averages or step.rdf or step.msd:
                said.append(f"Its analysis leaves out the first {step.discard:.0%} of the last run, or of the dump.")
            if step.averages:
                said.append(
                    "Errors of averages allow for correlation by the initial monotone sequence "
                    "(C. J. Geyer, Statistical Science 7, 473, 1992)."
                )
            if step.msd:
                said.append("Diffusion is the slope of the mean square displacement at lags of 10% to 50% of the run.")
        return " ".join(said)
