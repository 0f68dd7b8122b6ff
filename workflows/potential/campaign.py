"""The loop: LAMMPS explores with the latest potential, SIESTA labels what that is least sure of, and Train fits it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
lazy from matplotlib.figure import Figure

from analysis.potential import descriptors
from orchestrator.campaign import Campaign, Job, Run
from orchestrator.engines.calculation import Calculation
from orchestrator.engines.lammps import Lammps
from orchestrator.errors import InputError, WorkError
from workflows.potential import checks, dynamics, fitted, frames, labels, rounds, scoring, scripts, structures, training
from workflows.potential.parameters import PotentialParameters
lazy from orchestrator.dataset import Dataset, Sample
lazy from orchestrator.models import Model
lazy from workflows.potential import figures


def _core_seconds(job: Job) -> float:
    return labels.calculation(job.inputs).estimate().core_seconds


class PotentialCampaign(Campaign[PotentialParameters]):
    """A linear atomic cluster expansion, from structures alone."""

    parameter_type = PotentialParameters
    inputs_lead = True

    @cached_property
    def _plan(self) -> rounds.Rounds:
        p = self.parameters
        starts = structures.starts(p.structures or [Path(p.dft.fdf or "")], p.min_atoms)
        return rounds.Rounds(p, starts, structures.basis_for(starts, p.size), labels.settings(p.dft, self.site))

    def _state(self, data: Dataset) -> tuple[rounds.Rounds, list[Sample]]:
        """All rounds keep the first one's stored settings, whatever has become of a file that the user's fdf reads."""
        samples, basis = [], None
        for sample in data.samples(features=False):
            if basis is None and sample.role == "train":
                basis = sample.inputs["_basis"]
            samples.append(scoring.light(sample))
        stored = next((each.inputs["_dft"] for each in samples if "files" in each.inputs.get("_dft", ())), None)
        plan = replace(self._plan, dft=stored or self._plan.dft)
        return replace(plan, basis=structures.unpacked_basis(basis)) if basis else plan, samples

    def _first_to_label(self) -> list[Job]:
        p, plan = self.parameters, self._plan
        return [*(plan.first() if p.budget_core_hours else ()), *frames.to_label(p.also_label, plan)]

    def jobs(self) -> list[Job]:
        """All at once, so that a bad file shows before anything runs."""
        if "ML-PACE" not in Lammps.describe(self.site).split():
            raise InputError("this LAMMPS has no ML-PACE package. Set env.lammps.command to a build that has it")
        p, plan = self.parameters, self._plan
        for start, job in zip(plan.starts, plan.first(), strict=False):
            labels.check(plan.dft, start.atoms, f"the structure {start.name}")
            (calculation := labels.calculation(job.inputs)).identity()
            calculation.potential_hash(self.site)
        asked = self._first_to_label()
        if (hours := sum(map(_core_seconds, asked)) / 3600) > p.budget_core_hours:
            raise InputError(
                f"budget_core_hours: the first {len(asked)} frames alone may take {hours:.2g} core-hours. Raise it to "
                "several times that, or use smaller cells or cheaper `dft` settings"
            )
        jobs = [*asked, *frames.loaded(p.frames, plan)]
        if not any(job.role == "train" for job in jobs):
            raise InputError("frames: all are test frames, and there is no budget for others")
        return jobs

    @staticmethod
    def calculation(inputs: dict[str, Any]) -> Calculation:
        """A run, a frame from a file, or one for SIESTA."""
        if "_files" in inputs:
            return dynamics.calculation(inputs)
        return labels.Loaded(inputs["_atoms"], inputs["_label"]) if "_label" in inputs else labels.calculation(inputs)

    def then(self, run: Run) -> Iterable[Job]:
        """The SIESTA jobs that a LAMMPS run leads to."""
        return rounds.following(run)

    @staticmethod
    def features(run: Run) -> dict[str, Any]:
        """A frame's descriptors, or how a run went."""
        if run.role in ("explore", "test_run", "hot", "nve"):
            return checks.of_run(run)
        if run.role not in ("train", "test"):
            return {}
        atoms, basis = structures.unpacked(run.inputs["_atoms"]), structures.unpacked_basis(run.inputs["_basis"])
        pairs = structures.neighbours(atoms, basis.cutoff)
        rows = descriptors.rows(basis, atoms.numbers, pairs)
        shortest, crowding = fitted.surroundings(atoms, pairs, basis.numbers, basis.cutoff)
        return {"rows": rows.astype(np.float32), "shortest": shortest, "crowding": [crowding.min(), crowding.max()]}

    def _fitted(self, data: Dataset, plan: rounds.Rounds, samples: Sequence[Sample], until_round: int) -> fitted.Fitted:
        chosen = [each for each in samples if each.role == "train" and each.round <= until_round]
        products = structures.SIZES[self.parameters.size].products
        return training.fitted(data, chosen, plan.basis, products, self.parameters.seed)

    def train(self, data: Dataset) -> list[Model]:
        """The potential of all frames so far, with the errors of each round's."""
        plan, samples = self._state(data)
        frames.refuse_other_settings(samples)
        if not (numbers := sorted({each.round for each in samples if each.role == "train"})):
            raise WorkError("SIESTA has labelled no frame; `hexworks status` gives the causes")
        return [scoring.model(data, plan, samples, {each: self._fitted(data, plan, samples, each) for each in numbers})]

    def next_jobs(self, data: Dataset, models: list[Model]) -> Iterable[Job]:
        """More exploring, until the target or the budget is reached. Then the potential is tried, once."""
        plan, samples = self._state(data)
        folder = self._fitted(data, plan, samples, data.round).folder
        if not models[0].card["ended"]:
            return plan.exploring(samples, folder)
        # A round that has left no sample at all has failed whole, and would do so again.
        is_over = max(each.round for each in samples) < data.round - 1
        if is_over or any(each.inputs.get("_fit") == folder.name for each in samples):
            return ()
        return plan.trying(samples, folder)

    def later_jobs(self) -> Iterator[Job]:
        """Frames like the first ones until the budget is spent, and as many again as the checks cost."""
        p, first = self.parameters, list(self._plan.first())
        costs, spent = list(map(_core_seconds, first)), sum(map(_core_seconds, self._first_to_label()))
        checking = 3 * p.checks.hot_runs + (8 * len(self._plan.starts) + 8 if p.checks.relax else 0)
        left = max(3600 * p.budget_core_hours - spent, p.test_frames * np.mean(costs)) + checking * np.mean(costs)
        for job, cost in cycle(zip(first, costs, strict=True)):
            if (left := left - cost) < 0:
                return
            yield job

    def export(self, data: Dataset, models: list[Model], folder: Path) -> None:
        """The potential's file, the lines that load it, and the frames."""
        fitted.unpack(models[0], folder, (scripts.POTENTIAL,))
        (folder / "potential.lmp").write_text("\n".join([*models[0].card["lammps"], ""]))
        frames.write(folder / "frames.extxyz", data.samples("train", "test", features=False), self._state(data)[0].dft)

    def figures(self, data: Dataset, models: list[Model]) -> Iterable[tuple[str, Figure]]:
        """The parity plots and the learning curve."""
        return figures.all_figures(models[0]) if models else ()

    def tables(self, data: Dataset, models: list[Model]) -> Iterable[tuple[str, list[dict[str, object]]]]:
        """The errors of each round, the checks, and how to use the potential."""
        return figures.tables(models[0]) if models else ()

    def methods(self) -> str:
        """For the report."""
        p, (low, high) = self.parameters, self.parameters.temperature_k
        settings = f"the settings of {p.dft.fdf.name}" if p.dft.fdf else (
            f"the {p.dft.functional.upper()} functional, a {p.dft.basis.upper()} basis at an energy shift of "
            f"{p.dft.energy_shift_ry:g} Ry, a {p.dft.mesh_cutoff_ry:g} Ry mesh, Fermi smearing at "
            f"{p.dft.electronic_temperature_k:g} K, k-points for a cell of {p.dft.kpoint_length:g} Å, and "
            f"{'collinear' if p.dft.spin else 'no'} spin"
        )  # fmt: skip
        return (
            "The potential is a linear atomic cluster expansion (Drautz, Phys. Rev. B 99, 014104, 2019), pruned by "
            "forward selection and fitted by ridge regression to free energies and forces from SIESTA (Soler et al., "
            f"J. Phys.: Condens. Matter 14, 2745, 2002), with {settings}. The first frames were displaced at random. "
            "Later ones were those whose forces varied most over the fit's posterior, in LAMMPS runs with the latest "
            f"potential (Lysogorskiy et al., npj Comput. Mater. 7, 97, 2021) at {low:g} to {rounds.HOT * high:.0f} K "
            f"and strains of {p.strain[0]:.1%} to {p.strain[1]:.1%}. Test frames ended separate runs at {low:g} to "
            f"{high:g} K, and had no part in fitting or in any choice. Jobs ran under FireWorks (Jain et al., "
            "Concurrency Computat. 27, 5037, 2015) and custodian, through hexworks."
        )

    def structure(self, inputs: dict[str, Any], result: dict[str, Any]) -> Atoms:
        """A frame with its label, or the atoms that a run starts from."""
        return frames.labelled(inputs, result)
