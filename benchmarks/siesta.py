"""Our SIESTA job beside a tuned cold start, on the same flakes with the same pseudopotentials."""

import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from ase import Atoms

from benchmarks.common import Row, hexworks, measured, scratch, sets, workspace
from orchestrator.engines.siesta import Siesta, SiestaRun, read_run
from orchestrator.host.environment import ONE_THREAD
from orchestrator.host.site import Site
from orchestrator.lifecycle import campaign_file
from workflows import PSEUDOPOTENTIALS
from workflows.gap import selection


def baseline(atoms: Atoms, folder: Path) -> tuple[SiestaRun, float]:
    """Weight 0.2, history 20, MRRR for 30 empty levels, 14 Å of vacuum, and final forces. Also gives its CPU time."""
    atoms = atoms.copy()
    atoms.center(vacuum=7)
    filled = int(np.where(atoms.numbers > 2, atoms.numbers - 2, atoms.numbers).sum()) // 2
    options = {"SCF.DM.Tolerance": 5e-4, "NumberOfEigenStates": filled + 30, "Compute.Forces": "true"}
    calculation = Siesta(atoms, PSEUDOPOTENTIALS, tolerance_ev=0.003, options=options)
    controls = {"weight": 0.2, "first_weight": 0.2, "history": 20, "options": {}}
    folder.mkdir()
    (folder / "in.fdf").write_text(calculation.input_text(controls))
    for path in calculation.pseudopotential_files():
        shutil.copy(path, folder)
    cost = measured(folder, *Siesta.command(Site(), 1), "-out", "out", "in.fdf", **ONE_THREAD)
    return read_run(folder), cost.cpu


def run(quick: bool) -> Iterator[Row]:
    """Two C62H20 flakes, or eight C166H34 flakes, drawn as in the paper. Each side has one core, at the same time."""
    count, rows, columns, seed = (2, 5, 4, 20) if quick else (8, 9, 7, 21)
    options = sets(name="bench", seed=seed, flakes=f"{{train: {{count: {count}, rows: {rows}, columns: {columns}}}}}")
    with workspace() as (place, store), scratch() as folder, ThreadPoolExecutor(1) as pool:
        file = place.root / "workflows/paper/gap.yaml"
        campaign = pool.submit(hexworks, place.root, "run", file, "--workers", 1, *options)
        flakes = [job.inputs for job in campaign_file.load(file, options[1::2], place).campaign.jobs()]
        theirs = [baseline(selection.atoms_of(each), folder / str(index)) for index, each in enumerate(flakes)]
        campaign.result()
        jobs = [store.db.jobs.find_one({"inputs.species": each["species"], "state": "done"}) for each in flakes]
    for (peer, seconds), job in zip(theirs, jobs, strict=True):
        print(
            f"{job['result']['formula']}: {peer.gap_ev:.4f} eV, {peer.scf_steps} steps, {seconds:.1f} s; ours "
            f"{job['result']['gap_ev']:.4f} eV, {job['result']['scf_steps']} steps, {job['cpu_seconds']:.1f} s"
        )
    worst = max(abs(job["result"]["gap_ev"] - peer.gap_ev) for (peer, _), job in zip(theirs, jobs, strict=True))
    costs = np.mean([each[1] for each in theirs]), np.mean([job["cpu_seconds"] for job in jobs])
    note = f"{count} flakes; gaps differ by at most {1e3 * worst:.1f} meV"
    yield Row(f"SIESTA gap of {'C62H20' if quick else 'C166H34'}", "core-s", "tuned cold start", *costs, note)
