"""Train's memory for a potential, as the frames grow."""

import sys
from itertools import cycle, islice
from typing import Any

from benchmarks.common import hexworks, measured, sets, workspace
from orchestrator.campaign import Job, Run
from orchestrator.lifecycle import definition
from workflows.potential import campaign

_DISTINCT = 20
_TRAIN = "from benchmarks.potential_memory import train_again; train_again()"
_known: dict[int, dict[str, Any]] = {}


class Repeats(campaign.PotentialCampaign):
    """A few frames over and over, `seed` in all. Each is stored with its own descriptors, but those are made once."""

    def jobs(self) -> list[Job]:
        """A label that differs in its last digits makes a job of its own."""
        frames, jobs = [job for job in super().jobs() if job.role == "train"][::_DISTINCT][:_DISTINCT], []
        for count, (index, job) in enumerate(islice(cycle(enumerate(frames)), self.parameters.seed)):
            label = job.inputs["_label"] | {"free_energy_ev": job.inputs["_label"]["free_energy_ev"] + 1e-9 * count}
            jobs.append(Job(job.inputs | {"_label": label, "run": count, "repeat_of": index}))
        return jobs

    @staticmethod
    def features(run: Run) -> dict[str, Any]:
        """As the campaign's own."""
        if run.inputs["repeat_of"] not in _known:
            _known[run.inputs["repeat_of"]] = campaign.PotentialCampaign.features(run)
        return _known[run.inputs["repeat_of"]]


def train_again() -> None:
    """What the Train step does, in a process of its own and without the kept fit."""
    import shutil

    from orchestrator.dataset import Dataset
    from orchestrator.host.workspace import Workspace
    from orchestrator.store import Store

    store = Store.open(place := Workspace.find())
    shutil.rmtree(place.kept("potential"))
    stored = store.campaigns.get("potential")
    definition.load(place, stored).campaign.train(Dataset(place, store, stored))


def run(quick: bool) -> None:
    """The largest process of the whole run, and Train by itself."""
    from benchmarks.potential import FRAMES, NO_RUNS

    for count in (100, 500) if quick else (500, 5000):
        with workspace() as (place, _):
            file = place.root / "workflows/potential.yaml"
            file.write_text(file.read_text().replace("kind: potential", f"kind: {__file__}"))
            whole = hexworks(place.root, "run", file, *sets(seed=count, frames=FRAMES, **NO_RUNS))
            train = measured(place.root, sys.executable, "-c", _TRAIN)
            print(f"{count} frames: the whole run {whole}; Train {train}")
