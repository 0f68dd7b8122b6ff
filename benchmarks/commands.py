"""Time and peak memory of each command and of the Python API, as whole processes, at one size and at ten times it."""

import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import ase.io
import numpy as np

from analysis.vibration.probe import probe_map
from benchmarks.common import Cost, hexworks, measured, scratch, sets, workspace, write_dump
from benchmarks.sweep import write_inputs
from workflows.gap import selection
from workflows.gap.parameters import FlakeSet
from workflows.vacancy.sheets import Sheet

Measurements = Iterator[tuple[str, Cost]]
API = """
from orchestrator.api import open_campaign
campaign = open_campaign("selftest")
campaign.status(), campaign.features("value"), list(campaign.results()), campaign.models()
"""


def without_input() -> Measurements:
    """The first `db start` also makes the database."""
    with scratch() as folder:
        for words in ("--help", "init .", "db start", "env", "doctor", "db stop"):
            yield f"`{words}`", hexworks(folder, *words.split())


def on_files(size: int, folder: Path) -> Measurements:
    """The commands that read or write users' files."""
    rng = np.random.default_rng(size)
    flakes = selection.draw(FlakeSet(count=0, rows=9, columns=7), size, False, set())
    ase.io.write(folder / "flakes.xyz", [*map(selection.atoms_of, islice(flakes, 100 * size))])
    yield "`inspect`, 100 C166H34 flakes", hexworks(folder, "inspect", "flakes.xyz")
    yield "`predict gap`, 100 C166H34 flakes", hexworks(folder, "predict", "gap", "flakes.xyz")
    shape = selection.lattice(9, 7) if size == 1 else selection.lattice(31, 28)
    domain = next(shape.distinct(shape.random_rectangle(rng) for _ in range(1000)))
    ase.io.write(folder / "flake.xyz", shape.atoms(domain))
    yield "`predict gap`, one flake of 200 atoms", hexworks(folder, "predict", "gap", "flake.xyz")
    yield "`design`, 30 evaluations", hexworks(folder, "design", "--gap", 0.8, "--evaluations", 30 * size)

    sheet = Sheet(round(50 * size**0.5), round(25 * size**0.5))
    plane = sheet.positions[sheet.vibrating]
    probe = probe_map(plane, rng.lognormal(-3.5, 0.3, len(plane)))
    table = np.column_stack([each.ravel() for each in (*np.meshgrid(probe.x, probe.y, indexing="ij"), probe.msd)])
    np.savetxt(folder / "map.csv", table, "%.6g", ",", header="x,y,msd", comments="")
    yield "`predict vacancies`, a map of 1,250 atoms", hexworks(folder, "predict", "vacancies", "map.csv")

    sheet = Sheet(38, 19)
    atoms = sheet.atoms()
    frames = atoms.positions + rng.normal(0, 0.04, (60, len(atoms), 3)) * atoms.arrays["mobile"][:, None]
    write_dump(folder / "dump", frames, sheet.cell, 10 * size)
    yield "`inspect`, a dump of 600 frames", hexworks(folder, "inspect", "dump")
    yield "`predict vacancies`, the same dump", hexworks(folder, "predict", "vacancies", "dump")
    for index in range(4 * size):
        write_dump(folder / f"run{index}", rng.permutation(frames), sheet.cell)
    yield "`ingest`, 4 dumps of 60 frames", hexworks(folder, "ingest", "mine", *folder.glob("run[0-9]*"))


def on_campaigns(size: int, folder: Path) -> Measurements:
    """The commands that go through a campaign's jobs."""
    sheets = sets(**{"sheets.train.count": 2000 * size})
    yield "`plan`, 2,000 sheets", hexworks(folder, "plan", "workflows/demo-vacancy.yaml", *sheets)
    flakes = sets(**{"flakes.train.count": 150 * size, "flakes.test.count": 0})
    yield "`plan`, 150 C166H34 flakes", hexworks(folder, "plan", "workflows/paper/gap.yaml", *flakes)
    selftest = ["workflows/selftest.yaml", *sets(jobs=2000 * size, seconds=0)]
    yield "`add`, 2,000 empty jobs", hexworks(folder, "add", *selftest)
    for words in (
        "cancel selftest",
        "retry selftest",
        "pilot",
        "status",
        "report selftest",
        "archive selftest -o a.gz",
    ):
        yield f"`{words.split()[0]}`, the same", hexworks(folder, *words.split())
    for ending in ("json", "csv", "parquet"):
        yield f"`results` as {ending}, the same", hexworks(folder, "results", "selftest", "-o", f"rows.{ending}")
    yield "The Python API, the same", measured(folder, sys.executable, "-P", "-c", API)


def on_potentials(size: int, folder: Path) -> Measurements:
    """With the shipped potential."""
    cell = ase.io.read(folder / "workflows/examples/graphene.extxyz", 1)
    cell.rattle(0.04, seed=size)
    ase.io.write(folder / "cells.xyz", [cell] * size)
    yield "`predict forces`, a cell of 47 atoms", hexworks(folder, "predict", "forces", "cells.xyz")
    ase.io.write(folder / "sheet.xyz", cell.repeat((2 * size, 5, 1)))
    yield "`predict forces`, a sheet of 470 atoms", hexworks(folder, "predict", "forces", "sheet.xyz")
    yield "`plan`, a potential", hexworks(folder, "plan", "workflows/potential.yaml", *sets(budget_core_hours=size))


def on_sweeps(size: int, folder: Path) -> Measurements:
    """LAMMPS runs of 100 steps."""
    (folder / "own").mkdir()
    vary = ["--vary", "T=1..4", "--vary", f"seed=1..{5 * size}"]
    yield "`sweep`, 20 short runs", hexworks(folder, "sweep", write_inputs(folder / "own", 100), *vary)
    yield "`sweep` again, with nothing to run", hexworks(folder, "sweep", folder / "own/in.melt", *vary)
    for words in ("report melt", "results melt -o melt.csv", "clean melt --yes", "delete melt --yes"):
        yield f"`{words.split()[0]}` of that sweep", hexworks(folder, *words.split())


def on_published(size: int, folder: Path) -> Measurements:
    """Plan, Train and Report of a gap campaign whose flakes are all in the shipped archive."""
    counts = {"flakes.train.count": 68 * size, "flakes.test.count": 10 * size, "networks.starts": 0}
    published = ["workflows/paper/gap-small.yaml", *sets(use_published="true", **counts)]
    yield "`run`, 78 published C62H20 flakes", hexworks(folder, "run", *published)
    yield "`results` as extxyz, the same", hexworks(folder, "results", "paper-gap-small", "-o", "rows.xyz")


def run(quick: bool) -> None:
    """Quick mode leaves out the larger size."""
    table = {name: [cost] for name, cost in without_input()}
    for size in (1,) if quick else (1, 10):
        with workspace() as (place, _):
            for cases in (on_files, on_potentials, on_sweeps, on_campaigns, on_published):
                for name, cost in cases(size, place.root):
                    table.setdefault(name, []).append(cost)
    print("| Command | Seconds | MB | Seconds at 10× | MB at 10× |\n|---|---|---|---|---|")
    for name, costs in table.items():
        cells = [cell for cost in costs for cell in (f"{cost.wall:.2f}", f"{cost.megabytes:.0f}")]
        print(f"| {name} | {' | '.join([*cells, '', ''][:4])} |")
