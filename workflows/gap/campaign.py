"""The gap study: SIESTA on graphene/hBN flakes, the paper's networks, and a tight-binding model."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from ase import Atoms
lazy from matplotlib.figure import Figure

from orchestrator.campaign import Campaign, Ingested, Job, Run
from orchestrator.engines.siesta import Siesta
from workflows.gap import SHIPPED, dft, selection
from workflows.gap.parameters import Dft, GapParameters
lazy from orchestrator.dataset import Dataset
lazy from orchestrator.models import Model
lazy from workflows.gap import active, figures, own_files, training
lazy from workflows.gap.own_files import own_flakes


class GapCampaign(Campaign[GapParameters]):
    """After Nemnes, Mitran and Manolescu, J. Nanomaterials 2019, 6960787."""

    parameter_type = GapParameters
    published = SHIPPED / "gaps.jsonl.gz"
    parallel_training = True

    @cached_property
    def _drawn(self) -> tuple[dict[str, list[selection.Inputs]], dict[str, Iterator[selection.Inputs]]]:
        return selection.generated(self.parameters)

    def job(self, flake: selection.Inputs, role: str) -> Job:
        """A flake with this campaign's SIESTA settings, less the switches that are off."""
        settings = self.parameters.dft.model_dump(mode="json")
        return Job({**flake, "dft": {key: value for key, value in settings.items() if value is not False}}, role)

    def jobs(self) -> list[Job]:
        """All at once, so that a bad file or an impossible count shows before anything runs."""
        if self.parameters.structures:
            return [self.job(*each) for each in own_flakes(self.parameters.structures, self.parameters.dft.spin)]
        return [self.job(flake, name) for name, flakes in self._drawn[0].items() for flake in flakes]

    @staticmethod
    def calculation(inputs: dict[str, Any]) -> Siesta:
        """See dft.calculation."""
        return dft.calculation(selection.atoms_of(inputs), inputs["dft"])

    @staticmethod
    def features(run: Run) -> dict[str, Any]:
        """See selection.features."""
        return selection.features(run.inputs, run.result)

    def train(self, data: Dataset) -> list[Model]:
        """Our model, and the paper's networks if they are asked for."""
        return training.train(self.parameters, data)

    @cached_property
    def candidates(self) -> list[Job]:
        """What active learning may choose from."""
        if self.parameters.structures or not self.parameters.active.rounds:
            return []
        further, size = self._drawn[1], self.parameters.active.pool
        return [self.job(flake, name) for name, stream in further.items() for flake in islice(stream, size)]

    def next_jobs(self, data: Dataset, models: list[Model]) -> Iterable[Job]:
        """See active.choose."""
        if data.round >= self.parameters.active.rounds or not models:
            return ()
        return active.choose(self.parameters.active, self.candidates, data, models[0])

    def later_jobs(self) -> Iterator[Job]:
        """Candidates of each set in turn, as far as the rounds and the budget go."""
        settings, candidates = self.parameters.active, self.candidates
        first = [job for job in self.jobs() if job.role.startswith("train")] if candidates else []
        left = 3600 * settings.budget_core_hours - sum(
            self.calculation(job.inputs).estimate().core_seconds for job in first
        )
        for job in islice(cycle(candidates[:: settings.pool]), settings.rounds * settings.batch):
            if (left := left - self.calculation(job.inputs).estimate().core_seconds) > 0:
                yield job

    def figures(self, data: Dataset, models: list[Model]) -> Iterable[tuple[str, Figure]]:
        """The paper's five figures, with our model beside them."""
        return figures.all_figures(data, models)

    def tables(self, data: Dataset, models: list[Model]) -> list[tuple[str, list[dict[str, object]]]]:
        """The scores."""
        return [("Scores", figures.scores(models))]

    def methods(self) -> str:
        """For the report."""
        p = self.parameters.dft
        return (
            f"Flakes were flat, hydrogen-terminated and {'relaxed to 0.02 eV/Å' if p.relax else 'not relaxed'}, "
            "after Nemnes, Mitran and Manolescu, J. "
            "Nanomaterials 2019, 6960787. Gaps are LUMO minus HOMO from SIESTA (Soler et al., J. Phys.: Condens. "
            f"Matter 14, 2745, 2002), {'with' if p.spin else 'without'} spin, "
            f"in the Ceperley-Alder LDA, with a {p.basis.upper()} basis at an "
            f"energy shift of 0.02 Ry, a {p.mesh_cutoff_ry:g} Ry mesh, "
            f"{'our own' if p.pseudopotentials else 'Troullier-Martins'} pseudopotentials, at least {p.vacuum:g} Å of "
            f"vacuum and an SCF tolerance of {dft.tolerance_ev(p.model_dump()):g} eV. "
            "The tight-binding model has one p_z orbital per "
            "heavy atom and self-consistent charges, and was fitted to six levels of each training flake; its "
            "uncertainty is a Laplace approximation, scaled on leave-one-out errors. Any networks have one sigmoid "
            "hidden layer and were trained by iRPROP-. Test flakes had no part in fitting or in any choice. Jobs ran "
            "under FireWorks (Jain et al., Concurrency Computat. 27, 5037, 2015) and custodian, through hexworks."
        )

    @staticmethod
    def ingest(path: Path, timestep_fs: float) -> Ingested | None:
        """See own_files.ingest."""
        return own_files.ingest(path)

    def structure(self, inputs: dict[str, Any], result: dict[str, Any]) -> Atoms | None:
        """The flake without its box or, where SIESTA gave forces, as it ended and in its box."""
        if "structure" in result:
            return self.calculation(inputs).final_structure(result)
        return selection.atoms_of(inputs) if {"species", "positions"} & inputs.keys() else None

    @classmethod
    def trial(cls) -> Siesta:
        """C4BNH6 in a small basis, which uses all four pseudopotentials."""
        ring = selection.lattice(1, 1)
        small = Dft(basis="sz", mesh_cutoff_ry=40, vacuum=6)  # type: ignore[call-arg]
        return dft.calculation(ring.atoms(next(ring.distinct(ring.rectangles()))), small.model_dump())
