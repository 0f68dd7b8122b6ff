"""Which jobs each round has, and when the loop ends."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms

from analysis.potential.basis import Basis
from orchestrator.campaign import Job, Run
from orchestrator.dataset import Sample
from orchestrator.engines.lammps import ScriptRun
from workflows.potential import dynamics, labels, structures
from workflows.potential.parameters import PotentialParameters
from workflows.potential.structures import Start

FIRST_FRAMES, FEWEST_RUNS, GROWTH = 10, 5, 0.8
HOT = 4 / 3
"""Exploring goes this far above the highest temperature, so that the edge of the range lies within what is known."""
TEST_COST = 2.0
"""A test frame has a run to itself and a tighter SCF, and costs about this many training frames."""
MIN_HELD_OUT, FEWEST_TESTS, MOST_RELAXED = 4, 2, 10
TRAINING = ("train", "explore", "spot_check")
"""The roles of the jobs that make the potential. All others try it."""
_STEPS = np.sqrt([2, 3, 5, 7, 11]) % 1
_PHASES = {"train": 0, "explore": 1, "test_run": 2, "hot": 3, "nve": 4}


def ending(parameters: PotentialParameters, samples: Sequence[Sample], fit: dict[str, Any]) -> str | None:
    """Whether the loop is over at the "target" or at the "budget". Only frames from dynamics can tell the first."""
    has_explored = any("doubt" in each.inputs for each in samples) or not parameters.budget_core_hours
    error = fit["held_out_error"] if has_explored and fit["held_out_frames"] >= MIN_HELD_OUT else None
    if error is not None and error <= parameters.target_force_ev_per_angstrom:
        return "target"
    return None if _affordable_runs(parameters, samples) >= 2 else "budget"


def _affordable_frames(hours: float, samples: Sequence[Sample]) -> float:
    """What is left of a budget, at the cost of the frames so far and of the runs that found them."""
    own = [each for each in samples if each.role in TRAINING]
    if not hours or not (labelled := sum("_dft" in each.inputs and each.role != "explore" for each in own)):
        return math.inf if hours else 0
    spent = sum(each.core_seconds for each in own)
    return (3600 * hours - spent) * labelled / max(spent, 1e-9)


def _affordable_runs(parameters: PotentialParameters, samples: Sequence[Sample]) -> int:
    frames = _affordable_frames(parameters.budget_core_hours, samples) - TEST_COST * parameters.test_frames
    return int(min(frames, 1e9) / dynamics.FRAMES_PER_RUN)


@dataclass(frozen=True)
class Rounds:
    """The jobs of a campaign."""

    parameters: PotentialParameters
    starts: list[Start]
    basis: Basis
    dft: dict[str, Any]

    def _conditions(self, role: str, run: int, weights: Sequence[float] = ()) -> tuple[Atoms, float, dict[str, Any]]:
        """A strained structure, a share of the range of temperatures, and the inputs. Any few runs spread evenly."""
        which, heat, *stretch = (0.5 + (run + 1009 * self.parameters.seed + 337 * _PHASES[role]) * _STEPS) % 1
        index = np.searchsorted(np.cumsum(weights), which * sum(weights)) if len(weights) else run % len(self.starts)
        start, (low, high) = self.starts[index], self.parameters.strain
        atoms, strains = start.atoms.copy(), (low + (high - low) * np.array(stretch)) * start.periodic
        atoms.set_cell(atoms.cell.array * (1 + strains[:, None]), scale_atoms=True)
        return atoms, float(heat), self._inputs(start) | {"run": run, "strain": strains.round(5)}

    def settings_for(self, atoms: Atoms) -> dict[str, Any]:
        """SIESTA's, for a frame that the user brings."""
        return labels.for_cell(self.dft, atoms, [each.atoms for each in self.starts])

    def _inputs(self, start: Start) -> dict[str, Any]:
        settings = labels.for_cell(self.dft, start.atoms)
        return {"structure": start.name, "_dft": settings, "_basis": structures.packed_basis(self.basis)}

    def _kelvin(self, share: float, top: float = 1) -> int:
        low, high = self.parameters.temperature_k
        return round(low + share * (top * high - low))

    def first(self) -> Iterator[Job]:
        """There is no potential yet, so the atoms are moved at random, about as far as heat would move them."""
        for run in range(max(FIRST_FRAMES, 2 * len(self.starts))):
            atoms, heat, inputs = self._conditions("train", run)
            reach = 0.035 * self.basis.bond * (self._kelvin(heat) / 1000) ** 0.5
            atoms.positions += np.random.default_rng([self.parameters.seed, run]).normal(0, reach, (len(atoms), 3))
            yield Job(inputs | {"_atoms": structures.packed(atoms)})

    def _run(self, role: str, run: int, folder: Path, weights: Sequence[float] = ()) -> Job:
        atoms, heat, inputs = self._conditions(role, run, weights)
        steps, every, limit = dynamics.EXPLORING_STEPS, dynamics.SAMPLE_STEPS, dynamics.KNOWN
        kelvin = self._kelvin(heat, HOT if role == "explore" else 1)
        if role == "test_run":
            limit = dynamics.FAR
        elif role != "explore":
            kelvin = self._kelvin(1, HOT if role == "hot" else 1)
            steps = round(self.parameters.checks.hot_ps / dynamics.timestep_ps(atoms))
            every, limit = max(1, round(steps / 50)), 100 * limit
        seed = 1 + (run * len(_PHASES) + _PHASES[role] + 104_729 * self.parameters.seed) % 899_999_999
        values = dynamics.values(atoms, kelvin, seed, steps, every, limit, bath=role != "nve")
        inputs |= {"temperature_k": kelvin, "_atoms": structures.packed(atoms), "_values": values}
        return Job(inputs | {"_files": dynamics.files(folder, dynamics.DYNAMICS)}, role)

    def exploring(self, samples: Sequence[Sample], folder: Path) -> Iterator[Job]:
        """More frames in proportion to those found so far, and most of the structures that were last most in doubt."""
        frames = [each for each in samples if each.role == "train" and "doubt" in each.inputs]
        count = max(FEWEST_RUNS, len(self.starts), round(GROWTH * len(frames) / dynamics.FRAMES_PER_RUN))
        latest = [each.inputs for each in frames if each.round == frames[-1].round]
        doubts = [[each["doubt"] for each in latest if each["structure"] == start.name] for start in self.starts]
        weights = [float(np.median(own or [each["doubt"] for each in latest] or [1])) ** 0.5 for own in doubts]
        first = 1 + max(each.inputs["run"] for each in samples if each.role in ("train", "explore"))
        for run in range(first, first + min(count, _affordable_runs(self.parameters, samples))):
            yield self._run("explore", run, folder, weights)

    def trying(self, samples: Sequence[Sample], folder: Path) -> Iterator[Job]:
        """The test frames' runs and the checks, of the final potential. Each names that in `_fit`."""
        p = self.parameters
        # The last round may have cost a little more than was foreseen, which should not cost the test its frames.
        room = _affordable_frames(1.1 * p.budget_core_hours, samples) / TEST_COST
        tests = int(min(p.test_frames, max(room, FEWEST_TESTS if p.budget_core_hours else 0)))
        jobs = [self._run("test_run", run, folder) for run in range(tests)]
        if jobs and p.checks.labels and "files" not in self.dft:
            jobs[min(1, tests - 1)].inputs["_thrice"] = True
        jobs += [self._run("hot", run, folder) for run in range(p.checks.hot_runs)]
        jobs += [self._run("nve", 0, folder)] if p.checks.hot_runs else []
        if p.checks.relax:
            jobs += [self._relaxation(start, "", folder) for start in self.starts[:MOST_RELAXED]]
            if lattice := "".join(np.array([*"xyz"])[self.starts[0].periodic]):
                jobs.append(self._relaxation(self.starts[0], lattice, folder))
        return (Job(job.inputs | {"_fit": folder.name, "_among": len(jobs)}, job.role) for job in jobs)

    def _relaxation(self, start: Start, lattice: str, folder: Path) -> Job:
        atoms = start.atoms.copy()
        # A symmetric start could end on a saddle.
        atoms.positions += np.random.default_rng(self.parameters.seed).normal(0, 0.03, (len(atoms), 3))
        inputs = {"relax": "cell" if lattice else "atoms", "_atoms": structures.packed(atoms)}
        inputs |= {"_files": dynamics.files(folder, dynamics.RELAXATION), "_values": {"free": lattice or "none"}}
        return Job(self._inputs(start) | inputs, "relax_run")


def following(run: Run) -> Iterator[Job]:
    """The SIESTA jobs that a LAMMPS run leads to."""
    shared = {key: value for key, value in run.inputs.items() if key not in ("_files", "_values", "_thrice", "_among")}
    if run.role == "explore":
        for doubt, atoms in dynamics.most_informative(run):
            yield Job(shared | {"doubt": doubt, "_atoms": structures.packed(atoms)})
    elif run.role == "test_run":
        shared |= {"test": True, "_atoms": structures.packed(dynamics.last_frame(run))}
        yield Job(shared, "test")
        if "_thrice" in run.inputs:
            yield Job(shared | {"tight": True}, "tight")
            yield Job(shared | {"test": False}, "loose")
    elif run.role == "relax_run" and run.folder:
        atoms, relaxed = structures.unpacked(run.inputs["_atoms"]), ScriptRun(run.folder).final_structure()
        atoms.positions, atoms.cell = relaxed.positions, relaxed.cell
        yield Job(shared | {"_atoms": structures.packed(atoms)}, "relaxed")
