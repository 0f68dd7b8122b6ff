"""A sweep of LAMMPS runs beside `xargs -P2`, and the planning of a large one."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import HEXWORKS, Row, hexworks, measured, scratch, timed, workspace
from orchestrator.host.workspace import Workspace
from orchestrator.store.server import Server

LMP = Path(sys.executable).with_name("lmp")
RUN_SECONDS = 0.5
SCRIPT = """
lattice fcc 0.8442
region box block 0 5 0 5 0 5
create_box 1 box
create_atoms 1 box
mass 1 1
velocity all create $T ${{seed}}
include pair.lmp
fix 1 all nve
thermo 100
run {steps}
"""


def write_inputs(folder: Path, steps: int) -> Path:
    """A Lennard-Jones melt of 500 atoms, in two files."""
    (folder / "pair.lmp").write_text("pair_style lj/cut 2.5\npair_coeff 1 1 1 1\n")
    (folder / "in.melt").write_text(SCRIPT.format(steps=steps))
    return folder / "in.melt"


def calibrated(folder: Path) -> Path:
    """The script, with as many steps as take half a second here, start-up included."""

    def seconds(steps: int) -> float:
        words = [LMP, "-in", write_inputs(folder, steps), "-var", "T", 2, "-var", "seed", 1]
        return min(measured(folder, *words).cpu for _ in range(3))

    start, full = seconds(0), seconds(2000)
    return write_inputs(folder, round(2000 * (RUN_SECONDS - start) / (full - start)))


def against_xargs(seeds: int) -> Row:
    """Ours starts in a new workspace, so it includes the database's first start, Reduce and the report."""
    temperatures = ["1", "1.5", "2", "2.5", "3"]
    with scratch() as inputs, scratch() as root:
        script = calibrated(inputs)
        points = [(t, seed) for t in temperatures for seed in range(1, seeds + 1)]
        (inputs / "points").write_text("".join(f"-var T {t} -var seed {s} -log log.{t}.{s}\n" for t, s in points))
        peer = measured(inputs, "xargs", "-a", "points", "-P2", "-L1", LMP, "-in", script)
        hexworks(root, "init", ".")
        try:
            vary = ["--vary", f"T={','.join(temperatures)}", "--vary", f"seed=1..{seeds}"]
            ours = hexworks(root, "sweep", script, *vary, "--workers", 2)
            rows = json.loads(subprocess.check_output([HEXWORKS, "results", "melt"], cwd=root))
        finally:
            Server(Workspace(root)).stop()
        assert len(rows) == len(points)
        for row in rows:
            log = (inputs / f"log.{row['T']}.{row['seed']}").read_text()
            assert float(log.partition("\nLoop time")[0].splitlines()[-1].split()[1]) == row["Temp"]
    outside = ours.wall - sum(row["core_seconds"] for row in rows) / 2
    note = f"{ours.wall / peer.wall:.3f} times as long; {outside:.1f} s outside the jobs"
    note += f"; {ours.cpu - peer.cpu:.1f} s more CPU, without the database's"
    return Row(f"{len(points)} LAMMPS runs of {RUN_SECONDS} s", "s", "xargs -P2", peer.wall, ours.wall, note)


def planning(seeds: int) -> None:
    """`hexworks plan`; then `hexworks add` and the Plan step, which stores every job and queues it."""
    with scratch() as inputs, workspace() as (place, store):
        script = write_inputs(inputs, 1000)
        with (inputs / "pair.lmp").open("a") as file:
            file.writelines(f"# {os.urandom(40).hex()}\n" for _ in range(10_000))
        root, jobs = place.root, 100 * seeds
        hexworks(root, "sweep", script, "--vary", "T=1..100", "--vary", f"seed=1..{seeds}", "--no-run")
        print(f"hexworks plan, {jobs} points: {hexworks(root, 'plan', 'workflows/melt.yaml')}")
        with timed() as both:
            added = hexworks(root, "add", "workflows/melt.yaml")
            stored = measured(root, "bash", "-ec", f'eval "$({HEXWORKS} env)"; rlaunch -s singleshot')
        assert store.jobs.count("melt", "waiting") == jobs
        print(f"hexworks add: {added}; the Plan step: {stored}; together {both.wall:.1f} s, {both.cpu:.1f} s of CPU")
        print(f"Copies of the included file in runs/: {len(list(place.runs.rglob('pair.lmp')))}")


def run(quick: bool) -> Iterator[Row]:
    """200 runs and 100,000 points, or a fifth and a tenth of that."""
    yield against_xargs(8 if quick else 40)
    planning(100 if quick else 1000)
