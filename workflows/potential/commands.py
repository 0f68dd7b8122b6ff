"""`hexworks predict forces`."""

from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.common import Json, ModelChoice, Refusals, choose_model, print_json
from orchestrator.errors import InputError
from workflows.potential import SHIPPED
lazy from workflows.potential import evaluation, structures
lazy from workflows.potential.fitted import Range


def predict(
    files: Annotated[list[Path], typer.Argument(help="Structure files, or folders of them.")],
    model: ModelChoice = None,
    as_json: Json = False,
) -> None:
    """Energies and forces from LAMMPS and a fitted potential. What is refused is reported, and the rest answered."""
    chosen, refusals, asked, rows = choose_model(model, SHIPPED / "potential.npz"), Refusals(), [], []
    known = Range(**chosen.card["range"])
    for path, index, source, given in refusals.structures(files):
        with refusals.reported():
            atoms, rotation = structures.in_box(given, source)
            if objection := known.objection(atoms):
                raise InputError(f"{source}: {objection}")
            asked.append((path, index, source, rotation, atoms))
    answers = evaluation.evaluate(chosen, [atoms for *_, atoms in asked])
    for (path, index, source, rotation, _), answer in zip(asked, answers, strict=True):
        with refusals.reported():
            if objection := answer.objection():
                raise InputError(f"{source}: {objection}")
            forces, doubt = answer.forces @ rotation, round(float(answer.doubts.max()), 2)
            row = {"file": str(path), "index": index, "energy_ev": answer.energy_ev, "doubt": doubt}
            rows.append(row | {"forces": forces.round(6).tolist()})
            if not as_json:
                largest = (forces**2).sum(axis=1).max() ** 0.5
                print(f"{source}: {answer.energy_ev:.4f} eV; largest force {largest:.3f} eV/Å; doubt {doubt:g}")
    if as_json:
        print_json(rows)
    refusals.conclude()
