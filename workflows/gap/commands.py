"""`hexworks predict gap` and `hexworks design`."""

import math
from pathlib import Path
from typing import Annotated, Any
lazy import tempfile
lazy import zlib

import typer
lazy from ase import Atoms

from orchestrator.cli.common import Json, ModelChoice, Refusals, choose_model, print_json
from orchestrator.errors import CalculationError, InputError, InterruptionError, WorkError
from workflows.gap import SHIPPED
lazy from analysis.gap.predictor import GapPredictor
lazy from analysis.gap.tight_binding import Solution
lazy from orchestrator.engines.calculation import Attempt
lazy from orchestrator.host.site import Site
lazy from orchestrator.host.workspace import Workspace
lazy from workflows.gap import dft
lazy from workflows.gap.flakes import Lattice
lazy from workflows.gap.own_files import check_closed_shell, checked
lazy from workflows.gap.parameters import Dft, odd_rows
lazy from workflows.gap.search import closest
lazy from workflows.gap.selection import terms_of


def predictor(model: str | None = None) -> GapPredictor:
    """The shipped model, or that of a campaign or file."""
    return GapPredictor.from_arrays(choose_model(model, SHIPPED / "tight-binding.npz").arrays)


def predict(
    files: Annotated[list[Path], typer.Argument(help="Structure files, or folders of them.")],
    model: ModelChoice = None,
    as_json: Json = False,
) -> None:
    """Predict the gaps of graphene/hBN flakes. What is refused is reported, and the rest is answered."""
    chosen, refusals, flakes, rows = predictor(model), Refusals(), [], []
    for path, index, source, atoms in refusals.structures(files):
        with refusals.reported():
            check_closed_shell(flake := checked(atoms, source)[1], source)
            flakes.append((path, index, source != str(path), flake))
    gaps = chosen.predict_many([flake for *_, flake in flakes])
    for (path, index, among_others, _), (gap, std) in zip(flakes, gaps, strict=True):
        rows.append({"file": str(path), "index": index, "gap_ev": round(gap, 4), "std_ev": round(std, 4)})
        if not as_json:
            print(f"{path}{f'[{index}]' if among_others else ''}: {gap:.3f} ± {std:.3f} eV")
    if as_json:
        print_json(rows)
    refusals.conclude()


def _siesta_gap(atoms: Atoms) -> float:
    site = workspace.site if (workspace := Workspace.nearest()) else Site.model_validate({})
    calculation = dft.calculation(atoms, Dft.model_validate({}).model_dump())
    with tempfile.TemporaryDirectory() as folder:
        try:
            return float(calculation.run(Attempt(Path(folder, "run"), site, site.ranks("siesta")))["gap_ev"])
        except (CalculationError, InterruptionError) as error:
            raise WorkError(f"SIESTA failed on {atoms.get_chemical_formula()}: {error}") from None


def design(
    gap: Annotated[float, typer.Option(min=0, max=10, help="The gap to aim for, in eV.")],
    rows: Annotated[int, typer.Option(min=1, max=21, help="An odd number of rows of hexagons.")] = 9,
    columns: Annotated[int, typer.Option(min=1, max=20, help="Hexagons in the first row.")] = 7,
    count: Annotated[int, typer.Option(min=1, max=100, help="How many flakes to write.")] = 5,
    evaluations: Annotated[int, typer.Option(min=30, help="The most domains to try.")] = 300,
    verify: Annotated[bool, typer.Option("--verify", help="Check the best one with SIESTA.")] = False,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write to.")] = Path("designs"),
    model: ModelChoice = None,
    as_json: Json = False,
) -> None:
    """Search the rectangular domains of a flake for a gap, and write the closest as extxyz files."""
    if math.isnan(gap):
        raise InputError("--gap should be a number")
    chosen, shape = predictor(model), Lattice(odd_rows(rows), columns)

    output.mkdir(parents=True, exist_ok=True)
    found: list[dict[str, Any]] = []
    ranked = closest(shape, lambda atoms: Solution(terms_of(atoms), chosen.parameters).gap_ev, gap, evaluations, count)
    for domain in ranked[:count]:
        atoms = shape.atoms(domain)
        predicted, std = chosen.predict(terms_of(atoms))
        atoms.info = {"gap_ev": round(predicted, 4), "std_ev": round(std, 4)}
        atoms.info |= {"siesta_gap_ev": _siesta_gap(atoms)} if verify and not found else {}
        # Named by content, so that one search never overwrites another's flakes.
        path = output / f"{atoms.get_chemical_formula()}-{zlib.crc32(domain.tobytes()):08x}.extxyz"
        atoms.write(path)
        found.append({"file": str(path), "formula": atoms.get_chemical_formula(), **atoms.info})
    if as_json:
        return print_json(found)
    for row in found:
        checked = f"; SIESTA gives {row['siesta_gap_ev']:.3f} eV" if "siesta_gap_ev" in row else ""
        print(f"{row['file']}: {row['gap_ev']:.3f} ± {row['std_ev']:.3f} eV{checked}")
    if abs(found[0]["gap_ev"] - gap) > max(0.05, 2 * found[0]["std_ev"]):
        print(f"No domain that was tried comes close to {gap:g} eV. Try other --rows and --columns.")
    return None
