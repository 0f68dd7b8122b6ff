"""The potential loop beside the plain recipe, and beside itself without its choice of frames. It takes an hour."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from ase import Atoms

from analysis.potential import descriptors
from analysis.potential.fitting import Sums
from benchmarks.common import Row, hexworks, sets, workspace
from benchmarks.plain_recipe import STRUCTURES
from orchestrator.api import open_campaign
from orchestrator.store.values import decode
from workflows.potential import structures

BASIS = structures.basis_for(structures.starts([STRUCTURES], 1), "accurate")
PENALTY = 1e-5
COUNTS = (10, 16, 24, 32, 44, 64)


@dataclass(frozen=True)
class Frame:
    """With the CPU of its label, and its share of the run that found it."""

    atoms: Atoms
    result: dict
    seconds: float

    @cached_property
    def rows(self) -> np.ndarray:
        """Its descriptors."""
        return descriptors.rows(BASIS, self.atoms.numbers, structures.neighbours(self.atoms, BASIS.cutoff))

    def errors(self, coefficients: np.ndarray) -> np.ndarray:
        """Of a potential's forces."""
        return self.rows[1:] @ coefficients - np.ravel(self.result["forces"])


def frames_of(root: Path, name: str, role: str) -> list[Frame]:
    """In the order in which they were asked for."""
    jobs = {
        job["_id"]: job
        for job in open_campaign(name, root).store.db.jobs.find({"state": "done", f"member.{name}": {"$exists": True}})
    }
    uses = [(job["member"][name]["uses"][0], job) for job in jobs.values()]
    found = []
    for use, job in sorted(uses, key=lambda each: (each[0]["round"], each[0]["order"])):
        if use["role"] == role:
            inputs, parents = use["inputs"], use.get("parents", [])
            own = inputs.get("_atoms") or {
                "numbers": [6] * len(inputs["_positions"]),
                "positions": inputs["_positions"],
                "cell": inputs["_cell"],
            }
            siblings = sum(other.get("parents") == parents for other, _ in uses)
            seconds = job["cpu_seconds"] + sum(jobs[each]["cpu_seconds"] / siblings for each in parents)
            found.append(Frame(structures.unpacked(own), decode(job["result"]), seconds))
    return found


def compare(ways: Mapping[str, Sequence[Frame]], tests: Mapping[str, Sequence[Frame]]) -> dict[str, np.ndarray]:
    """For each way, rows of frames, core-hours and the force error on each test set, all with the same fit."""
    curves = {}
    print(
        "frames, core-hours, and the error in eV/Å on:",
        ", ".join(f"{len(each)} {name}" for name, each in tests.items()),
    )
    for name, frames in ways.items():
        sums, rows = Sums(BASIS), []
        for count, frame in enumerate(frames[: COUNTS[-1]], 1):
            sums.add(frame.rows, frame.atoms.numbers, frame.result["free_energy_ev"], np.array(frame.result["forces"]))
            if count in COUNTS:
                fit = sums.equations().solve(PENALTY, structures.SIZES["accurate"].products)
                hours = sum(each.seconds for each in frames[:count]) / 3600
                errors = [np.concatenate([each.errors(fit.coefficients) for each in own]) for own in tests.values()]
                rows.append([count, hours, *(np.sqrt(np.mean(each**2)) for each in errors)])
                print(name, *(f"{each:.4g}" for each in rows[-1]), flush=True)
        curves[name] = np.array(rows)
    return curves


def run(quick: bool) -> Iterator[Row]:
    """The test frames are from runs of their own: with the fitted potential, and with AIREBO."""
    common = {"also_label": [], "budget_core_hours": 0.3, "checks": "{relax: false, labels: false, hot_runs: 0}"}
    with workspace() as (place, _):
        template = (place.root / "workflows/potential.yaml").read_text()
        for name, kind in {"chosen": "potential", "random": Path(__file__).with_name("random_choice.py")}.items():
            (place.root / "own.yaml").write_text(template.replace("kind: potential", f"kind: {kind}"))
            hexworks(place.root, "run", "own.yaml", *sets(name=name, seed=int(name == "random"), **common))
        plain = template.split("  kind:")[0] + f"  kind: {Path(__file__).with_name('plain_recipe.py')}\n"
        (place.root / "own.yaml").write_text(plain + "  parameters: {name: plain}\n")
        hexworks(place.root, "run", "own.yaml")
        ways = {name: frames_of(place.root, name, "train") for name in ("plain", "random", "chosen")}
        tests = {"own": frames_of(place.root, "chosen", "test"), "AIREBO's": frames_of(place.root, "plain", "test")}
    curves = compare(ways, tests)
    _, hours, error, _ = curves["plain"][-1]
    for reached in curves["chosen"][curves["chosen"][:, 2] <= error][:1]:
        yield Row(f"A potential within {error:.3f} eV/Å", "core-hours", "The plain recipe", hours, reached[1])
