"""A whole campaign beside a plain script: the same 40 LAMMPS runs and classifier, with two workers and one server."""

import json
import os
import re
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import plain
from benchmarks.common import HEXWORKS, Row, hexworks, scratch, sets, stock_launchpad, timed, workspace
from orchestrator.campaign import Job
from orchestrator.engines.lammps import Lammps, inputs
from orchestrator.host.environment import ONE_THREAD
from orchestrator.host.programs import search_path
from orchestrator.host.workspace import Workspace
from orchestrator.lifecycle import campaign_file
from workflows.vacancy import dynamics

FILE, MESH = "workflows/demo-vacancy.yaml", 7
CHANGES = {
    "sample_ps": 1,
    "sheets.test": "{count: 8, rows: 22, columns: 11}",
    "paper.meshes": [MESH],
    "detector.maps": 0,
}


def _plain_sheet(job: Job) -> tuple[dict[str, str], dict]:
    """Our own input for the sheet, with a text dump and without checkpoints."""
    calculation, sheet = dynamics.calculation(job.inputs), dynamics.sheet_of(job.inputs)
    script = inputs.script(calculation, {"timestep_fs": calculation.timestep_fs}, 0, own_potential=False)
    script = re.sub(r"frames\S+bin", "dump id type", re.sub(r"(?m)^(write_|shell ).*\n", "", script))
    scale = calculation.atoms.cell.lengths()[:2] / sheet.cell
    known = {"vacancies": sheet.centres(job.inputs["sites"]) * scale, "region": [[0, 0], sheet.extent] * scale[None]}
    files = {"in.lammps": script, "structure.data": inputs.data_file(calculation)}
    return files, {"role": job.role, **{key: value.tolist() for key, value in known.items()}}


def peer(place: Workspace, jobs: list[Job]) -> tuple[float, float]:
    """The seconds until the last Firework has ended, and the sheets' mean variance."""
    launchpad = stock_launchpad(place, "plain")
    environment = os.environ | ONE_THREAD | {"PYTHONPATH": str(Path(__file__).parents[1]), "PATH": search_path()}
    with scratch() as folder, timed() as cost:
        (folder / "my_launchpad.yaml").write_text(json.dumps(launchpad.to_dict()))
        launchpad.add_wf(plain.workflow([*map(_plain_sheet, jobs)], Lammps.command(place.site, 1), MESH))
        command = [Path(HEXWORKS).with_name("rlaunch"), "rapidfire"]
        workers = [subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL) for _ in range(2)]
        # An idle rlaunch sleeps for a minute before it leaves, which is not held against it.
        while not launchpad.workflows.find_one({"state": {"$in": ["COMPLETED", "FIZZLED"]}}, {}):
            time.sleep(0.1)
        for worker in workers:
            worker.terminate()
            worker.wait()
    if failed := launchpad.launches.find_one({"state": "FIZZLED"}):
        raise RuntimeError(failed["action"]["stored_data"])
    last = launchpad.launches.find_one({"action.stored_data.weights": {"$exists": True}})
    return cost.wall, last["action"]["stored_data"]["mean_variance"]


def run(quick: bool) -> Iterator[Row]:
    """Ours also checkpoints, keeps features and provenance, and draws a report."""
    with workspace() as (place, store):
        options = sets(**CHANGES)
        jobs = list(campaign_file.load(place.root / FILE, options[1::2], place).campaign.jobs())
        ours = hexworks(place.root, "run", FILE, "--workers", 2, *options).wall
        variance = np.mean([each["mean_variance"] for each in store.db.features.find()])
        engine = sum(job["core_seconds"] for job in store.db.jobs.find()) / len(jobs)
        seconds, theirs = peer(place, jobs)
        np.testing.assert_allclose(theirs, variance, rtol=0.05)
        yield Row(f"{len(jobs)} LAMMPS jobs of {engine:.1f} s, to a model", "s", "a plain script", seconds, ours)
