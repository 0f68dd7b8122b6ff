"""Reducing a sheet, beside ASE's reader of text dumps and numpy's FFT; and two ranks beside one."""

from collections.abc import Iterator

import ase.io
import numpy as np

from benchmarks.common import Row, hexworks, scratch, timed, write_dump
from orchestrator.campaign import Run
from orchestrator.engines.lammps.outputs import SAMPLED, TRAJECTORY
from orchestrator.host import mpi
from orchestrator.host.workspace import Workspace
from workflows.vacancy import dynamics
from workflows.vacancy.campaign import VacancyCampaign

INPUTS = {"protocol": "paper", "rows": 38, "columns": 19, "outline": "rectangle", "defect": "vacancy", "sites": []}
FRAMES = 600


def run(quick: bool) -> Iterator[Row]:
    """30 ps of the paper's small sheet. Random displacements stand in for MD, and cost the same to reduce."""
    sheet, shard = dynamics.sheet_of(INPUTS), 1000 if quick else 5000
    frames = sheet.atoms().positions[:722] + np.random.default_rng(0).normal(0, 0.1, (FRAMES, 722, 3))
    with scratch() as folder:
        hexworks(folder, "init", ".")
        np.save(folder / TRAJECTORY, frames.astype(np.float32))
        np.save(folder / SAMPLED, np.arange(722))
        write_dump(folder / "dump", frames, sheet.cell)
        with timed() as peer:
            z = np.array([each.positions[:, 2] for each in ase.io.read(folder / "dump", ":", "lammps-dump-text")])
            energy = (np.abs(np.fft.fft(z - z.mean(axis=0), axis=0)) ** 2).sum(axis=0) / FRAMES**2
        runs, seconds = [Run(INPUTS, {"removed_atoms": []}, folder)] * shard, []
        np.testing.assert_allclose(VacancyCampaign.features(runs[0])["energy"], energy, rtol=1e-3)
        for ranks in (1, 2):
            with timed() as cost:
                assert not any(
                    error for *_, error in mpi.run(Workspace(folder), ["here"] * ranks, VacancyCampaign.features, runs)
                )
            seconds.append(cost.wall)
        if not quick:
            write_dump(folder / "dump", frames, sheet.cell, 1 + 10**9 // (folder / "dump").stat().st_size)
            print("predict vacancies, 1 GB dump:", hexworks(folder, "predict", "vacancies", "dump"))
    yield Row("Reducing a sheet", "ms", "ASE and numpy", 1e3 * peer.wall, 1e3 * seconds[0] / shard, "with MPI's start")
    yield Row(f"Reducing {shard:,} sheets on two ranks", "s", "one rank", *seconds)
